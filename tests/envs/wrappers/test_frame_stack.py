import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from evalkit._util.errors import InputError
from evalkit.core.spaces import map_tree
from evalkit.envs.wrappers.frame_stack import FrameStack
from tests.checkpoints.sb3.models import IMAGE, VECTOR, Noise


@pytest.mark.parametrize(
    "space, order",
    [
        (VECTOR, None),
        (IMAGE, None),
        (spaces.Box(0, 255, (2, 8, 9), np.uint8), None),
        (spaces.Box(0, 1, (2, 8, 9)), None),
        (spaces.Box(0, 1, (2, 3)), "first"),
        (spaces.Dict(view=IMAGE, state=VECTOR), None),
    ],
)
def test_frames_are_stacked_as_vecframestack_stacks_them(space, order):
    ours, theirs = FrameStack(Noise(space), 3, order), VecFrameStack(DummyVecEnv([lambda: Noise(space)]), 3, order)
    assert ours.observation_space == theirs.observation_space
    for seed in (1, 2):
        our_views = [ours.reset(seed=seed)[0], *(ours.step(0)[0] for _ in range(5))]
        theirs.seed(seed)
        for step, view in enumerate(our_views):
            expected = theirs.step([0])[0] if step else theirs.reset()
            assert data_equivalence(view, map_tree(lambda batch: batch[0], expected), exact=True)


def test_an_environment_may_reuse_its_observation_array():
    shared = np.zeros(3, np.float32)
    env = FrameStack(gymnasium.wrappers.TransformObservation(Noise(), lambda _: np.add(shared, 1, out=shared), None), 2)
    env.reset()
    assert env.step(0)[0].tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("space, frames", [(spaces.Discrete(3), 2), (VECTOR, 0), (VECTOR, 10**9), (VECTOR, "four")])
def test_what_cannot_be_stacked_is_refused(space, frames):
    with pytest.raises(InputError, match="FrameStack"):
        FrameStack(Noise(space), frames)
