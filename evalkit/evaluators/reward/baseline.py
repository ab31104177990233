"""What ``baseline=`` names: a finished result, or a checkpoint that plays the same episodes."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from evalkit._util.errors import EvalkitError, InputError
from evalkit._util.files import plain
from evalkit.execution.evaluation import Evaluation
from evalkit.execution.spec import RunSpec
from evalkit.results.compare.comparison import require_comparable
from evalkit.results.compare.scores import Scores
from evalkit.results.files import RESULT_FILE, load_result
from evalkit.results.gates.checks import change_checks
from evalkit.rollout.plan import Plan
from evalkit.settings.gate import GateSettings
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import SEED_LIMIT

ACTION_EPISODES = 100

_OWN_SETTINGS = (
    "policy.* settings reach the baseline only if its file has the policy's extension. Otherwise evaluate it by "
    "itself, and give that result as the baseline."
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
        candidate = _unplayed("this run", first_look, self._candidate.provenance["env"])
        require_comparable(baseline, candidate)
        for check in change_checks(gate, baseline, candidate):
            if settings.episodes == "auto" and check.episodes < gate.min_episodes:
                raise InputError(
                    f"episodes=auto needs gate.min_episodes={gate.min_episodes} paired episodes, and {self._name} "
                    f"supplies {check.episodes:,}",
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
    name = candidate.settings.baseline
    if name is None:
        return None
    path = Path(name).expanduser()
    is_result = path.suffix.lower() == ".json" or (path / RESULT_FILE).is_file()
    return _Finished(candidate, name) if is_result else _Checkpoint(candidate, name)


class _Finished(Baseline):
    def __init__(self, candidate: Evaluation, name: str) -> None:
        super().__init__(candidate, name)
        self._result = load_result(name)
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
        policy = _policy_settings(settings.policy, name)
        own = replace(settings, env=env, policy=policy, baseline=None, gate=GateSettings())
        with self._blamed():
            self._evaluation = candidate.variant("baseline", RunSpec(own, None, candidate.spec.env))
        self._actions: dict[str, Any] | None = None

    def scores(self, plan: Plan) -> Scores:
        watched = plan.select(slice(ACTION_EPISODES))
        candidate = [self._candidate.provenance["policy"], asdict(self._candidate.settings.policy)]
        key = hashlib.sha256(json.dumps(plain([candidate, watched.env_seed]), sort_keys=True).encode()).hexdigest()
        with self._blamed():
            self._actions = self._evaluation.cached(f"actions {key}", lambda: self._watch(watched))
            episodes = self._evaluation.play(plan)
        provenance = self._evaluation.provenance
        return replace(Scores.of_episodes(self._name, episodes, provenance["env"]), warnings=provenance["warnings"])

    def details(self) -> dict[str, Any]:
        return {"policy": self._evaluation.provenance["policy"], "actions": self._actions}

    def _foreseen(self, plan: Plan) -> Scores:
        with self._blamed():
            return _unplayed(self._name, plan, self._evaluation.provenance["env"])

    def _watch(self, plan: Plan) -> dict[str, Any] | None:
        from evalkit.evaluators.reward.action_differences import action_differences

        return action_differences(self._evaluation, self._candidate.load(), plan)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Say that a failure is the baseline's, and drop advice that would change the candidate instead."""
        try:
            yield
        except EvalkitError as error:
            error.message = f"baseline: {error.message}"
            if any(fix.startswith("policy.") and fix != "policy.trust=true" for fix in error.retry_with):
                error.hint, error.retry_with = f"{error.hint} {_OWN_SETTINGS}".strip(), ()
            raise


def _unplayed(name: str, plan: Plan, env: Mapping[str, Any]) -> Scores:
    return Scores(name, np.zeros(len(plan)), env, plan.env_seed)


def _policy_settings(candidate: PolicySettings, path: str) -> PolicySettings:
    """The candidate's settings describe its file, so they carry over only to another file of that kind."""
    suffix = Path(path).suffix
    if path == candidate.path and candidate.weights is None:
        return candidate
    if not suffix or suffix != Path(candidate.weights or candidate.path or "").suffix:
        return PolicySettings(path, trust=candidate.trust)
    # A file of observation statistics belongs to one checkpoint.
    shared = replace(candidate, normalizer=candidate.normalizer if candidate.normalizer in ("none", "online") else None)
    return replace(shared, weights=path) if candidate.weights else replace(shared, path=path)
