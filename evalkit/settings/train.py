"""The settings of ``evalkit train``."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, Any, Literal

from evalkit._util.errors import InputError, did_you_mean
from evalkit.settings.env import EnvSettings
from evalkit.settings.gate import MAX_EPISODES
from evalkit.settings.marks import Mark
from evalkit.settings.parsing import merge, parse, require
from evalkit.settings.presets import from_keywords, preset_names
from evalkit.settings.run import MAX_WORKERS, SEED_LIMIT, DeviceSettings

_MAX_BATCH_STEPS = 10_000_000
_MAX_STREAMS = 4096
_MAX_WIDTH = 8192


@dataclass(frozen=True)
class AlgoSettings:
    """How the policy is updated."""

    # reinforce, ppo or trpo.
    name: str = "ppo"
    # Standardise each batch's advantages.
    normalize_advantages: bool = False

    @classmethod
    def variant(cls, data: Mapping[str, Any]) -> type:
        return _named("algo", data.get("name", cls.name), ReinforceSettings, PpoSettings, TrpoSettings)


@dataclass(frozen=True)
class ReinforceSettings(AlgoSettings):
    """One Adam step a batch on -mean(log probability * advantage)."""

    name: str = "reinforce"
    # Adam's step size.
    learning_rate: float = 0.001

    def __post_init__(self) -> None:
        _require_positive(self, "algo", "learning_rate")


@dataclass(frozen=True)
class PpoSettings(AlgoSettings):
    """Several Adam steps a batch on the clipped surrogate."""

    name: str = "ppo"
    # Adam's step size.
    learning_rate: float = 0.001
    # Adam steps on each batch.
    steps: int = 10
    # The probability ratio is clipped to 1 plus or minus this.
    clip: float = 0.2

    def __post_init__(self) -> None:
        _require_positive(self, "algo", "learning_rate", "steps", "clip")


@dataclass(frozen=True)
class TrpoSettings(AlgoSettings):
    """One natural-gradient step a batch, within a bound on the mean KL divergence."""

    name: str = "trpo"
    # The bound. If no try lowers the loss within it, the weights are restored, with a warning.
    max_kl: float = 0.01
    # Conjugate-gradient iterations.
    iterations: int = 10
    # What is added to the Hessian's diagonal.
    damping: float = 1e-5
    # The line search makes up to this many, the longest first.
    tries: int = 15
    # Each try is this many times as long as the one before.
    backtrack_ratio: float = 0.8
    # Keep a last try that lowers the loss but exceeds max_kl.
    accept_violation: bool = False

    def __post_init__(self) -> None:
        _require_positive(self, "algo", "max_kl", "iterations", "damping", "tries")
        require(0 < self.backtrack_ratio < 1, "algo.backtrack_ratio", "between 0 and 1", self.backtrack_ratio)


@dataclass(frozen=True)
class AdvantageSettings:
    """Where advantages come from."""

    # learned or reward_to_go.
    name: str = "learned"

    @classmethod
    def variant(cls, data: Mapping[str, Any]) -> type:
        return _named("critic", data.get("name", cls.name), RewardToGoSettings, LearnedSettings)


@dataclass(frozen=True)
class RewardToGoSettings(AdvantageSettings):
    """The discounted sum of the episode's remaining rewards, with no baseline.

    It is biased near a truncation or a cut, where the missing rewards count as 0.
    """

    name: str = "reward_to_go"


@dataclass(frozen=True)
class LearnedSettings(AdvantageSettings):
    """Generalised advantage estimates from a value network of the policy's shape."""

    name: str = "learned"
    # Adam's step size.
    learning_rate: float = 0.001
    # Adam steps on each batch.
    steps: int = 80
    # 0 gives one-step advantages, and 1 whole returns.
    gae_lambda: float = 0.95
    # The critic discounts by the lower of this and train.gamma.
    max_gamma: float = 0.99
    # What V is fitted to: the reward-to-go, or `r + gamma * V(next)`. After a truncation or a cut, advantages and
    # targets go on with V of the final observation.
    target: Literal["reward_to_go", "td"] = "reward_to_go"
    # Suit it to large or small returns: first shift V by the mean error, and multiply the output layer's learning rate
    # by the targets' standard deviation.
    rescale: bool = False

    def __post_init__(self) -> None:
        _require_positive(self, "critic", "learning_rate", "steps")
        for name in ("gae_lambda", "max_gamma"):
            require(0 <= getattr(self, name) <= 1, f"critic.{name}", "from 0 to 1", getattr(self, name))


@dataclass(frozen=True)
class NetworkSettings:
    """The shape of the policy's network, and of the critic's."""

    # gru, for tasks that need memory, puts a GRU and a ReLU before the MLP, and trains over whole episodes.
    name: Literal["mlp", "gru"] = "mlp"
    # The widths of the MLP's hidden layers.
    hidden: list[int] = field(default_factory=lambda: [128])
    # Between the hidden layers.
    activation: Literal["relu", "tanh"] = "relu"
    # The width of the GRU in front of the MLP.
    gru_size: int = 128
    # The standard deviation that Box actions start with, before they are scaled to their bounds.
    initial_std: float = 1.0

    def __post_init__(self) -> None:
        rule = f"from 1 to {_MAX_WIDTH:,}"
        require(all(1 <= width <= _MAX_WIDTH for width in self.hidden), "each of network.hidden", rule, self.hidden)
        require(1 <= self.gru_size <= _MAX_WIDTH, "network.gru_size", rule, self.gru_size)
        _require_positive(self, "network", "initial_std")


@dataclass(frozen=True)
class LoopSettings:
    """Batches, evaluations and when to stop."""

    # Stop after the batch that reaches this many environment steps.
    steps: Annotated[int, Mark.VERDICT] = 1_000_000
    # Stop once an evaluation's mean return reaches this. solved is the environment's own threshold, if it has one; null
    # never stops early.
    threshold: Annotated[float | Literal["solved"] | None, Mark.VERDICT] = "solved"
    # The environment's discount.
    gamma: float = 0.99
    # A batch stops at the first episode end from this step on. With 0, the run ends with no update. A batch may hold
    # 200,000,000 numbers: its most steps times the observation's features.
    min_steps: int = 10_000
    # Or it stops this many steps later, and cuts its episode. null is 1% of train.min_steps, within 5 to 1,000.
    slack_steps: int | None = 100
    # Environments that gather a batch side by side. Each starts a new episode for each batch, and gets its share of
    # train.min_steps, rounded up, and the whole slack. The agent never sees further into an episode than that.
    streams: int = 1
    # Standardise a Box observation, or a Dict's Box entries, by running statistics, which the checkpoint keeps, and
    # clip to ±10.
    normalize: bool = False
    # Evaluate, and add a checkpoint to the series, each time this many steps have passed.
    eval_freq: int = 50_000
    # The episodes of each evaluation, whose actions are deterministic.
    eval_episodes: int = 20
    # How many fresh episodes the best checkpoint plays at the end.
    rescore_episodes: Annotated[int, Mark.VERDICT] = 100
    # The form of the files in logs; null writes none.
    logger: Annotated[Literal["csv", "tensorboard"] | None, Mark.NO_NUMBER] = "csv"

    def __post_init__(self) -> None:
        _require_positive(self, "train", "steps", "eval_freq")
        finite = not isinstance(self.threshold, float) or math.isfinite(self.threshold)
        require(finite, "train.threshold", "a finite number, solved or null", self.threshold)
        for name, least, most in (
            ("gamma", 0, 1),
            ("min_steps", 0, _MAX_BATCH_STEPS),
            ("slack_steps", 0, _MAX_BATCH_STEPS),
            ("streams", 1, _MAX_STREAMS),
            ("eval_episodes", 1, MAX_EPISODES),
            ("rescore_episodes", 1, MAX_EPISODES),
        ):
            value = getattr(self, name)
            require(value is None or least <= value <= most, f"train.{name}", f"from {least} to {most:,}", value)


@dataclass(frozen=True)
class TrainSettings:
    """One training run. These defaults are those of ``tuning=none``; another tuning goes over them."""

    env: EnvSettings = field(default_factory=EnvSettings)
    algo: AlgoSettings = field(default_factory=PpoSettings)
    critic: AdvantageSettings = field(default_factory=LearnedSettings)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    train: LoopSettings = field(default_factory=LoopSettings)
    # Where the updates run. Acting is always on the CPU.
    device: Annotated[DeviceSettings, Mark.NO_NUMBER] = field(default_factory=DeviceSettings)
    # Decides the first weights, and the training episodes.
    seed: int = 0
    # How many processes the streams are spread over. It never changes a weight, and pays off only for slow
    # environments.
    workers: Annotated[int, Mark.NO_NUMBER] = 1
    # The output folder. None: a new one under runs/.
    out: Annotated[str | None, Mark.NO_NUMBER] = None
    # Replace another training run in that folder.
    overwrite: Annotated[bool, Mark.NO_NUMBER] = False

    def __post_init__(self) -> None:
        require(0 <= self.seed < SEED_LIMIT, "seed", "from 0 to 2**31 - 1", self.seed)
        require(1 <= self.workers <= MAX_WORKERS, "workers", f"from 1 to {MAX_WORKERS}", self.workers)


def tuned_settings(given: Mapping[str, Any]) -> TrainSettings:
    """The settings that ``given`` makes when laid over its "tuning", or else over the tuning for its environment.

    A tuning has a layer of settings under "all", and one under the name of any network, critic or algorithm.
    """
    own = {key: value for key, value in given.items() if key != "tuning"}
    untuned = parse(TrainSettings, own)
    tuning = (given["tuning"] or {}) if "tuning" in given else _tuning_for(untuned.env.id)
    _check_tuning(tuning)
    layers = [tuning.get(name, {}) for name in ("all", untuned.network.name, untuned.critic.name, untuned.algo.name)]
    return parse(TrainSettings, reduce(merge, [*layers, own]))


def _tuning_for(env_id: str | None) -> Any:
    """The tuning that is named after this environment's preset, or else the general one."""
    named = set(preset_names("tuning")) & set(preset_names("env"))
    own = (name for name in named if from_keywords(dict, {"env": name})["env"]["id"] == env_id)
    return from_keywords(dict, {"tuning": next(own, "general")})["tuning"]


def _check_tuning(tuning: Any) -> None:
    sections = {"all", *(name for group in ("algo", "critic", "network") for name in preset_names(group))}
    valid = isinstance(tuning, Mapping) and all(key in sections and isinstance(tuning[key], Mapping) for key in tuning)
    require(valid, "tuning", f"a preset, or settings under any of {', '.join(sorted(sections))}", tuning)


def _named(group: str, name: object, *classes: Any) -> type:
    by_name = {cls.name: cls for cls in classes}
    if str(name) not in by_name:
        raise InputError(f"unknown {group} {name!r}", did_you_mean(str(name), by_name) or f"Try {', '.join(by_name)}.")
    return by_name[name]


def _require_positive(settings: object, group: str, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(0 < value < math.inf, f"{group}.{name}", "above 0 and finite", value)
