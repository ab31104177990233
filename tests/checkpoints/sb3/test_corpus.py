import json
import shutil

import gymnasium
import numpy as np
import pytest

import evalkit
from tests.checkpoints.sb3.models import build, decide

AGENTS = [
    "a2c/Acrobot-v1",
    "a2c/Pendulum-v1",
    "ars/MountainCar-v0",
    "ars/Pendulum-v1",
    "ddpg/Pendulum-v1",
    "dqn/MountainCar-v0",
    "ppo/Acrobot-v1",
    "ppo/BipedalWalker-v3",
    "ppo/CartPole-v1",
    "ppo/HalfCheetah-v3",
    "ppo/LunarLander-v2",
    "ppo/MountainCarContinuous-v0",
    "ppo/Pendulum-v1",
    "qrdqn/Acrobot-v1",
    "sac/Pendulum-v1",
    "tqc/MountainCarContinuous-v0",
    "trpo/Hopper-v3",
]


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("agent", AGENTS)
def test_a_zoo_agent_plays_as_it_does_in_sb3(agent, corpus):
    expected = json.loads((corpus / "zoo/expected.json").read_text())[agent]
    path, env, probe = corpus / "zoo" / expected["file"], gymnasium.make(expected["env_id"]), expected["probe"]
    actions = decide(build(path, env), np.array(probe["observations"], env.observation_space.dtype)).action
    np.testing.assert_allclose(actions, probe["actions"], atol=1e-5, rtol=0)
    returns = evalkit.evaluate(path, expected["env_id"], env_seeds=expected["seeds"]).episodes.returns
    if expected["chaotic"]:
        assert (
            abs(returns.mean() - np.mean(expected["returns"]))
            <= 3 * np.std(expected["returns"], ddof=1) / len(returns) ** 0.5
        )
    else:
        np.testing.assert_allclose(returns, expected["returns"], rtol=1e-3)


def test_the_zoos_swimmer_gets_its_time_feature(corpus):
    result = evalkit.evaluate(corpus / "zoo/ppo/Swimmer-v3_1/Swimmer-v3.zip", "Swimmer-v4", episodes=2)
    assert result.env["wrappers"] == [{"_target_": "evalkit.envs.wrappers.TimeFeature"}]
    assert result.episodes.returns.min() > 200


def test_a_zoo_zip_without_its_folder_is_refused(corpus, cli):
    shutil.copy(corpus / "zoo/ppo/Acrobot-v1_1/Acrobot-v1.zip", ".")
    refused = cli("run", "policy=Acrobot-v1.zip", "env=Acrobot-v1")
    assert refused.code == 2
    assert "vecnormalize.pkl" in refused.err
