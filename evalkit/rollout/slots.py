"""The state of the episodes that are being played side by side, and one step of it."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np
import torch

from evalkit._util import heartbeat
from evalkit._util.errors import describe_exception
from evalkit.core import counter_rng
from evalkit.core.episodes import LARGEST_VALUE, Episodes
from evalkit.core.spaces import Array, Tree, empty_batch, leaves, map_tree, put_rows, take_rows
from evalkit.envs.batched import BatchedEnv, Rows, SlotError, Step
from evalkit.policies.policy import Decision, Policy, PolicyError
from evalkit.rollout.observers import Observer, Transition


class Slots:
    """A batched environment, the policy that plays it, and everything that belongs to each slot's episode.

    It outlives a run of the loop, so a schedule can pause episodes and a later one continue them.

    Attributes:
        playing: The loop steps these slots. A schedule may clear an entry to pause a slot, and set it to go on.
        returns, length, terminated, truncated, capped, observation: Arrays of the environment's kind.
        policy_s, env_s: Seconds spent in each, which a step reads from ``clock``.
    """

    def __init__(self, env: BatchedEnv, policy: Policy, max_steps: int | None = None) -> None:
        self.env = env
        self.policy = policy
        self.max_steps = math.inf if env.caps_itself else max_steps
        self.count = count = env.slots
        self.playing = np.zeros(count, bool)
        self.index, self.env_seed = np.zeros((2, count), np.int64)
        self.first_obs_hash = np.zeros(count, "S16")
        self.observation = map_tree(env.to_array, empty_batch(env.observation_space, count))
        self.memory = policy.initial_memory(count)
        self.noise_key, self.length = env.to_array(np.zeros((2, count), np.int64))
        self.returns = env.to_array(np.zeros(count))
        self.terminated, self.truncated, self.capped = env.to_array(np.zeros((3, count), bool))
        self.running = env.to_array(np.zeros(count, bool))
        self.policy_s = self.env_s = 0.0
        # A GPU takes seconds over its first call.
        self._acting = heartbeat.Call.POLICY if policy.compute_device.type == "cpu" else heartbeat.Call.LOADING
        self.clock: Callable[[], float] = perf_counter

    def begin(
        self,
        rows: np.ndarray,
        index: np.ndarray,
        env_seed: np.ndarray,
        *,
        noise_key: np.ndarray | None = None,
        keep_memory: bool = False,
    ) -> None:
        """Start an episode in each of ``rows``. Its action noise follows from ``noise_key``, or else its seed."""
        self.index[rows], self.env_seed[rows] = index, env_seed
        started = perf_counter()
        observation = self.env.reset_slots(rows, env_seed)
        self.env_s += perf_counter() - started
        self.playing[rows] = True
        self.first_obs_hash[rows] = self.env.start_hashes(rows, observation)
        if not keep_memory:
            self.clear_memory(rows)
        at = self.env.to_array(rows)
        put_rows(self.observation, at, map_tree(self.env.to_array, observation))
        self.noise_key[at] = self.env.to_array(
            counter_rng.stream_keys("action", env_seed) if noise_key is None else noise_key
        )
        self.returns[at] = self.length[at] = 0
        self.terminated[at] = self.truncated[at] = self.capped[at] = False
        self.running[at] = True

    def clear_memory(self, rows: np.ndarray) -> None:
        """Give these slots the policy's memory at the start of an episode."""
        put_rows(self.memory, rows, self.policy.initial_memory(len(rows)))

    def step(self, rows: Rows, observers: Sequence[Observer] = ()) -> None:
        """Step ``rows`` once. A slot whose episode has ended may be among them; nothing it does then counts.

        On a torch device this never waits for the host, and changes state only in place, so it can be captured.
        """
        env, policy, xp = self.env, self.policy, self.env.xp
        observation, length, running = take_rows(self.observation, rows), self.length[rows], self.running[rows]
        mask = env.action_masks(rows) if policy.needs_mask else None
        started = self.clock()
        noise = counter_rng.uniform(self.noise_key[rows], length, policy.noise_size, xp) if policy.noise_size else None
        heartbeat.enter(self._acting)
        decision = self._decide(rows, observation, take_rows(self.memory, rows), noise, mask)
        heartbeat.beat(None)
        decided = self.clock()
        self.policy_s += decided - started
        step = self._checked_step(rows, decision)
        self.env_s += self.clock() - decided
        ending = step.terminated | step.truncated
        if self.max_steps is not None:
            capped = (length + 1 >= self.max_steps) & ~ending
            step, ending = step._replace(truncated=step.truncated | capped), ending | capped
            self.capped[rows] |= (capped if step.capped is None else capped | step.capped) & running
        if observers:
            self._notify(observers, rows, observation, noise, mask, decision, step)
        self.returns[rows] += xp.where(running, step.reward, 0.0)
        self.length[rows] = length + running
        self.terminated[rows] |= step.terminated & running
        self.truncated[rows] |= step.truncated & running
        self.running[rows] = running & ~ending
        put_rows(self.observation, rows, step.observation)
        put_rows(self.memory, rows, decision.memory)

    def take_ended(self) -> np.ndarray:
        """The playing slots whose episodes have ended, which from now on are free."""
        ended = (self.playing & ~self.env.to_numpy(self.running)).nonzero()[0]
        self.playing[ended] = False
        return ended

    def episodes(self, rows: np.ndarray) -> Episodes:
        """The records of the episodes that ended in ``rows``."""
        at = self.env.to_array(rows)
        returns, length, terminated, truncated, capped = (
            self.env.to_numpy(column[at])
            for column in (self.returns, self.length, self.terminated, self.truncated, self.capped)
        )
        if not np.isfinite(returns).all():
            raise SlotError(rows[~np.isfinite(returns)][0], "an action or a reward was NaN, infinite or illegal")
        if (diverged := np.abs(returns) > LARGEST_VALUE).any():
            raise SlotError(rows[diverged][0], f"the return, {returns[diverged][0]:.3g}, is past {LARGEST_VALUE:g}")
        success, other, metrics, course = self.env.outcomes(rows)
        index, seeds, hashes = self.index[rows], self.env_seed[rows], self.first_obs_hash[rows]
        ends = terminated, truncated, capped
        return Episodes(
            index, seeds, returns, length, *ends, success, hashes, metrics, other.astype(float), course=course
        )

    def _decide(self, rows: Rows, *inputs: Tree) -> Decision:
        try:
            with torch.inference_mode():
                return self.policy.act(*inputs)
        except (Exception, SystemExit) as error:
            slots = np.arange(self.count)[rows]
            middle = len(slots) // 2
            for half in (slice(middle), slice(middle, None)) if middle else ():  # find the episode that it fails on
                self._decide(slots[half], *(part if part is None else take_rows(part, half) for part in inputs))
            reason = str(error) if isinstance(error, PolicyError) else f"the policy raised {describe_exception(error)}"
            raise SlotError(slots[0], reason) from error

    def _checked_step(self, rows: Rows, decision: Decision) -> Step:
        _, _, output, illegal = decision
        if output is not None and self.env.array_device is not None:
            # Looking would make the device wait for the host, so a bad action is left to spoil the episode's return.
            step, bad = self.env.step_slots(rows, decision.action), output.isnan().any(1)
            return step._replace(reward=step.reward.masked_fill(bad if illegal is None else bad | illegal, np.nan))
        if output is not None and math.isnan(output.sum()):  # argmax would hide it
            self._refuse(rows, output.isnan().cpu().numpy(), "the policy's output was NaN")
        if output is not None and illegal is not None and illegal.any():
            reason = f"the policy's action {output[illegal][0].tolist()} is not in the action space"
            self._refuse(rows, illegal.cpu().numpy(), f"{reason}, {self.env.action_space}")
        for action in leaves(decision.action):
            if action.dtype.kind == "f" and not np.isfinite(action).all():
                self._refuse(rows, ~np.isfinite(action), "the policy's action was NaN or infinite")
        step = self.env.step_slots(rows, decision.action)
        if not np.isfinite(step.reward).all():
            self._refuse(rows, ~np.isfinite(step.reward), "the environment's reward was NaN or infinite")
        return step

    def _refuse(self, rows: Rows, bad: np.ndarray, reason: str) -> None:
        for slot in np.arange(self.count)[rows][bad.reshape(len(bad), -1).any(axis=1)]:
            sound = all(np.isfinite(values[slot]).all() for values in leaves(self.observation))
            raise SlotError(slot, reason if sound else f"{reason}, after an observation that was not finite")

    def _notify(
        self,
        observers: Sequence[Observer],
        rows: Rows,
        observation: Tree,
        noise: Array,
        mask: Array,
        decision: Decision,
        step: Step,
    ) -> None:
        transition = Transition(
            np.arange(self.count)[rows],
            self.index[rows],
            self.env_seed[rows],
            self.length[rows],
            observation,
            decision.output,
            noise,
            mask,
            decision.action,
            step.reward,
            step.observation,
            step.terminated,
            step.truncated,
            self.env.infos(rows),
        )
        for observer in observers:
            observer.observe(transition)
