"""EnvPool and ALE's vector environment, each against its own plain loop."""

import envpool
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

import evalkit
from tests.toys import mlp

FRAMES = {"max_num_frames_per_episode": 2400}


def plain_loop(env, act, **seeding):
    observation, total, length = env.reset(**seeding)[0], 0.0, 0
    while True:
        observation, reward, terminated, truncated, _ = env.step(np.array([act(observation[0])]))
        total, length = total + float(reward[0]), length + 1
        if terminated[0] or truncated[0]:
            return total, length


def scores(result):
    return list(zip(result.episodes.returns.tolist(), result.episodes.length.tolist(), strict=True))


def test_envpool_plays_the_episodes_of_pools_of_one():
    def steer(observation):
        return 2 if observation[3] < -0.4 else 1 if observation[4] < -0.05 else 3 if observation[4] > 0.05 else 0

    pools = (envpool.make_gymnasium("LunarLander-v3", num_envs=1, seed=[seed]) for seed in range(12))
    result = evalkit.evaluate(steer, "lunarlander", env__backend="envpool", episodes=12, num_envs=5)
    assert scores(result) == [plain_loop(pool, steer) for pool in pools]
    assert (result.env["backend"], result.env["seeding"], result.env["time_limit"]) == ("envpool", "episode", 1000)
    assert "envpool" in result.versions


def test_envpools_time_limit_is_lifted_as_gymnasiums_is():
    env = {"id": "MountainCar-v0", "backend": "envpool", "kwargs": {"max_episode_steps": -1}, "max_steps": 250}
    result = evalkit.evaluate("random", env, episodes=2)
    assert result.episodes.length.tolist() == [250, 250] and result.env["reward_threshold"] == -110


def test_envpool_gives_success_and_metrics():
    settings = {"env__backend": "envpool", "episodes": 4, "metrics": {"elapsed_step": "last"}}
    episodes = evalkit.evaluate("random", "FetchReach-v4", **settings).episodes
    assert set(episodes.success) <= {0, 1} and episodes.metrics["elapsed_step"].tolist() == [50] * 4


def test_results_of_different_backends_do_not_pair():
    results = [evalkit.evaluate(mlp(4, 2), "cartpole", env__backend=name, episodes=9) for name in ("auto", "envpool")]
    with pytest.raises(evalkit.InputError, match="env.backend differs"):
        evalkit.evaluate(mlp(4, 2), "cartpole", env__backend="envpool", baseline=results[0], gate={"max_drop": 1})
    assert results[0].timing["backend"] == "vectorised"


def by_the_newest_frame(stack):
    return int(stack[-1].sum()) % 6


@pytest.mark.parametrize("backend", ["ale", "envpool"])
def test_a_game_is_whole_and_unclipped_as_in_the_simulators_own_loop(backend):
    usual = {"repeat_action_probability": 0.25, "use_fire_reset": False, "episodic_life": False}
    expected = []
    for seed in range(2):
        if backend == "ale":
            env = AtariVectorEnv("space_invaders", 1, reward_clipping=False, noop_max=0, **usual, **FRAMES)
        else:
            env = envpool.make_gymnasium("SpaceInvaders-v5", seed=[seed], noop_max=1, max_episode_steps=600, **usual)
        expected.append(plain_loop(env, by_the_newest_frame, **({"seed": seed} if backend == "ale" else {})))
    env = {"id": "ALE/SpaceInvaders-v5", "kwargs": FRAMES, "backend": backend}
    assert scores(evalkit.evaluate(by_the_newest_frame, env, episodes=2)) == expected
    assert min(expected)[0] >= 20


def test_with_nothing_left_to_chance_ale_plays_as_the_wrappers_do_through_lost_lives():
    """The policy never serves, and it reads the whole stack, which is emptied with each life."""

    def play(backend):
        wrappers = [{"_target_": f"evalkit.envs.wrappers.{name}"} for name in ("Atari", "FrameStack")]
        wrappers[0]["noop_max"], recorder = 0, evalkit.MemoryRecorder()
        env = {"id": "BreakoutNoFrameskip-v4", "wrappers": wrappers, "backend": backend}
        episodes = evalkit.evaluate(never_serves, env, episodes=1, recorder=recorder).episodes
        return episodes, np.array([step["observation"] for step in recorder.records], int)

    def never_serves(stack):
        return 2 + int(stack.any(axis=(0, 1)).sum()) % 2

    (ours, seen), (theirs, expected) = play("ale"), play("gymnasium")
    assert ours.terminated.all() and np.array_equal(ours.columns()[2:6], theirs.columns()[2:6])
    assert (~seen[:, :, :, 2].any(axis=(1, 2))).sum() == 5
    assert np.array_equal(seen.any(axis=(1, 2)), expected.any(axis=(1, 2)))
    assert np.abs(seen - expected).mean() < 0.5  # one takes the maximum of grey frames, the other of coloured ones


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["env=cartpole", "env.backend=ale"], "plays Atari games"),
        (["env=CartPol-v1", "env.backend=envpool"], "Did you mean CartPole-v1"),
        (["env=cartpole", "env.backend=envpool", "env.kwargs.length=2"], "EnvPool's own: "),
        (["env=cartpole", "env.backend=envpool", "env.kwargs.seed=2"], "evalkit's to set"),
        (["env=cartpole", "env.backend=envpool", "env.options.low=0"], "cannot honour env.options"),
        (["env=cartpole", "env.backend=envpool", "record.video=1"], "cannot draw"),
        (["env=ConnectFour-v1", "env.backend=envpool"], "several players"),
        (["env=Pong-v5", "env.backend=envpool", "env.kwargs.reward_clip=true"], "cannot honour env.kwargs.reward_clip"),
        (["env=Pong-v4", "env.backend=ale"], "frameskip=(2, 5)"),
    ],
)
def test_what_they_cannot_do_is_refused_by_name(cli, arguments, message):
    ran = cli("run", "policy=random", "episodes=1", *arguments)
    assert ran.code == 2 and message in ran.err


def test_a_pool_of_the_users_own_is_played_in_order_and_never_with_clipped_rewards():
    def make(num_envs, task="CartPole-v1", **kwargs):
        return envpool.make_gymnasium(task, num_envs=num_envs, **kwargs)

    results = [evalkit.evaluate("random", make, episodes=12, num_envs=4) for _ in range(2)]
    assert results[0].episodes == results[1].episodes and len(set(results[0].episodes.first_obs_hash)) == 12
    with pytest.raises(evalkit.InputError, match="reward_clip=True"):
        evalkit.evaluate("random", make, num_envs=1, env__kwargs={"task": "Pong-v5", "reward_clip": True})


def test_ales_own_vector_environment_has_a_seed_for_each_row():
    def make(num_envs, **kwargs):
        return AtariVectorEnv("space_invaders", num_envs, max_num_frames_per_episode=1600, **kwargs)

    result = evalkit.evaluate("random", make, episodes=2, num_envs=2, env__instances="reused")
    lives = {"episodic_life": True, "reward_clipping": False}
    by_life = evalkit.evaluate("random", make, episodes=2, num_envs=2, env__kwargs=lives, env__instances="reused")
    assert any("lives left" in each for each in by_life.warnings)
    assert result.env["seeding"] == "episode" and any("clips rewards" in each for each in result.warnings)
