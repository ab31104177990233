import gymnasium
import pytest
from minigrid.wrappers import FlatObsWrapper, ImgObsWrapper

import evalkit
from tests.checkpoints.sb3.models import make_model, saved

LEVEL = "MiniGrid-Empty-Random-5x5-v0"


@pytest.mark.parametrize("preset, wrapper", [("minigrid", FlatObsWrapper), ("minigrid_image", ImgObsWrapper)])
def test_an_sb3_agent_plays_minigrid_as_it_does_there(preset, wrapper, tmp_path):
    env = wrapper(gymnasium.make(LEVEL, max_steps=12))
    model = make_model(env=env)
    model.policy.action_net.bias.data[2] += 50  # walking ahead reaches the goal from some starts
    expected = []
    for seed in range(24):
        view, ended = env.reset(seed=seed)[0], []
        while not any(ended):
            view, reward, *ended, _ = env.step(model.predict(view, deterministic=True)[0])
        expected.append(reward)
    path = saved(model, tmp_path)
    episodes = evalkit.evaluate(path, preset, env__id=LEVEL, env__kwargs={"max_steps": 12}, episodes=24).episodes
    assert min(expected) == 0 < max(expected)
    assert episodes.returns.tolist() == expected
    assert episodes.success.tolist() == [reward > 0 for reward in expected]
