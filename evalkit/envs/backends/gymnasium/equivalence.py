"""Tells by random actions whether something makes a difference to an environment."""

import copy
import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from evalkit._util.files import plain
from evalkit.core.spaces import leaves
from evalkit.envs.backends.gymnasium.layers import Intercept
from evalkit.envs.backends.gymnasium.single_env import SlotEnv

TRIAL_STEPS = 1000
_FEW_STEPS = 16
# Actions that change on every step hardly get anywhere, so some episodes hold each for longer.
_HOLDS = (1, 8, 32)


def wander(env: SlotEnv, action_space: Space) -> Iterator[bytes]:
    """A digest of each observation, reward and ending that the same seeds and random actions always give."""
    for outcome in islice(_outcomes(env, action_space), TRIAL_STEPS):
        yield hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in leaves(outcome))).digest()


def changes_what_passes(env: SlotEnv, action_space: Space) -> bool:
    """Whether the environment beneath ``env.wrappers`` gets other actions or gives other observations than ``env``."""
    seen: list[list[Any]] = [[], []]

    def noting(step: Any, action: Any, log: list[Any]) -> Any:
        sent = plain(action)
        result = step(action)
        log.append((sent, plain(result[0])))
        return result

    for layer, log in zip((env.beneath_wrappers, env.env), seen, strict=True):
        env.changes.callback(Intercept(layer, "step", partial(noting, log=log)).remove)
    list(islice(_outcomes(env, action_space), _FEW_STEPS))
    return seen[0] != seen[1]


def _outcomes(env: SlotEnv, action_space: Space) -> Iterator[Any]:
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
