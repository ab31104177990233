"""Tells whether two environments behave alike."""

import copy
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from gymnasium.spaces import Space
from gymnasium.utils.env_checker import data_equivalence

from evalkit.envs.backends.gymnasium.single_env import SlotEnv

TRIAL_STEPS = 1000
# Actions that change on every step hardly get anywhere, so some episodes hold each for longer.
_HOLDS = (1, 8, 32)


def behave_alike(one: SlotEnv, other: SlotEnv, action_space: Space) -> bool:
    """Whether the same seeds and random actions give the same observations, rewards and endings."""
    steps = zip(_wander(one, action_space), _wander(other, action_space), strict=True)
    return all(data_equivalence(ours, theirs, exact=True) for ours, theirs in islice(steps, TRIAL_STEPS))


def _wander(env: SlotEnv, action_space: Space) -> Iterator[Any]:
    actions = copy.deepcopy(action_space)
    actions.seed(0)
    for seed in count():
        try:
            yield env.reset(seed)
            for step in range(TRIAL_STEPS // len(_HOLDS)):
                if step % _HOLDS[seed % len(_HOLDS)] == 0:
                    action = actions.sample()
                outcome = env.step(copy.deepcopy(action))
                yield outcome
                if any(outcome[2:]):
                    break
        except Exception as error:  # a random action may be illegal
            yield type(error).__name__
