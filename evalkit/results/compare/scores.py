"""One side of a comparison, whether it came from a result or from another tool's file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from evalkit.core.episodes import Episodes
from evalkit.metrics.summary import sample_warnings
from evalkit.results.result import Result
from evalkit.stats.across_runs import Level


@dataclass(frozen=True, eq=False)
class Scores:
    """Independent returns, with whatever is known that could pair them with others.

    Attributes:
        name: What messages call them.
        returns: One for each episode, or the mean of each training run, as ``level`` says.
        env: The entries of a result's ``env`` that are known.
        env_seed: Each episode's reset seed.
        first_obs_hash: What identifies each episode's first observation.
        code: The hash of each of the environment's own files, and the version of each package, as far as known.
        complete: False for a run that was cut short, whose episodes lean towards the short ones.
    """

    name: str
    returns: np.ndarray
    env: Mapping[str, Any] = field(default_factory=dict)
    env_seed: np.ndarray | None = None
    first_obs_hash: np.ndarray | None = None
    level: Level = "episodes"
    code: Mapping[str, str] = field(default_factory=dict)
    complete: bool = True
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of_episodes(cls, name: str, episodes: Episodes, env: Mapping[str, Any]) -> Self:
        return cls(name, episodes.returns, env, episodes.env_seed, episodes.first_obs_hash)

    @classmethod
    def of_result(cls, name: str, result: Result) -> Self:
        episodes, complete = result.episodes, result.status == "complete"
        warnings = sample_warnings(episodes)
        if not complete:
            warnings.append(
                f"The run has status {result.status} and holds {len(episodes):,} of {result.episodes_planned:,} "
                "episodes. Short episodes finish first, so these may be biased. Finish the run."
            )
        seeds, hashes = episodes.env_seed, episodes.first_obs_hash
        code = code_behind(result.versions, result.sources)
        return cls(name, episodes.returns, result.env, seeds, hashes, code=code, complete=complete, warnings=warnings)


def code_behind(versions: Mapping[str, str], sources: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """``Scores.code``. A package's build, such as torch's "+cpu", is no other version."""
    releases = {name: text.partition("+")[0] for name, text in versions.items() if name not in ("evalkit", "python")}
    return releases | {name: f"sha256 {sha[:8]}" for name, sha in sources.get("env", {}).items()}
