"""One side of a comparison, whether it came from a result or from another tool's file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from evalkit._util.errors import InputError, code_of, did_you_mean
from evalkit.core.episodes import Episodes
from evalkit.metrics.summary import sample_warnings
from evalkit.results.result import Result
from evalkit.settings import games
from evalkit.settings.metrics import rates_among
from evalkit.stats.across_runs import Level


@dataclass(frozen=True, eq=False)
class Scores:
    """Independent values of each metric, with whatever is known that could pair them with others.

    Attributes:
        name: What messages call them.
        measured: By metric, a value for each episode, or the mean of each training run, as ``level`` says.
        env: The entries of a result's ``env`` that are known.
        env_seed: Each episode's reset seed.
        first_obs_hash: What identifies each episode's first observation.
        code: The hash of each of the environment's own files, and the version of each package, as far as known.
        config: The settings that they were played with, if known.
        complete: False for a run that was cut short, whose episodes lean towards the short ones.
        stands_alone: A seed is enough to play one of the episodes again.
        capped: How many episodes evalkit's own step limit cut.
        metric: The one that ``values`` are of.
        lacks_variety: They are of a game of several agents, and all had the same moves.
        is_bare_game: They are of such a game, and come from a table with no result to say more of it.
    """

    name: str
    measured: Mapping[str, np.ndarray]
    env: Mapping[str, Any] = field(default_factory=dict)
    env_seed: np.ndarray | None = None
    first_obs_hash: np.ndarray | None = None
    level: Level = "episodes"
    code: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    complete: bool = True
    stands_alone: bool = False
    capped: int = 0
    warnings: list[str] = field(default_factory=list)
    metric: str = "return"
    lacks_variety: bool = False
    is_bare_game: bool = False

    @classmethod
    def of_episodes(cls, name: str, episodes: Episodes, env: Mapping[str, Any], **more: Any) -> Self:
        known: Any = {"capped": int(episodes.capped.sum()), "lacks_variety": episodes.distinct() == 1} | more
        return cls(name, episodes.measured(), env, episodes.env_seed, episodes.first_obs_hash, **known)

    @classmethod
    def of_result(cls, name: str, result: Result) -> Self:
        episodes, complete = result.episodes, result.status == "complete"
        warnings = sample_warnings(episodes, result.summary.get("distinct_episodes"))
        if not complete:
            warnings.append(
                f"The run has status {result.status} and holds {len(episodes):,} of {result.episodes_planned:,} "
                "episodes. Short episodes finish first, so these may be biased. Finish the run."
            )
        known: dict[str, Any] = {"code": code_behind(result.versions, result.sources), "config": result.config}
        known["stands_alone"] = stand_alone(result.warnings)
        known["lacks_variety"] = result.summary.get("distinct_episodes") == 1
        return cls.of_episodes(name, episodes, result.env, complete=complete, warnings=warnings, **known)

    @property
    def values(self) -> np.ndarray:
        return self.measured[self.metric]

    @property
    def is_rate(self) -> bool:
        rates = rates_among(self.config.get("metrics", {}), {"game": {"metrics": self.game_metrics}})
        return self.level == "episodes" and self.metric in rates

    @property
    def game_metrics(self) -> list[str]:
        return list(self.measured) if self.is_bare_game else games.metrics_in(self.env)

    @property
    def is_outcome(self) -> bool:
        """Whether it is the rate of a game's wins, draws or losses."""
        return self.is_rate and self.metric in self.game_metrics

    @property
    def is_share(self) -> bool:
        """Whether it is a rate of which an episode can have a half."""
        return self.is_rate and self.metric in games.OUTCOMES and games.swaps_seats(self.game_metrics)

    @property
    def definition(self) -> Any:
        """How the metric was measured. None if that is unknown."""
        if self.metric == "success" and (env := self.config.get("env")):
            by_return = env.get("success_return")
            return (
                f"a return of {by_return:g}" if by_return is not None else f"the {env.get('success_rule', 'last')} step"
            )
        return self.config.get("metrics", {}).get(self.metric)

    def first_alone(self) -> Self:
        """As one episode, which is all that repeats of one game come to."""
        known = {name: getattr(self, name) for name in ("env_seed", "first_obs_hash")}
        first: Any = {name: values if values is None else values[:1] for name, values in known.items()}
        return replace(self, measured={name: values[:1] for name, values in self.measured.items()}, **first)

    def by(self, metric: str, setting: str = "rank_by") -> Self:
        """With the ``values`` of another metric. Raises InputError, in the name of ``setting``, if there are none."""
        if metric == "success" and metric not in self.measured:
            raise InputError(
                f"{setting} needs a success flag, and no episode of {self.name} has one",
                "Name the info entry with env.success_key, or the return that counts with env.success_return. "
                "env.success_rule=any reads it on every step.",
            )
        if metric not in self.measured:
            close = did_you_mean(metric, self.measured) or f"It has {', '.join(self.measured)}."
            raise InputError(
                f"{setting} needs {metric}, which {self.name} did not measure",
                f"{close} Evaluate it again with metrics.{metric} set.",
            )
        return replace(self, metric=metric)


def stand_alone(warnings: Iterable[str]) -> bool:
    """Whether a seed is enough to play an episode of a run with these warnings again."""
    return not {"in_order", "ignores_seed"} & set(map(code_of, warnings))


def code_behind(versions: Mapping[str, str], sources: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """``Scores.code``. A package's build, such as torch's "+cpu", is no other version."""
    releases = {name: text.partition("+")[0] for name, text in versions.items() if name not in ("evalkit", "python")}
    files = {**sources.get("env", {}), **sources.get("metrics", {})}
    return releases | {name: f"sha256 {sha[:8]}" for name, sha in files.items() if name != "env.starts"}
