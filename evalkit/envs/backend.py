"""What the rest of evalkit knows of an environment, whatever steps it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import Space

from evalkit._util.errors import InputError
from evalkit._util.files import plain
from evalkit.envs.batched import BatchedEnv
from evalkit.envs.lineup import Agent, Lineup
from evalkit.results.result import EnvInfo
from evalkit.settings.env import EnvSettings

DEFAULT_MAX_STEPS = 10_000


class Traits(NamedTuple):
    """What decides how a backend is best played.

    Attributes:
        one_instance: It is the caller's live environment, so episodes must take turns on it.
        is_known_safe: Its episodes follow from their seeds, also side by side, so it needs no trial.
        flat_cost: A step costs about the same for few slots as for many.
        runs_on_device: ``batch`` takes a torch device to keep its arrays on.
        snapshots: The name, in state files, of what its batches' ``save`` gives. None if they cannot save.
        is_simulator: One call steps many rows, so an episode cannot be paused or have wrappers of its own.
        skips_frames: It takes several steps for one, and only the last one's info can be had.
        size: How many slots a batch has, if that is not evalkit's to choose.
        best_slots: How many one process does best with, if not the usual number.
        has_own_parallelism: It may use every core itself, so it plays in this process unless others are asked for.
        survives_a_fork: A process that has made it may be forked.
    """

    one_instance: bool = False
    is_known_safe: bool = False
    flat_cost: bool = False
    runs_on_device: bool = False
    snapshots: str | None = None
    is_simulator: bool = False
    skips_frames: bool = False
    size: int | None = None
    best_slots: int | None = None
    has_own_parallelism: bool = False
    survives_a_fork: bool = True


class EnvNormalizer(NamedTuple):
    """Something in the environment that normalises its observations. ``moments`` are its fixed mean and scale."""

    name: str
    is_running: bool
    moments: tuple[np.ndarray, ...] | None = None
    restarts: bool = False  # in each episode, whatever env.instances is


class Camera(NamedTuple):
    """A batch of one slot. ``frame`` gives it as it is now, as [height, width, 3] bytes.

    ``passed`` gives, once, the frames that the latest step went past, such as the end of the first of two games.
    """

    env: BatchedEnv
    frame: Callable[[], np.ndarray]
    fps: float
    passed: Callable[[], list[np.ndarray]] = list


class Game(NamedTuple):
    """An environment of several agents. ``seat`` gives its backend for a line-up."""

    agents: Mapping[str, Agent]
    has_masks: bool
    seat: Callable[[Lineup], "Backend"]


@dataclass(frozen=True)
class Backend:
    """An environment that has been checked, and the means to play it.

    Attributes:
        name: As ``timing.backend`` has it.
        batch: ``batch(slots)``, or ``batch(slots, device)`` if it runs on one. Close what it gives.
        wrappers_reach_the_policy: Tells whether ``env.wrappers`` change an observation or an action.
        camera: Changes the process for good, so call it in one of its own. None if nothing can be drawn.
        modules: Those that define the environment and its wrappers.
        physics: Gives the usual parameters that change something at each of these factors.
        diagnosis: What a trial would find, if the backend has found that out itself.
        require_final_observations: Raises InputError, in the name of what needs them, if an ending may lack its own.
    """

    name: str
    settings: EnvSettings
    info: EnvInfo
    observation_space: Space
    action_space: Space
    batch: Callable[..., BatchedEnv]
    traits: Traits
    warnings: Sequence[str] = ()
    normalizers: Sequence[EnvNormalizer] = ()
    wrappers_reach_the_policy: Callable[[], bool] = lambda: False
    camera: Callable[[], Camera] | None = None
    modules: Sequence[str] = ()
    physics: Callable[[Sequence[float]], list[str]] = lambda factors: []
    game: Game | None = None
    diagnosis: Literal["safe", "in_order", "unseeded"] | None = None
    require_final_observations: Callable[[str], None] = lambda purpose: None

    def require_single(self, purpose: str) -> None:
        """For what pauses episodes, or takes them apart."""
        if self.game or self.traits.is_simulator:
            what = "a game of several agents" if self.game else "a batched simulator"
            raise InputError(f"{purpose} takes a single environment of one agent, and {self.info['id']} is {what}")


def refuse_unmet(who: str, settings: EnvSettings, asked: Mapping[str, Any], hint: str) -> None:
    """Raise InputError for the first of ``asked`` that is set, or of what only a single environment can honour."""
    usual = {"env.frame_skip": (settings.frame_skip or 1) > 1, "env.perturb.physics": settings.perturb.physics}
    for name, is_set in {**asked, **usual, "env.starts": settings.starts}.items():
        if is_set:
            raise InputError(f"{who} cannot honour {name}", hint)


def describe_env(
    settings: EnvSettings, name: str, kwargs: dict[str, Any], limit: int | None, usual: int | None, solved: float | None
) -> EnvInfo:
    """For an environment that stops after ``limit`` steps, and is ``solved`` at that return if it has its ``usual``."""
    is_limited = limit is not None or kwargs.get("max_num_frames_per_episode")
    # Where every step costs, an episode that is cut short would pass for a solved one.
    is_shortened = any(each and usual and each < usual for each in (settings.max_steps, limit))
    return EnvInfo(
        id=name,
        kwargs=plain(kwargs),
        wrappers=plain(settings.wrappers or []),
        time_limit=limit,
        max_steps=settings.max_steps or (None if is_limited else DEFAULT_MAX_STEPS),
        frame_skip=settings.frame_skip or 1,
        raw_rewards=settings.raw_rewards,
        perturb=settings.perturb.active(),
        reward_threshold=None if is_shortened else solved,
        seeding="episode",
    )
