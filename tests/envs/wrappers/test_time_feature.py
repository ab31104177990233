import gymnasium
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from sb3_contrib.common.wrappers import TimeFeatureWrapper

from evalkit._util.errors import InputError
from evalkit.envs.wrappers.time_feature import TimeFeature
from tests.checkpoints.sb3.models import IMAGE, VECTOR, Noise


def goal_env():
    space = spaces.Dict(observation=VECTOR, goal=VECTOR)
    return gymnasium.wrappers.TransformObservation(Noise(), lambda seen: {"observation": seen, "goal": -seen}, space)


@pytest.mark.parametrize(
    "make, arguments",
    [
        (lambda: gymnasium.make("CartPole-v1", max_episode_steps=7), {}),
        (Noise, {"max_steps": 9}),
        (Noise, {"test_mode": True}),
        (goal_env, {}),
    ],
)
def test_the_time_feature_is_sb3_contribs(make, arguments):
    ours, theirs = TimeFeature(make(), **arguments), TimeFeatureWrapper(gymnasium.Wrapper(make()), **arguments)
    assert ours.observation_space == theirs.observation_space
    for seed in (1, 2):
        our_steps, their_steps = ([env.reset(seed=seed), *(env.step(0) for _ in range(5))] for env in (ours, theirs))
        for our_step, their_step in zip(our_steps, their_steps, strict=True):
            assert data_equivalence(our_step[0], their_step[0], exact=True)
            assert our_step[1:] == their_step[1:]


def test_an_image_is_refused():
    with pytest.raises(InputError, match="vector observation"):
        TimeFeature(Noise(IMAGE))
