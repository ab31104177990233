"""A second policy that watches the episodes which another one plays."""

from evalkit.core import counter_rng
from evalkit.core.spaces import put_rows, take_rows
from evalkit.policies.policy import Decision, Policy
from evalkit.rollout.observers import Transition


class Follower:
    """It keeps a memory of its own for each slot, and draws the noise that it would draw if it were playing."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._slots, self._memory = 0, policy.initial_memory(0)

    def act(self, step: Transition) -> Decision:
        """What it would have done. Call this on every step."""
        policy, starting = self.policy, step.slot[step.step == 0]
        if step.slot[-1] >= self._slots:
            grown = policy.initial_memory(slots := int(step.slot[-1]) + 1)
            put_rows(grown, slice(self._slots), self._memory)
            self._slots, self._memory = slots, grown
        if len(starting):
            put_rows(self._memory, starting, policy.initial_memory(len(starting)))
        size = policy.noise_size
        noise = counter_rng.uniform(counter_rng.stream_keys("action", step.env_seed), step.step, size) if size else None
        mask = step.mask if policy.needs_mask else None
        decision = policy.act(step.observation, take_rows(self._memory, step.slot), noise, mask)
        put_rows(self._memory, step.slot, decision.memory)
        return decision
