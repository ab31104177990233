import hashlib
import json

import ale_py
import gymnasium
import pytest
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv, NoopResetEnv

import evalkit
from evalkit._util.errors import code_of
from evalkit.envs.lookup import find_env
from evalkit.jobs.evaluator import Job
from evalkit.jobs.tasks import expand_suites, shipped_env
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from evalkit.settings.suite import read_suite

pytestmark = pytest.mark.slow

gymnasium.register_envs(ale_py)

# A change to a suite's tasks, protocol or reference scores needs a new version, and a new line here.
FINGERPRINTS = {
    ("atari57", "1"): "aeb00374e0fc",
    ("atari100k", "1"): "0c2b22ff0136",
    ("dmc", "1"): "6fa82b7c63a8",
    ("metaworld_mt10", "1"): "96bdd03bdb83",
}


def shipped(name):
    return read_suite(from_keywords(RunSettings, {"suite": name}).suite)


def jobs_of(name, **settings):
    return list(expand_suites([Job(from_keywords(RunSettings, {"suite": name, "policy": "random", **settings}))]))


@pytest.mark.parametrize("name", sorted({name for name, _ in FINGERPRINTS}))
def test_a_version_stands_for_one_protocol(name):
    suite, facts = shipped(name), []
    for task in suite.tasks:
        env = shipped_env(task.env)
        facts.append([vars(task), env.kwargs, env.wrappers, find_env(task.settings.get("id") or env.id).name])
    digest = hashlib.sha256(json.dumps([suite.rank_by, facts], sort_keys=True).encode()).hexdigest()
    assert digest[:12] == FINGERPRINTS[name, suite.version]
    assert [job.entry.departures for job in jobs_of(name)] == [[]] * len(suite.tasks)


def test_a_shipped_suite_that_is_edited_does_not_pass_for_the_benchmark():
    assert jobs_of("dmc", suite__protocol__episodes=3)[0].entry.departures == ["the suite's tasks"]


def test_atari100k_is_a_part_of_atari57_and_each_name_is_its_games():
    every = {task.name: task for task in shipped("atari57").tasks}
    assert (len(every), len(shipped("atari100k").tasks)) == (57, 26)
    assert all(vars(task) == vars(every[task.name]) | {"episodes": 100} for task in shipped("atari100k").tasks)
    for name, task in every.items():
        assert gymnasium.spec(task.settings["id"]).kwargs["game"].replace("_", "") == name.lower()


def test_the_task_lists_are_their_packages_own():
    from dm_control.suite import BENCHMARKING
    from metaworld.env_dict import MT10_V3

    assert [task.name for task in shipped("dmc").tasks] == ["-".join(pair) for pair in BENCHMARKING]
    assert [task.name for task in shipped("metaworld_mt10").tasks] == list(MT10_V3)


def script(step):
    """Of Breakout's four actions. It serves only now and then, so a wrapper that served for it would show."""
    return 1 if step % 50 == 49 else (0, 2, 3)[step // 7 % 3]


class Script:
    step = -1

    def __call__(self, observation):
        self.step += 1
        return script(self.step)


def test_an_atari_task_is_a_whole_game_with_idle_frames_and_no_help_with_fire():
    (job,) = (job for job in jobs_of("atari100k") if job.labels.env == "Breakout")
    ours = evalkit.evaluate(Script(), vars(job.settings.env), episodes=2).episodes
    env = MaxAndSkipEnv(NoopResetEnv(gymnasium.make("BreakoutNoFrameskip-v4"), 30), 4)
    for seed in range(2):
        env.reset(seed=seed)
        rewards, over = [], False
        while not over:
            _, reward, over, _, info = env.step(script(len(rewards)))
            rewards.append(reward)
        assert (ours.returns[seed], ours.length[seed], info["lives"]) == (sum(rewards), len(rewards), 0)


def test_points_of_the_idle_frames_count_and_are_not_taken_for_a_changed_reward():
    settings = {"env__id": "SkiingNoFrameskip-v4", "episodes": 1, "env__max_steps": 3}
    result = evalkit.evaluate(lambda observation: 0, "atari_noops", **settings)
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("SkiingNoFrameskip-v4"))
    idling = NoopResetEnv(env, 30)
    idling.reset(seed=0)
    stepped = sum(idling.step(0)[1] for _ in range(12))
    assert result.episodes.returns[0] == env.episode_returns < stepped
    assert "raw_rewards" not in map(code_of, result.warnings)
