"""Large pools of returns that the simulations draw their samples from. A pool's own statistics are the truth."""

import numpy as np
from scipy import stats

import evalkit
from tests.conftest import CORPUS

SIZE = 100_000


def normal():
    return stats.norm.ppf((np.arange(SIZE) + 0.5) / SIZE)


def rare_failures(one_in=50):
    """A policy that scores about 500, but now and then 0."""
    return np.where(np.arange(SIZE) % one_in == one_in // 2, 0, 500 + 10 * normal())


def zoo(env_id):
    """The returns of the RL Zoo's PPO agent, from the checkpoint corpus."""
    checkpoint = CORPUS / f"zoo/ppo/{env_id}_1/{env_id}.zip"
    return evalkit.evaluate(checkpoint, env_id, episodes=SIZE).episodes.returns
