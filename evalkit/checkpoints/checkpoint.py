"""What a reader makes of a file, before any environment is known."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gymnasium.spaces import Space

from evalkit._util.errors import InputError
from evalkit._util.files import sha256_of
from evalkit.policies.policy import Policy
from evalkit.policies.task import Task
from evalkit.results.result import PolicyInfo


@dataclass(frozen=True)
class Critic:
    """A value function, and what its numbers mean.

    Attributes:
        values: A policy whose one network output is V(observation); its actions mean nothing.
        discount: The gamma that it was trained with.
        reward_scale: Rewards were divided by this in training, so V times this is in the environment's units.
        reward_clip: Scaled rewards were clipped to plus or minus this.
    """

    values: Policy
    discount: float
    reward_scale: float = 1.0
    reward_clip: float = float("inf")


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A checkpoint that has been read. Reading refuses damaged files; what is merely unknown is refused by ``build``.

    Attributes:
        format: A short name, such as "sb3" or "state_dict".
        build: Makes a new, unprepared policy for a task. Raises MisfitError, or InputError with the missing settings.
        build_critic: Likewise for the value function, if the file has one that evalkit can read.
        env: The ``env.*`` settings that the file records (id, kwargs, wrappers, frame_skip). Wrappers are built-in
            ones only: a file never gets to name a module.
        refused_env: For "id", "kwargs" or "wrappers", why the file's own is not used. It is raised unless the user
            sets that one.
        path: The local file or folder that was read. ``load_checkpoint`` sets it.
        side_files: Every other file that was read.
        step: How many steps it was trained for, if the file says.

    The rest is for ``evalkit inspect``; ``unknown`` maps each setting that the user must give to its evident value or
    to ``one_of`` its choices, and ``reads`` and ``gives`` describe the network's input and output where the file
    records no spaces.
    """

    format: str
    build: Callable[[Task], Policy]
    build_critic: Callable[[Task], Critic] | None = None
    env: dict[str, Any] = field(default_factory=dict)
    refused_env: dict[str, InputError] = field(default_factory=dict)
    path: Path | None = None
    side_files: tuple[Path, ...] = ()
    step: int | None = None
    architecture: str = ""
    parameters: int | None = None
    observation_space: Space | None = None
    action_space: Space | None = None
    reads: str | None = None
    gives: str | None = None
    normalizer: str | None = None
    unknown: dict[str, str] = field(default_factory=dict)

    def describe(self, name: str, assumptions: list[str]) -> PolicyInfo:
        """The checkpoint as results have it."""
        return PolicyInfo(
            path=name,
            sha256=sha256_of(self.path) if self.path else "",
            format=self.format,
            assumptions=assumptions,
            side_files={str(path): sha256_of(path) for path in self.side_files},
            step=self.step,
        )
