"""What a worker needs to build the same environment and policy. Imports no torch until they are built."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evalkit.errors import InputError
from evalkit.files import require_exists
from evalkit.settings.presets import preset_names
from evalkit.settings.run import RunSettings

if TYPE_CHECKING:
    from evalkit.rollout.setup import Setup


@dataclass(frozen=True, eq=False)
class Recipe:
    """Settings, and from Python perhaps a live ``model`` or an ``env`` or its factory in place of their names."""

    settings: RunSettings
    model: Any = None
    env: Any = None

    @cached_property
    def setup(self) -> "Setup":
        """The recipe, built and checked once in each process.

        Raises:
            InputError: The checkpoint, the environment or the device is unusable, or they don't fit together.
        """
        self._check_names()
        from evalkit.rollout.setup import build_setup

        return build_setup(self)

    def _check_names(self) -> None:
        """Catch a mistyped name before the seconds that importing torch takes."""
        from evalkit.envs.registry import find_env

        env_id, path = self.settings.env.id, self.settings.policy.path
        if env_id is not None and ":" not in env_id and self.env is None:
            find_env(env_id)
        if path is None and self.model is None:
            raise InputError("no policy was given", "Name a checkpoint with policy=FILE, or try:", ["policy=random"])
        if path is not None and ":" not in path and path not in preset_names("policy"):
            if path.endswith(".py"):
                raise InputError(f"{path} is a module, not a checkpoint", "Name a function in it as module:factory.")
            require_exists(path, preset_names("policy"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe, (self.settings, self.model, self.env)
