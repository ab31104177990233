"""The ``env.*`` settings."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal

from evalkit.settings.marks import Alike, Mark
from evalkit.settings.parsing import require

MAX_ACTION_DELAY = 1000
OWN_CODE_BACKENDS = frozenset({"auto", "gymnasium"})
"""Those that give the episodes of whatever ``env.id`` makes."""


@dataclass(frozen=True)
class PerturbSettings:
    """Disturbances between the policy and the environment, and changes to its physics."""

    # The standard deviation of Gaussian noise, in the observation's own units and not clipped; for bounded integers,
    # such as pixels, as a share of their range. For a discrete value, the chance of a random one in its place.
    observation_noise: float = 0.0
    # The standard deviation of Gaussian noise, as a share of half the action's range, clipped to the bounds. For a
    # discrete action, the chance of a random one in its place.
    action_noise: float = 0.0
    # Each action takes effect this many steps late, up to 1,000. The first action is held until then.
    action_delay: int = 0
    # The chance that the environment ignores an action and repeats the one before.
    sticky_actions: float = 0.0
    # The factor by which to multiply each named parameter, such as CartPole's length.
    physics: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, level in asdict(self).items():
            if name != "physics":
                require_level(name, level, f"env.perturb.{name}")
        for name, factor in self.physics.items():
            require_level("physics", factor, f"env.perturb.physics.{name}")

    def active(self) -> dict[str, Any]:
        """Those that are switched on."""
        return {name: value for name, value in asdict(self).items() if value}


def require_level(kind: str, level: float, setting: str) -> None:
    """Refuse a ``level`` that the field ``kind`` of ``PerturbSettings`` cannot take."""
    most = {"action_delay": MAX_ACTION_DELAY, "sticky_actions": 1}.get(kind)
    rule = "a finite number from 0 up" if most is None else f"from 0 to {most:,}"
    require(math.isfinite(level) and 0 <= level <= (most or math.inf), setting, rule, level)


@dataclass(frozen=True)
class EnvSettings:
    """Which environment to play, and how to measure it."""

    # A Gymnasium or PettingZoo id, module:Id, module:factory or file.py:factory. Set it after a preset to keep that
    # preset's other settings. None: the one that the checkpoint records.
    id: Annotated[str | None, Mark.CODE | Mark.RECORDABLE] = None
    # Arguments of the environment's constructor. max_episode_steps replaces a registered time limit; -1 removes it.
    kwargs: Annotated[dict[str, Any], Mark.ARGUMENTS | Mark.RECORDABLE] = field(default_factory=dict)
    # dotted.Class or {_target_: dotted.Class, ...kwargs} each, innermost first; [] drops the recorded ones. They are
    # part of the task: a policy's own go in policy.wrappers. None: those that the checkpoint records.
    wrappers: Annotated[list[dict[str, Any]] | None, Mark.ARGUMENTS | Mark.CODE | Mark.RECORDABLE] = None
    # "auto" steps classic control as arrays; "gymnasium" always steps Gymnasium's own code. envpool and ale
    # are those libraries' C++ simulators, where a seed names another episode. Or a plugin's.
    backend: Annotated[Literal["auto", "gymnasium"] | str, Alike(OWN_CODE_BACKENDS)] = "auto"
    # fresh: an instance for each episode; reused: for each slot; alone: one in a process. auto: as a trial finds safe.
    instances: Literal["auto", "fresh", "reused", "alone"] = "auto"
    # evalkit's own step limit, which never extends the environment's. Episodes that reach it are "capped". None: 10,000
    # if the environment has no limit.
    max_steps: int | None = None
    # Repeat each action this many times, sum the rewards and keep the last observation. None: as the checkpoint
    # records, or else 1.
    frame_skip: Annotated[int | None, Mark.RECORDABLE] = None
    # Entries of the step's info that become further fields of each recorded step.
    info_keys: Annotated[list[str], Mark.NO_NUMBER] = field(default_factory=list)
    # Score the rewards beneath all wrappers, over whole games; false scores what the outermost wrapper gives.
    raw_rewards: bool = True
    # The info entry that tells success. None: is_success or success.
    success_key: Annotated[str | None, Mark.RECORD] = None
    # Whether an episode succeeds by that entry on its last step, or on any.
    success_rule: Annotated[Literal["last", "any"], Mark.RECORD] = field(default="last", kw_only=True)
    # Passed to `reset(options=)`.
    options: Annotated[dict[str, Any], Mark.ARGUMENTS] = field(default_factory=dict, kw_only=True)
    # A CSV or JSON Lines file with a row of further options for each episode.
    starts: Annotated[str | None, Mark.PATH] = field(default=None, kw_only=True)
    # Count an episode as a success when its return reaches this, whatever its info says.
    success_return: Annotated[float | None, Mark.VERDICT] = None
    perturb: PerturbSettings = field(default_factory=PerturbSettings)
    # In a game of several agents, those that policy plays: names, or patterns such as `adversary_*`. None: all, or with
    # an opponent the first.
    agents: list[str] | None = field(default=None, kw_only=True)
    # In a game, this many first steps are random legal moves, which follow from the seed.
    random_openings: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        require(self.agents != [], "env.agents", "at least one name or pattern", self.agents)
        require(self.random_openings >= 0, "env.random_openings", "0 or more", self.random_openings)
        require(self.max_steps is None or self.max_steps >= 1, "env.max_steps", "at least 1", self.max_steps)
        require(self.frame_skip is None or self.frame_skip >= 1, "env.frame_skip", "at least 1", self.frame_skip)
        require_wrappers(self.wrappers, "env.wrappers")


def require_wrappers(wrappers: list[dict[str, Any]] | None, setting: str) -> None:
    for wrapper in wrappers or []:
        valid = isinstance(wrapper.get("_target_"), str)
        require(valid, f"each of {setting}", "like {_target_: gymnasium.wrappers.ClipAction}", wrapper)


def resolve_env(given: EnvSettings, beneath: EnvSettings) -> EnvSettings:
    """The user's settings over those of a checkpoint or a suite, which fill in whatever is at its default."""
    defaults = vars(EnvSettings())
    own = {name: value for name, value in vars(given).items() if value != defaults[name]}
    return replace(
        replace(beneath, **own), kwargs=beneath.kwargs | given.kwargs, options=beneath.options | given.options
    )
