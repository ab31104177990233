"""What a trial can find, and what follows from each diagnosis. Imports no torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from evalkit._util.errors import InputError, Notice
from evalkit.execution.spec import RunSpec
from evalkit.settings.run import RunSettings

Diagnosis = Literal["safe", "shared", "in_order", "unseeded", "failed"]

_PLAIN = "so episodes were played in order on one instance"
NOTICES = {
    "shared": Notice(
        "one_instance",
        f"Instances of the environment disturb each other, {_PLAIN}. If each process has a simulator of its own, "
        "env.instances=alone lets workers share the work.",
    ),
    "in_order": Notice(
        "in_order",
        f"The environment carries state from one episode to the next, which its seed does not set, {_PLAIN}; "
        "none can be replayed alone.",
    ),
    "unseeded": Notice(
        "ignores_seed",
        f"The environment ignores its seed, {_PLAIN}. They may not repeat. Draw all its "
        "randomness from self.np_random after super().reset(seed=seed).",
    ),
    "failed": Notice("one_instance", f"The environment failed in its trial, {_PLAIN}."),
}
LIVE_CARRIES_STATE = Notice(
    "ignores_seed",
    "The environment ignores its seed or carries state across resets, so episodes depend on what it played before.",
)


def played_as(spec: RunSpec, diagnosis: Diagnosis, may_crash: bool) -> RunSpec:
    """The way in which the run gives what a plain loop does."""
    settings = spec.settings
    # The trial may have failed because the simulator does not survive a fork.
    apart = may_crash and settings.workers != 1 and (diagnosis, settings.workers) != ("failed", "auto")
    if diagnosis != "safe":
        settings = replace(settings, env=replace(settings.env, instances="alone"), workers=1)
    return replace(spec, settings=settings, apart=apart)


def same_start(settings: RunSettings) -> Notice:
    """For episodes that all began alike because of ``env.instances``. Raises InputError if a gate would judge them."""
    problem = (
        f"all episodes have the same start, because under env.instances={settings.env.instances} each was the first "
        "of its instance, and the environment takes its starts from its constructor and not from its seed"
    )
    if settings.gate.has_bar:
        raise InputError(f"{problem}. No gate can judge by them", retry_with=["env.instances=auto", "overwrite=true"])
    return Notice("one_trajectory", f"{problem.capitalize()}. env.instances=auto plays them on one instance.")


def running_statistics(normalizers: Sequence[Any], reuses: bool) -> list[str]:
    """A warning for each normaliser in the environment that has none of training's statistics."""
    return [
        Notice(
            "normalizer",
            f"{each.name} normalises observations by statistics that start from nothing in "
            f"{'this run' if reuses and not each.restarts else 'each episode'}, so the policy does not see what it "
            "saw in training. Leave it out, and give the statistics from training as policy.normalizer=FILE.",
        )
        for each in normalizers
        if each.is_running
    ]
