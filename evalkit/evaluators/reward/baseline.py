"""What ``baseline=`` names: a finished result, or a checkpoint that plays the same episodes."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from evalkit._util.errors import EvalkitError, InputError
from evalkit._util.files import expanded, plain
from evalkit.checkpoints.formats.known import known_format
from evalkit.core.episodes import Episodes
from evalkit.execution.evaluation import Evaluation
from evalkit.execution.spec import RunSpec
from evalkit.execution.ways import LIVE_CARRIES_STATE
from evalkit.results.compare.comparison import require_comparable
from evalkit.results.compare.scores import Scores, code_behind, stand_alone
from evalkit.results.files import load_result
from evalkit.results.gates.checks import require_pairs
from evalkit.results.own_files import RESULT_FILE
from evalkit.results.result import Result
from evalkit.rollout.plan import Plan
from evalkit.settings.games import metrics_in
from evalkit.settings.gate import GateSettings
from evalkit.settings.metrics import BUILT_IN
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import SEED_LIMIT

ACTION_EPISODES = 100

SHARES_WRAPPERS = (
    "Its file is of the policy's kind, so it was played through policy.wrappers too. baseline.wrappers gives it "
    "others, and [] none."
)
THROUGH_WRAPPERS = (
    "It is another kind of policy, and was played through env.wrappers that change observations or actions. If those "
    "are the policy's own preprocessing, give them as policy.wrappers, or the baseline's score is not its own."
)


class Baseline(ABC):
    """The policy that an evaluation is compared with."""

    def __init__(self, candidate: Evaluation, name: str) -> None:
        self._candidate = candidate
        self._name = name

    def adjust(self, plan: Plan) -> Plan:
        """The episodes to play, given those that the settings alone ask for."""
        return plan

    def require_usable(self, first_look: Plan) -> None:
        """Refuse whatever is known to be wrong before these episodes are played."""
        settings, gate = self._candidate.settings, self._candidate.settings.gate
        baseline = self._foreseen(first_look)
        candidate = _unplayed(self._candidate, "this run", first_look)
        require_comparable(baseline.by(settings.ranking.metric), candidate.by(settings.ranking.metric))
        for bar in (bar for bar in gate.bars() if bar.against_baseline):
            theirs, ours = (side.by(bar.metric, bar.setting) for side in (baseline, candidate))
            count = len(require_pairs(theirs, ours, bar.setting).env_seed)
            if settings.episodes == "auto" and count < gate.min_episodes:
                raise InputError(
                    f"episodes=auto needs gate.min_episodes={gate.min_episodes} paired episodes, and {self._name} "
                    f"supplies {count:,}",
                    "Evaluate the baseline on more episodes, give its checkpoint, or lower gate.min_episodes.",
                )

    @abstractmethod
    def scores(self, plan: Plan) -> Scores:
        """The baseline's returns, to set against the candidate's on ``plan``."""

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """Its ``policy``, as results describe one, and how its ``actions`` differ from the candidate's, if known."""

    @abstractmethod
    def _foreseen(self, plan: Plan) -> Scores:
        """What ``scores`` will give, as far as that is known without playing."""


def open_baseline(candidate: Evaluation) -> Baseline | None:
    """The baseline that the evaluation's settings name, if any."""
    given, live = candidate.settings.baseline_policy, candidate.spec.baseline
    if given.path is None:
        return None
    path = expanded(given.path)
    is_result = isinstance(live, Result) or _is_result(path)
    if is_result and given != PolicySettings(given.path):
        raise InputError(
            f"{given.path} has been played, so baseline.* settings cannot reach it", "Give its checkpoint."
        )
    return _Finished(candidate, given.path) if is_result else _Checkpoint(candidate, given.path)


def _is_result(path: Path) -> bool:
    return (path.suffix.lower() == ".json" and not known_format(path)) or (path / RESULT_FILE).is_file()


class _Finished(Baseline):
    def __init__(self, candidate: Evaluation, name: str) -> None:
        super().__init__(candidate, name)
        self._result = candidate.spec.baseline or load_result(name)
        self._scores = Scores.of_result(name, self._result)

    def adjust(self, plan: Plan) -> Plan:
        settings, seeds = self._candidate.settings, self._result.episodes.env_seed
        if settings.env_seeds is not None or not len(seeds):
            return plan
        count = len(seeds) if settings.episodes is None else len(plan)
        if settings.episodes == "auto" and any(bar.against_baseline for bar in settings.gate.bars()):
            count = min(count, len(seeds))  # Further episodes would have no partner.
        if settings.seed is not None:
            return self._candidate.plan(count)
        following = (seeds[-1] + 1 + np.arange(count)) % SEED_LIMIT
        return Plan.of_seeds(np.concatenate([seeds, following[~np.isin(following, seeds)]])[:count])

    def scores(self, plan: Plan) -> Scores:
        return self._scores

    def details(self) -> dict[str, Any]:
        return {"policy": self._result.policy, "actions": None}

    def _foreseen(self, plan: Plan) -> Scores:
        return self._scores


class _Checkpoint(Baseline):
    def __init__(self, candidate: Evaluation, name: str) -> None:
        super().__init__(candidate, name)
        settings = candidate.settings
        env = settings.env
        if env.id is None and candidate.spec.env is None:
            env = replace(env, id=candidate.provenance["env"]["id"])
        policy = _policy_settings(settings.policy, settings.baseline_policy)
        if candidate.spec.baseline is not None:
            policy = replace(settings.baseline_policy, path=None)
        own = replace(settings, env=env, policy=policy, baseline=None, gate=GateSettings())
        with self._blamed():
            spec = RunSpec(own, candidate.spec.baseline, candidate.spec.env, others=candidate.spec.others)
            self._evaluation = candidate.variant("baseline", spec)
        self._evaluation.expect_metrics()
        self._actions: dict[str, Any] | None = None
        self._shares_wrappers = bool(policy.wrappers) and settings.baseline_policy.wrappers is None

    def scores(self, plan: Plan) -> Scores:
        is_judged = any(bar.against_baseline for bar in self._candidate.settings.gate.bars())
        if is_judged and LIVE_CARRIES_STATE in self._candidate.provenance["warnings"]:
            raise InputError(
                "the environment does not play a seed the same way twice, and the baseline would get it as the policy "
                "left it",
                "Pass a function that makes the environment.",
            )
        watched = plan.select(slice(ACTION_EPISODES))
        candidate = [self._candidate.provenance["policy"], asdict(self._candidate.settings.policy)]
        key = hashlib.sha256(json.dumps(plain([candidate, watched.env_seed]), sort_keys=True).encode()).hexdigest()
        with self._blamed():
            self._actions = self._evaluation.cached(f"actions {key}", lambda: self._watch(watched))
            episodes = self._evaluation.play(plan)
            provenance, theirs = self._evaluation.provenance, self._candidate.provenance["policy"]
            warnings = [*provenance["warnings"], *[SHARES_WRAPPERS] * self._shares_wrappers]
            is_other_kind = provenance["policy"]["format"] not in (theirs["format"], "random") or (
                theirs["format"] in ("factory", "python") and provenance["policy"]["path"] != theirs["path"]
            )
            if is_other_kind and provenance["env"]["wrappers"] and self._evaluation.cached("wrapped", self._is_wrapped):
                warnings.append(THROUGH_WRAPPERS)
        return self._in_our_game(replace(scores_of(self._evaluation, self._name, episodes), warnings=warnings))

    def _in_our_game(self, scores: Scores) -> Scores:
        """It meets the candidate's own opponent, even if that is a live one that no hash can identify."""
        if opponent := self._candidate.provenance["env"].get("game", {}).get("opponent"):
            return replace(scores, env={**scores.env, "game": scores.env["game"] | {"opponent": opponent}})
        return scores

    def _is_wrapped(self) -> bool:
        from evalkit.rollout.isolation import isolated

        with isolated():
            return self._evaluation.load().backend.wrappers_reach_the_policy()

    def details(self) -> dict[str, Any]:
        return {"policy": self._evaluation.policy_info, "actions": self._actions}

    def _foreseen(self, plan: Plan) -> Scores:
        with self._blamed():
            return self._in_our_game(_unplayed(self._evaluation, self._name, plan))

    def _watch(self, plan: Plan) -> dict[str, Any] | None:
        from evalkit.evaluators.reward.action_differences import action_differences

        return action_differences(self._evaluation, self._candidate.load(), plan)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Say that a failure is the baseline's, and turn advice on its settings to the baseline's."""
        try:
            yield
        except EvalkitError as error:
            error.message = f"baseline: {error.message}"
            error.retry_with = tuple(re.sub(r"^policy(?=[.=])", "baseline", fix) for fix in error.retry_with)
            raise


def scores_of(evaluation: Evaluation, name: str, episodes: Episodes) -> Scores:
    provenance = evaluation.provenance
    code, is_named = code_behind(provenance["versions"], provenance.get("sources", {})), evaluation.spec.env is None
    known = {
        "code": code,
        "config": evaluation.config,
        "stands_alone": is_named and stand_alone(provenance["warnings"]),
    }
    return Scores.of_episodes(name, episodes, provenance["env"], **known)


def _unplayed(evaluation: Evaluation, name: str, plan: Plan) -> Scores:
    names = [*BUILT_IN, *evaluation.settings.metrics, *metrics_in(evaluation.provenance["env"])]
    blank = dict.fromkeys(names, np.zeros(len(plan)))
    return Scores(name, blank, evaluation.provenance["env"], plan.env_seed, config=evaluation.config)


def _policy_settings(candidate: PolicySettings, given: PolicySettings) -> PolicySettings:
    """``baseline.*``, over whatever carries over from ``policy.*``."""
    carried = _carried_over(candidate, str(given.path))
    own = {name: value for name, value in vars(given).items() if value != getattr(PolicySettings(given.path), name)}
    if given.weights:  # then its path is a factory
        carried = replace(carried, path=given.path)
    return replace(replace(carried, **own), kwargs=carried.kwargs | given.kwargs)


def _carried_over(candidate: PolicySettings, path: str) -> PolicySettings:
    """The candidate's settings describe its file, so they carry over only to another file of that kind."""
    suffix = Path(path).suffix
    if path == candidate.path and candidate.weights is None and not candidate.kwargs:
        return candidate
    if not suffix or ":" in suffix or suffix != Path(candidate.weights or candidate.path or "").suffix:
        return PolicySettings(path, trust=candidate.trust)
    # A file of observation statistics belongs to one checkpoint.
    normalizer = candidate.normalizer if candidate.normalizer in ("none", "online") else None
    shared = replace(candidate, normalizer=normalizer, commit=None)
    return replace(shared, weights=path) if candidate.weights else replace(shared, path=path)
