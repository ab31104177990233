"""The one result type: one policy under one environment setting. Its parts mirror result.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

import numpy as np

from evalkit._util.wording import counted
from evalkit.core.episodes import Episodes
from evalkit.results.notebook import as_dataframe, as_html
from evalkit.results.numbers import cells, decimals_of, mean_in_words
from evalkit.settings.metrics import Ranking, subject_of

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1

Status = Literal["complete", "interrupted", "failed"]


class EnvInfo(TypedDict):
    """The environment as it was played: everything about it that can change a number."""

    id: str
    kwargs: dict[str, Any]  # the registered ones and the user's
    wrappers: list[dict[str, Any]]
    time_limit: int | None  # the environment's own
    max_steps: int | None  # evalkit's cap
    frame_skip: int
    raw_rewards: bool
    perturb: dict[str, Any]  # the env.perturb.* settings that are in use
    reward_threshold: float | None  # the return that the environment calls solved, unless its episodes are cut short
    options: NotRequired[dict[str, Any]]
    starts: NotRequired[dict[str, Any]]  # how many "rows", and the "sha256" of their values
    return_range: NotRequired[list[float] | None]  # the least and the most that an episode can return, if known
    game: NotRequired[dict[str, Any]]  # with several agents: who played which, and the metrics that this brings
    entry_point: NotRequired[str]  # where the class or function that made it is defined
    draws: NotRequired[bool]  # it says that it renders images
    # What a seed fixes: an "episode"; a "batch" of num_envs rows, each of which plays one; or as a trial found, "none".
    seeding: NotRequired[str]
    num_envs: NotRequired[int]
    fixed_starts: NotRequired[bool]  # each of those rows has one start, whatever the seed
    backend: NotRequired[str]  # if a seed may name another episode there than in Gymnasium's own code


def env_conditions(env: Mapping[str, Any]) -> dict[str, Any]:
    """What makes an episode what it is, of as much of an ``EnvInfo`` as is known."""
    found = "reward_threshold", "return_range", "draws", "seeding", "entry_point"
    return {name: value for name, value in env.items() if name not in found}


class PolicyInfo(TypedDict):
    """Where the policy came from, and what was assumed to run it."""

    path: str
    sha256: str
    format: str
    assumptions: list[str]
    side_files: dict[str, str]  # path -> sha256, for every other file that was read
    step: int | None  # how long it was trained, if known
    commit: NotRequired[str]  # if it came from the Hugging Face Hub
    others: NotRequired[dict[str, "PolicyInfo"]]  # a game's "team.AGENT" and "opponent"


def side_files_of(policy: PolicyInfo) -> dict[str, str]:
    """Its own and the other players'."""
    players = [policy, *policy.get("others", {}).values()]
    return {path: sha for each in players for path, sha in each["side_files"].items()}


class Provenance(TypedDict):
    """What only loading and playing can tell about a run. It is stored, so that a repeat needs to do neither."""

    env: EnvInfo
    policy: PolicyInfo
    warnings: list[str]
    device: str
    backend: str
    versions: dict[str, str]
    modules: dict[str, str]  # path -> sha256, for the user's own Python files
    sources: NotRequired[dict[str, dict[str, str]]]  # as in a result
    notes: NotRequired[dict[str, Any]]  # see Evaluation.cached


class Timing(TypedDict):
    """What this run spent; episodes reused from an earlier one count for nothing here."""

    steps: int
    rollout_s: float  # wall time, making envs and workers included
    total_s: float
    # The shares of rollout_s, averaged over the workers.
    policy_s: float
    env_s: float
    overhead_s: float
    device: str
    backend: str
    num_envs: int
    workers: int
    episodes_reused: int


@dataclass(frozen=True, kw_only=True)
class Result:
    """What an evaluation found. docs/results.md describes each field."""

    status: Status
    error: str | None  # why the status isn't "complete"
    evaluator: str
    details: dict[str, Any]
    config: dict[str, Any]
    versions: dict[str, str]
    warnings: list[str]
    gate: dict[str, Any] | None
    episodes_planned: int
    env: EnvInfo
    policy: PolicyInfo
    summary: dict[str, Any]
    timing: Timing
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    episodes: Episodes

    @property
    def ranking(self) -> Ranking:
        return Ranking.of(self.config.get("rank_by"))

    def means(self) -> dict[str, dict[str, float | None]]:
        """The ``mean``, ``ci_low`` and ``ci_high`` of every metric but return: success, the user's own, and length."""
        summary, keys = self.summary, ("mean", "ci_low", "ci_high")
        success = dict(zip(keys, (summary[f"success_rate{end}"] for end in ("", "_ci_low", "_ci_high")), strict=True))
        every = {"success": success, **summary.get("metrics", {}), "length": summary["length"]}
        return {name: {key: each.get(key) for key in keys} for name, each in every.items() if each["mean"] is not None}

    @property
    def given_name(self) -> str | None:
        """Its ``policy.name``."""
        return self.config.get("policy", {}).get("name")

    @property
    def name(self) -> str:
        """The policy's."""
        return str(self.given_name or self.policy["path"])

    @property
    def title(self) -> str:
        opponent = self.config.get("opponent")
        against = f" against {opponent['name'] or opponent['path']}" if opponent else ""
        return f"{self.name}{against} on {self.env['id']}"

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each episode, with the columns of episodes.csv. Needs the ``pandas`` extra."""
        return as_dataframe(list(self.episodes.named()), self.episodes.cells())

    def __repr__(self) -> str:
        metric, every = self.ranking.metric, {"return": self.summary["return"], **self.means()}
        mean = f"{subject_of(metric)} {mean_in_words(every[metric])} over " if metric in every else ""
        notes = [self.status] * (self.status != "complete") + ([f"gate: {self.gate['verdict']}"] if self.gate else [])
        notes += [counted(len(self.warnings), "warnings")] if self.warnings else []
        return f"<Result of {self.title}: {'; '.join([mean + counted(len(self.episodes), 'episodes'), *notes])}>"

    def _repr_html_(self) -> str:
        every = {"return": self.summary["return"], **self.means()}
        rows = [[name, *cells(mean, decimals_of([mean]), "mean")] for name, mean in every.items()]
        notes = [self.error, self.gate and self.gate["sentence"], *self.warnings]
        notes += [f"Assumed: {text}" for text in self.policy["assumptions"]]
        title = f"{self.title}, {counted(len(self.episodes), 'episodes')}"
        return as_html(title, ["Metric", "Mean", "95% interval"], rows, map(str, filter(None, notes)))

    def merits(self) -> np.ndarray:
        """How good each episode is by ``rank_by``, higher being better."""
        metric, sign = self.ranking
        return sign * self.episodes.measured().get(metric, self.episodes.returns)
