"""The settings of one run."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from evalkit.settings.env import EnvSettings
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.executor import ExecutorSettings
from evalkit.settings.games import may_bring
from evalkit.settings.gate import MAX_EPISODES, GateSettings
from evalkit.settings.logger import LoggerSettings
from evalkit.settings.marks import Mark
from evalkit.settings.metrics import Ranking, in_short, read_metric, require_measured
from evalkit.settings.parsing import require
from evalkit.settings.policy import PolicySettings
from evalkit.settings.record import RecordSettings
from evalkit.settings.starts import read_starts
from evalkit.settings.suite import SuiteSettings

DEFAULT_EPISODES = 100
SEED_LIMIT = 2**31
MAX_NUM_ENVS = 2**20
MAX_WORKERS = 512


@dataclass(frozen=True)
class DeviceSettings:
    """Where the policy runs."""

    # cpu, cuda, cuda:N, mps, or auto for the best that is present.
    name: str = "cpu"

    def __post_init__(self) -> None:
        valid = re.fullmatch(r"cpu|mps|auto|cuda(:\d+)?", self.name)
        require(valid, "device", "cpu, cuda, cuda:N, mps or auto", self.name)


@dataclass(frozen=True)
class RunSettings:
    """One policy under one environment setting."""

    env: EnvSettings = field(default_factory=EnvSettings)
    policy: PolicySettings = field(default_factory=PolicySettings)
    device: DeviceSettings = field(default_factory=DeviceSettings)
    evaluator: Annotated[EvaluatorSettings, Mark.VERDICT] = field(default_factory=EvaluatorSettings)
    executor: Annotated[ExecutorSettings, Mark.NO_NUMBER] = field(default_factory=ExecutorSettings)
    suite: Annotated[SuiteSettings, Mark.NO_NUMBER] = field(default_factory=SuiteSettings)
    # Named variants of env.*, or a YAML file of them: {winter: {options: {...}, kwargs: {...}}}. Each is a job.
    scenarios: Annotated[str | dict[str, Any] | None, Mark.NO_NUMBER | Mark.PATH] = None
    # What to measure besides return, success and length: metrics.NAME=REDUCER, or the long form. At most 100.
    metrics: Annotated[dict[str, Any], Mark.RECORD | Mark.CODE] = field(default_factory=dict)
    # The metric by which one policy, checkpoint or episode is better than another. With a leading -, lower is better.
    rank_by: Annotated[str, Mark.VERDICT] = "return"
    # How many episodes, up to 1,000,000. auto plays until a gate is decided or the interval is narrow. None: as many as
    # env_seeds, a baseline result or env.starts has, or else 100.
    episodes: Annotated[int | Literal["auto"] | None, Mark.VERDICT] = None
    # Which episodes are played: number i resets with `(seed * 1_000_000 + i) mod 2**31`. None: a baseline result's
    # seeds, or else 0.
    seed: Annotated[int | None, Mark.VERDICT] = None
    # The reset seeds themselves, as [3,17], to replay episodes. They take the place of seed and episodes.
    env_seeds: Annotated[list[int] | None, Mark.VERDICT] = None
    # Take the most likely action; false samples one.
    deterministic: bool = True
    # How many episodes play side by side, over all workers; on Ray, within each task. It changes no number, except on a
    # simulator with one seed for all its rows. A factory of batches is given it, if it has a parameter of this name.
    num_envs: Annotated[int | Literal["auto"], Mark.NO_NUMBER] = "auto"
    # How many processes play, or Ray tasks of one CPU each. It changes no number. auto uses up to one a core, within a
    # container's CPU quota, where the work pays for starting them. From Python the default is 1.
    workers: Annotated[int | Literal["auto"], Mark.NO_NUMBER] = "auto"
    # Fail the run when one call of the policy, or of the environment's constructor, reset, step or close, takes more
    # seconds. Importing a module and making the policy get at least 10.
    timeout_s: Annotated[float | None, Mark.NO_NUMBER] = None
    # Anything that policy takes, or a result, to compare with. Without a bar against it, the differences are reported
    # and not judged. It takes each policy.* setting too, as in baseline.kwargs.kp=6.
    baseline: Annotated[str | PolicySettings | None, Mark.VERDICT | Mark.PATH] = None
    gate: Annotated[GateSettings, Mark.VERDICT] = field(default_factory=GateSettings)
    record: Annotated[RecordSettings, Mark.NO_NUMBER] = field(default_factory=RecordSettings)
    logger: Annotated[LoggerSettings, Mark.NO_NUMBER] = field(default_factory=LoggerSettings)
    # The output folder. A repeat with the same one resumes. None: a new one under results/, or from Python no files.
    out: Annotated[str | None, Mark.NO_NUMBER | Mark.PATH] = None
    # Replace another run's results and recordings in that folder, and play everything afresh.
    overwrite: Annotated[bool, Mark.NO_NUMBER] = False
    # In a game of several agents, the policy of those that env.agents leaves. It takes each policy.* setting too.
    opponent: Annotated[str | PolicySettings | None, Mark.PATH] = field(default=None, kw_only=True)
    # team.AGENT gives an agent on the policy's side a policy of its own. It takes each policy.* setting too.
    team: dict[str, str | PolicySettings | None] = field(default_factory=dict, kw_only=True)
    # If the two sides have the same spaces, an episode is two games on one seed, with the seats swapped.
    swap_seats: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        self._settle_others()
        if isinstance(own := self.baseline, PolicySettings):
            require(own.path or own == PolicySettings(), "baseline", "named, if it is given settings", own.path)
            object.__setattr__(self, "baseline", own.path if own == PolicySettings(own.path) else own)
        if self.evaluator.samples_actions:
            object.__setattr__(self, "deterministic", False)
        for name, most in (("episodes", MAX_EPISODES), ("num_envs", MAX_NUM_ENVS), ("workers", MAX_WORKERS)):
            count = getattr(self, name)
            require(not isinstance(count, int) or 1 <= count <= most, name, f"from 1 to {most:,}, or auto", count)
        require(self.seed is None or 0 <= self.seed < SEED_LIMIT, "seed", "from 0 to 2**31 - 1", self.seed)
        require(self.timeout_s is None or self.timeout_s > 0, "timeout_s", "above 0", self.timeout_s)
        self._settle_metrics()
        for bar in self.gate.bars():
            needed = f"a checkpoint or result for {bar.setting} to compare with"
            require(not bar.against_baseline or self.baseline, "baseline", needed, self.baseline)
        if not self.suite.is_on:  # whose tasks may bring metrics of their own
            self.require_measured()
        gated = self.gate.has_bar or self.baseline is not None or self.episodes == "auto"
        rule = "one that takes gates, a baseline and episodes=auto, such as reward"
        require(self.evaluator.takes_gates or not gated, "evaluator", rule, self.evaluator.name)
        if self.env_seeds is not None:
            self._check_env_seeds(self.env_seeds)

    @property
    def baseline_policy(self) -> PolicySettings:
        """The ``baseline.*`` settings. Their path is None if there is no baseline."""
        return self.baseline if isinstance(self.baseline, PolicySettings) else PolicySettings(self.baseline)

    @property
    def others(self) -> dict[str, PolicySettings]:
        """The players of a game besides the policy, by their settings: "team.AGENT" and "opponent"."""
        given = {f"team.{agent}": own for agent, own in self.team.items()} | {"opponent": self.opponent}
        return {name: own for name, own in given.items() if isinstance(own, PolicySettings)}

    @property
    def players(self) -> dict[str, PolicySettings]:
        return {"policy": self.policy, **self.others}

    def with_players(self, change: Callable[[str, PolicySettings], PolicySettings]) -> "RunSettings":
        """With what ``change(name, settings)`` makes of each of the ``players``."""
        new = {name: change(name, own) for name, own in self.players.items()}
        team: Any = {agent: new[f"team.{agent}"] for agent in self.team}
        return replace(self, policy=new["policy"], opponent=new.get("opponent"), team=team)

    def require_measured(self, in_game: Collection[str] | None = None) -> None:
        """Refuse to judge by what is no metric. ``in_game`` are the environment's own, once they are known."""
        named = [(bar.metric, bar.setting) for bar in self.gate.bars()]
        named += [(metric, f"gate.{end}") for end in ("floor", "ceiling") for metric in self.gate.ends(end)]
        for metric, setting in [*named, (self.ranking.metric, "rank_by")]:
            if in_game is not None or not may_bring(metric, self.opponent is not None):
                require_measured(metric, setting, [*self.metrics, *(in_game or ())])

    @property
    def ranking(self) -> Ranking:
        return Ranking.of(self.rank_by)

    @property
    def planned_episodes(self) -> int:
        """How many are played, or under episodes=auto may be, unless a baseline result says otherwise."""
        if self.episodes == "auto":
            return self.gate.max_episodes
        by_default = len(read_starts(self.env.starts)) if self.env.starts else DEFAULT_EPISODES
        return len(self.env_seeds or ()) or self.episodes or by_default

    @property
    def has_live_metrics(self) -> bool:
        return any(isinstance(metric, dict) and callable(metric.get("fn")) for metric in self.metrics.values())

    def _settle_others(self) -> None:
        def settled(name: str, given: str | PolicySettings | None) -> PolicySettings | None:
            own = given if isinstance(given, PolicySettings) else PolicySettings(given)
            require(own.path or own == PolicySettings(), name, "named, if it is given settings", own.path)
            return own if own.path else None

        if self.opponent is not None or self.team:
            team = {agent: own for agent, given in self.team.items() if (own := settled(f"team.{agent}", given))}
            object.__setattr__(self, "opponent", settled("opponent", self.opponent))
            object.__setattr__(self, "team", team)

    def _settle_metrics(self) -> None:
        """``metrics.success`` is another way to say ``env.success_rule`` and ``env.success_key``."""
        metrics = dict(self.metrics)
        if "success" in metrics:
            own = read_metric("success", given := metrics.pop("success"))
            require(own.reduce in ("last", "any") and own.key, "metrics.success", "last or any, of an entry", given)
            key = self.env.success_key if isinstance(given, str) else own.key
            object.__setattr__(self, "env", replace(self.env, success_rule=own.reduce, success_key=key))  # type: ignore[arg-type]
        object.__setattr__(self, "metrics", in_short(metrics))

    def _check_env_seeds(self, seeds: list[int]) -> None:
        require(1 <= len(seeds) <= MAX_EPISODES, "the number of env_seeds", f"from 1 to {MAX_EPISODES:,}", len(seeds))
        seen: set[int] = set()
        for seed in seeds:
            require(0 <= seed < 2**32, "each of env_seeds", "from 0 to 2**32 - 1", seed)
            require(seed not in seen, "each of env_seeds", "listed once, as a repeat is the same episode", seed)
            seen.add(seed)
        agrees = self.episodes in (None, len(seeds))
        require(agrees, "episodes", f"left out or {len(seeds)}, the number of env_seeds", self.episodes)
