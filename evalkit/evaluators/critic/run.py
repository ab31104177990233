"""Can the checkpoint's value function be believed? Compares V(s) with the discounted return that followed s."""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from evalkit._util.errors import InputError, Notice, RunError
from evalkit._util.files import plain
from evalkit.core.spaces import take_rows
from evalkit.evaluators.critic.settings import CriticSettings
from evalkit.execution.evaluation import Evaluation
from evalkit.results.result import Result
from evalkit.rollout.observers import Transition, WorkerObserver
from evalkit.rollout.plan import Plan, episode_name
from evalkit.settings.parsing import require
from evalkit.stats.calibration import calibrate, discounted_sums

if TYPE_CHECKING:
    from evalkit.checkpoints.checkpoint import Critic
    from evalkit.execution.loaded import LoadedRun
    from evalkit.policies.policy import Decision

MAX_EPISODES = 10_000  # every step is held in memory

_STEP = np.dtype([("index", "i4"), ("value", "f8"), ("reward", "f8"), ("tail", "f8"), ("truncated", "?")])
_CHUNKS_A_MESSAGE = 256
_NOTABLE_BOOTSTRAP = 0.1


def run(evaluation: Evaluation) -> Result:
    """Play the planned episodes with sampled actions, as training did, and judge the value of every step."""
    settings, plan = evaluation.settings.evaluator, evaluation.plan()
    assert isinstance(settings, CriticSettings) and not evaluation.settings.deterministic
    require(len(plan) <= MAX_EPISODES, "episodes", f"at most {MAX_EPISODES:,} with evaluator=critic", len(plan))
    key = f"critic {settings.bins} {hashlib.sha256(plan.env_seed.tobytes()).hexdigest()}"
    found = evaluation.cached(key, lambda: _measure(evaluation, plan, settings.bins))
    warnings = [Notice("critic", text) for text in found["warnings"]]
    return evaluation.result(evaluation.play(plan), details=found["details"], warnings=warnings)


def _measure(evaluation: Evaluation, plan: Plan, bins: int) -> dict[str, Any]:
    critic = _critic_of(evaluation.load())
    chunks: list[np.ndarray] = []
    lengths = evaluation.play(plan, [WorkerObserver(_ValueObserver, chunks.append, "evaluator=critic")]).length
    steps = np.concatenate(chunks)
    steps = steps[np.argsort(steps["index"], kind="stable")]
    unsound = ~np.isfinite(steps["value"] + steps["tail"])
    if unsound.any():
        index = steps["index"][unsound][0]
        raise RunError(f"{episode_name(index, plan.env_seed[index])}: the critic's value was NaN or infinite")
    gamma, scale = critic.discount, critic.reward_scale
    limit = critic.reward_clip * scale
    rewards = steps["reward"].clip(-limit, limit)
    returns = discounted_sums(rewards + gamma * scale * steps["tail"], lengths, gamma)
    bootstrap_weight = gamma * discounted_sums(steps["truncated"], lengths, gamma).mean()
    details = {
        "discount": gamma,
        "reward_scale": scale,
        "steps": len(steps),
        "bootstrap_weight": bootstrap_weight,
        **calibrate(scale * steps["value"], returns, lengths, bins),
    }
    warnings = list(critic.values.warnings)
    if bootstrap_weight > _NOTABLE_BOOTSTRAP:
        warnings.append(
            f"After a truncation the critic's own last value stands in for the rest of the return. Here it has a mean "
            f"weight of {bootstrap_weight:.0%}, which flatters the critic. Longer episodes lower that: raise "
            "env.kwargs.max_episode_steps, or env.max_steps if that is the limit."
        )
    if clipped := int((rewards != steps["reward"]).sum()):
        warnings.append(f"{clipped:,} rewards were clipped to plus or minus {limit:.4g}, as they were in training.")
    return plain({"details": details, "warnings": warnings})


def _critic_of(run: "LoadedRun") -> "Critic":
    from evalkit.rollout.isolation import isolated

    if run.backend.game:
        raise InputError("evaluator=critic takes no game of several agents", retry_with=["evaluator=reward"])
    if run.checkpoint.build_critic is None:
        raise InputError(
            f"{run.provenance['policy']['path']} has no value function V(s) that evalkit can read",
            "evaluator=critic takes what `evalkit train` saves with critic=learned, and Stable-Baselines3's "
            "on-policy actor-critics, such as PPO and A2C. To score the policy alone:",
            ["evaluator=reward"],
        )
    with isolated():
        critic = run.checkpoint.build_critic(run.policy.task)
        critic.values.prepare(run.device)
    return critic


class _ValueObserver:
    """Sends the critic's raw value of each step, and as its "tail" that of the observation after a truncation."""

    def __init__(self, run: "LoadedRun", send: Callable[[np.ndarray], None]) -> None:
        from evalkit.rollout.follower import Follower

        self._values = Follower(_critic_of(run).values)
        self._send = send
        self._chunks: list[np.ndarray] = []

    def observe(self, step: Transition) -> None:
        rows = np.zeros(len(step.slot), _STEP)
        truncated = step.truncated & ~step.terminated
        decision = self._values.act(step)
        rows["index"], rows["reward"], rows["truncated"] = step.index, step.reward, truncated
        rows["value"] = _values_in(decision)
        if truncated.any():
            final = take_rows((step.next_observation, decision.memory), truncated)
            rows["tail"][truncated] = _values_in(self._values.policy.act(*final))
        self._chunks.append(rows)
        if len(self._chunks) == _CHUNKS_A_MESSAGE:
            self.close()

    def close(self) -> None:
        if self._chunks:
            self._send(np.concatenate(self._chunks))
            self._chunks = []


def _values_in(decision: "Decision") -> np.ndarray:
    assert decision.output is not None
    return decision.output[:, 0].cpu().numpy()
