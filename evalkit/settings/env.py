"""The ``env.*`` settings."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evalkit.settings.parsing import require


@dataclass(frozen=True)
class EnvSettings:
    """Which environment to play, and how to measure it."""

    # A Gymnasium id, module:Id or module:factory. None: the one that the checkpoint records.
    id: str | None = None
    # Arguments of the environment's constructor.
    kwargs: dict[str, Any] = field(default_factory=dict)
    # {_target_: dotted.Class, ...kwargs} each, innermost first. None: those that the checkpoint records.
    wrappers: list[dict[str, Any]] | None = None
    # "auto" steps classic control as arrays; "gymnasium" always steps Gymnasium's own code.
    backend: Literal["auto", "gymnasium"] = "auto"
    # Our own step limit; episodes that reach it are "capped". None: a default, if the environment has no limit.
    max_steps: int | None = None
    # Repeat each action this many times and sum the rewards. None: as the checkpoint records, or else once.
    frame_skip: int | None = None
    # Entries of the step's info to keep, for recordings.
    info_keys: list[str] = field(default_factory=list)
    # Score the rewards beneath all wrappers, over whole games. False: what the outermost wrapper gives.
    raw_rewards: bool = True
    # The info entry that tells success on the last step. None: "is_success" or "success".
    success_key: str | None = None
    # Count an episode as a success when its return reaches this, whatever its info says.
    success_return: float | None = None

    def __post_init__(self) -> None:
        require(self.max_steps is None or self.max_steps >= 1, "env.max_steps", "at least 1", self.max_steps)
        require(self.frame_skip is None or self.frame_skip >= 1, "env.frame_skip", "at least 1", self.frame_skip)
        for wrapper in self.wrappers or []:
            valid = isinstance(wrapper.get("_target_"), str)
            require(valid, "each of env.wrappers", "like {_target_: gymnasium.wrappers.ClipAction}", wrapper)
