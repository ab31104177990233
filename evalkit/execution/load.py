"""Loads a run. A mistyped name is caught before the seconds that importing torch takes."""

from functools import partial
from typing import TYPE_CHECKING

from evalkit._util.errors import InputError
from evalkit._util.files import require_exists
from evalkit.execution.spec import RunSpec
from evalkit.execution.workers import with_timeout
from evalkit.settings.presets import preset_names

if TYPE_CHECKING:
    from evalkit.execution.loaded import LoadedRun


def no_policy(spec: RunSpec) -> InputError:
    env = ["env=cartpole"] * (spec.env is None and spec.settings.env.id is None)
    return InputError("no policy was given", "Name a checkpoint with policy=FILE, or try:", [*env, "policy=random"])


def load(spec: RunSpec) -> "LoadedRun":
    """Raises InputError if the checkpoint, the environment or the device is unusable, or they don't fit together."""
    from evalkit.envs.lookup import require_known

    if spec.env is None:
        require_known(spec.settings.env)
    if spec.settings.policy.path is None and spec.model is None and not spec.settings.team:
        raise no_policy(spec)
    live = {"policy": spec.model, **spec.others}
    for path in (own.path for name, own in spec.settings.players.items() if live.get(name) is None):
        if path is None or ":" in path or path in preset_names("policy"):
            continue
        if path.endswith(".py"):
            raise InputError(f"{path} is a module, not a checkpoint", "Name a function in it as module:factory.")
        require_exists(path, preset_names("policy"))
    from evalkit.execution.loaded import build

    return with_timeout(partial(build, spec))
