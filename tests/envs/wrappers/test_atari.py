import ale_py
import gymnasium
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

import evalkit
from evalkit._util.errors import InputError
from evalkit.envs.wrappers.atari import Atari
from evalkit.envs.wrappers.frame_stack import FrameStack
from tests.checkpoints.sb3.models import Noise, build, decide, make_model, saved

pytestmark = pytest.mark.slow

gymnasium.register_envs(ale_py)

BREAKOUT = "BreakoutNoFrameskip-v4"


@pytest.mark.parametrize(
    "game, restarts, arguments",
    [
        (BREAKOUT, True, {}),
        (BREAKOUT, False, {"action_repeat_probability": 0.25, "noop_max": 0, "screen_size": 64}),
        ("ALE/Breakout-v5", True, {"frame_skip": 1}),
        ("FreewayNoFrameskip-v4", True, {"frame_skip": 3}),
    ],
)
def test_frames_and_rewards_are_sb3s(game, restarts, arguments):
    ours = FrameStack(Atari(gymnasium.make(game), restart_on_life_loss=restarts, **arguments))
    wrapped = AtariWrapper(gymnasium.make(game), terminal_on_life_loss=restarts, clip_reward=False, **arguments)
    theirs = VecFrameStack(DummyVecEnv([lambda: wrapped]), 4)
    theirs.seed(3)
    np.testing.assert_array_equal(ours.reset(seed=3)[0], theirs.reset()[0])
    has_lives = "Breakout" in game
    for action in np.random.default_rng(0).integers(ours.action_space.n, size=1000 if has_lives else 30):
        view, reward, terminated, _, _ = ours.step(action)
        (their_view,), (their_reward,), _, (info,) = theirs.step([action])
        assert reward == their_reward
        assert terminated == (has_lives and info["lives"] == 0)
        if terminated:
            break
        np.testing.assert_array_equal(view, their_view)
    assert terminated == has_lives


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """A CNN on SB3's usual Space Invaders, which has three lives and pays 5 to 30 points a kill."""
    model = make_model(PPO, "CnnPolicy", VecFrameStack(make_atari_env("SpaceInvadersNoFrameskip-v4"), 4))
    return model, saved(model, tmp_path_factory.mktemp("atari"))


def test_a_cnn_plays_sb3s_whole_game_action_for_action_and_scores_it_unclipped(agent):
    model, path = agent
    theirs = model.get_env()
    policy = build(path, Noise(gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8), model.action_space))
    theirs.seed(0)
    view, info, actions, clipped, lives = theirs.reset(), {}, [], 0.0, 0
    while "episode" not in info:
        actions.append(model.predict(view, deterministic=True)[0][0])
        assert decide(policy, view.transpose(0, 2, 3, 1)).action[0] == actions[-1]
        view, (reward,), (done,), (info,) = theirs.step(actions[-1:])
        clipped, lives = clipped + reward, lives + done
    assert len(set(actions)) > 1 and lives == 3 and info["episode"]["r"] > clipped
    episodes = evalkit.evaluate(path, "atari", env__id="SpaceInvadersNoFrameskip-v4", episodes=1).episodes
    assert (episodes.returns[0], episodes.length[0]) == (info["episode"]["r"], len(actions))


def test_a_cnn_on_the_bare_game_is_told_the_wrappers(agent):
    with pytest.raises(InputError) as refusal:
        evalkit.evaluate(agent[1], "SpaceInvadersNoFrameskip-v4")
    wrappers = "[{_target_:evalkit.envs.wrappers.Atari},{_target_:evalkit.envs.wrappers.FrameStack,frames:4}]"
    assert refusal.value.retry_with == (f"env.wrappers={wrappers}",)


def test_a_used_environment_plays_a_seed_as_a_fresh_one_does():
    env = FrameStack(Atari(gymnasium.make("ALE/Breakout-v5", frameskip=1), action_repeat_probability=0.3))
    first, _, again = ([env.reset(seed=seed)[0], *(env.step(i % 4)[0] for i in range(60))] for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)


def test_a_comparison_names_the_stickiness_that_sets_two_results_apart(cli):
    for out, *more in (["sticky"], ["plain", "env.kwargs.repeat_action_probability=0"]):
        ran = cli("run", "env=atari_sticky", "policy=random", "episodes=2", "env.max_steps=5", f"out={out}", *more)
        assert ran.code == 0
    compared = cli("compare", "sticky", "plain")
    assert "repeat_action_probability" in compared.out + compared.err


def test_another_kind_of_environment_is_refused():
    with pytest.raises(InputError, match="ale-py game"):
        Atari(gymnasium.make("CartPole-v1"))
