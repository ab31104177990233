"""Evaluators that a training loop calls as it goes."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import Any, Protocol, Self

from evalkit._util.errors import InputError, describe_exception
from evalkit.execution.evaluation import Evaluation
from evalkit.execution.spec import RunSpec
from evalkit.results.compare.scores import Scores
from evalkit.results.result import Result
from evalkit.settings.env import EnvSettings
from evalkit.settings.gate import MAX_EPISODES
from evalkit.settings.parsing import require
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings

_SETTINGS = (
    "env",
    "policy",
    "metrics",
    "rank_by",
    "device",
    "seed",
    "env_seeds",
    "deterministic",
    "num_envs",
    "workers",
    "timeout_s",
)


class Logger(Protocol):
    """What every TorchRL logger has."""

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None: ...


class Evaluator:
    """What a trainer calls. This one does nothing, so a trainer needs no check for None."""

    def evaluate(self, policy: Any, iteration: int, is_last: bool = False) -> Result | None:
        """Evaluate ``policy`` if that is due at ``iteration``, and give the result; otherwise None."""
        return None

    def get_best_policy(self) -> Any:
        """A copy of the best policy so far. None without ``keep_best``, or while no policy has qualified."""
        return None

    def close(self) -> None:
        """Close the environment."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class RewardEvaluator(Evaluator):
    """Tracks the policy with the highest mean return, or the best by ``rank_by``. The later one wins a tie.

    Every evaluation plays the same seeds. It leaves the policy, its normaliser and the global random state as they are.

    Args:
        env: As for ``evalkit.evaluate``. A live one gets reset and stepped, so it must not be the trainer's own.
        eval_freq: Evaluate whenever ``iteration + 1`` has passed a multiple of this.
        num_episodes: Episodes in each evaluation. None: one, or as many as ``env_seeds`` or ``env.starts`` has.
        keep_best: Keep a deep copy of the best policy.
        **settings: As for ``evalkit.evaluate``: ``seed``, ``env_seeds``, ``deterministic``, ``device``, ``num_envs``,
            ``workers``, ``timeout_s``, ``rank_by`` and those under ``env``, ``policy`` and ``metrics``.

    Attributes:
        best_reward, best_iteration: The best policy's mean return and iteration; None while there is none.
        best_score: Its mean of the metric that ranks.

    Raises:
        InputError: A setting is bad.
    """

    def __init__(
        self,
        env: Any,
        *,
        eval_freq: int = 1,
        num_episodes: int | None = None,
        keep_best: bool = False,
        logger: Logger | None = None,
        **settings: Any,
    ) -> None:
        require(isinstance(eval_freq, Integral) and eval_freq >= 1, "eval_freq", "a whole number from 1 up", eval_freq)
        in_range = num_episodes is None or (isinstance(num_episodes, Integral) and 1 <= num_episodes <= MAX_EPISODES)
        require(in_range, "num_episodes", f"a whole number from 1 to {MAX_EPISODES:,}", num_episodes)
        require(logger is None or hasattr(logger, "log_scalar"), "logger", "a TorchRL logger", logger)
        for name in settings:
            if name.partition("__")[0] not in _SETTINGS:
                hint = f"It takes eval_freq, num_episodes, keep_best, logger, {', '.join(_SETTINGS)}."
                raise InputError(f"{type(self).__name__} has no setting {name}", hint)
        self._env: Any = None if isinstance(env, str | Mapping | EnvSettings) else env
        defaults = {"workers": 1, "episodes": num_episodes, "env": env if self._env is None else None}
        self._settings = from_keywords(RunSettings, defaults | settings)
        if not (num_episodes or self._settings.env_seeds or self._settings.env.starts):
            self._settings = replace(self._settings, episodes=1)
        self.eval_freq = eval_freq
        self.keep_best = keep_best
        self.logger = logger
        self.best_reward: float | None = None
        self.best_score: float | None = None
        self.best_iteration: int | None = None
        self._best_policy: Any = None
        self._marker = 0
        self._trials: dict[str, Any] = {}
        self._last_evaluated: int | None = None

    def evaluate(self, policy: Any, iteration: int, is_last: bool = False) -> Result | None:
        """Evaluate a live ``policy`` if that is due, or if it ``is_last``, but never twice running at one iteration.

        Raises:
            InputError: The policy and the environment don't fit.
            RunError: An episode failed.
        """
        is_due = (iteration + 1) // self.eval_freq > self._marker // self.eval_freq
        if is_due and not is_last:
            self._marker = iteration + 1
        if not (is_due or is_last) or iteration == self._last_evaluated:
            return None
        require(not isinstance(policy, str | PathLike | None), "policy", "a live object, such as an nn.Module", policy)
        evaluation = Evaluation(RunSpec(self._settings, policy, self._env), trials=self._trials)
        result = evaluation.result(evaluation.play(evaluation.plan()))
        self._last_evaluated = iteration
        ranking = self._settings.ranking
        Scores.of_result("this run", result).by(ranking.metric)  # which refuses a success that nothing tells
        mean = result.summary["return"]["mean"]
        score = ranking.estimate({"mean": mean, "metrics": result.means()})["mean"]
        if self._is_best(score, iteration):
            if self.keep_best:
                self._best_policy = _copy_of(policy)
            self.best_reward, self.best_score, self.best_iteration = mean, score, iteration
        if self.logger is not None:
            for name, value in self._scalars(result).items():
                self.logger.log_scalar(name, value, step=iteration)
        return result

    def get_best_policy(self) -> Any:
        return self._best_policy

    def close(self) -> None:
        env, is_instance = self._env, hasattr(self._env, "step") and not isinstance(self._env, type)
        # Environments that evalkit made itself were closed after their episodes. TorchRL's refuse a second close.
        if is_instance and hasattr(env, "close") and not getattr(env, "is_closed", False):
            env.close()

    def _is_best(self, score: float, iteration: int) -> bool:
        best = self.best_reward if self._settings.ranking.metric == "return" else self.best_score
        return best is None or self._settings.ranking.sign * (score - best) >= 0

    def _scalars(self, result: Result) -> dict[str, float]:
        returns = result.summary["return"]
        spread = {f"evaluation_reward_{name}": returns[name] for name in ("std", "max", "min")}
        means = {f"evaluation_{name}": float(each["mean"] or 0) for name, each in result.means().items()}
        has_more = len(means) > 1 or self._settings.ranking.metric == "length"
        return {"evaluation_reward": returns["mean"], **spread, **(means if has_more else {})}


class ThresholdEvaluator(RewardEvaluator):
    """Tracks the earliest policy whose mean return, or mean of ``rank_by``, reaches ``reward_threshold``.

    It takes ``RewardEvaluator``'s arguments too. ``best_iteration`` is None while the threshold is not reached.
    """

    def __init__(self, env: Any, reward_threshold: float, **arguments: Any) -> None:
        finite = hasattr(reward_threshold, "__float__") and math.isfinite(reward_threshold)
        require(finite, "reward_threshold", "a finite number", reward_threshold)
        super().__init__(env, **arguments)
        self.reward_threshold = reward_threshold

    def _is_best(self, score: float, iteration: int) -> bool:
        reaches = self._settings.ranking.sign * (score - self.reward_threshold) >= 0
        return reaches and (self.best_iteration is None or iteration < self.best_iteration)

    def _scalars(self, result: Result) -> dict[str, float]:
        return {} if self.best_iteration is None else {"evaluation_numsteps": self.best_iteration}


def _copy_of(policy: Any) -> Any:
    from evalkit.policies.copying import deep_copy

    hint = "Pass the network itself, or turn keep_best off and save the policy whenever best_iteration changes."
    if inspect.isfunction(policy):  # deepcopy gives it back as it is, and training would go on changing what it calls
        raise InputError("keep_best cannot copy a function", hint)
    try:
        return deep_copy(policy)
    except Exception as error:
        raise InputError(f"keep_best cannot copy the policy: {describe_exception(error)}", hint) from error
