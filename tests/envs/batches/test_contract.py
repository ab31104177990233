"""What holds on every backend."""

import json
from contextlib import closing

import numpy as np
import pytest

import evalkit
from evalkit.core.spaces import unbatch
from evalkit.envs.opening import open_env
from evalkit.results.journal import append_to_journal, read_journal
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from tests.envs.batches import simulators
from tests.envs.batches.simulators import by_hand, homing

HERE = "tests.envs.batches.simulators"
BY_EPISODE = ["Ball", "sync", "same_step", "disabled", "of_five", "in_processes"]
BY_BATCH = ["Arrays", "IsaacLike", "ManiSkillLike", "ManiSkillVectorLike", "torchrl", "torchrl_grid", "serial"]
FIXED_SIZE = {"torchrl_grid": 6}
SHORT_GAME = {"id": "ALE/SpaceInvaders-v5", "kwargs": {"max_num_frames_per_episode": 600}}
STOCK = {
    "vectorised": {"id": "CartPole-v1"},
    "envpool": {"id": "CartPole-v1", "backend": "envpool"},
    "envpool game": SHORT_GAME | {"backend": "envpool"},
    "ale": SHORT_GAME | {"backend": "ale"},
}
ALL = {name: {"id": f"{HERE}:{name}"} for name in BY_EPISODE + BY_BATCH} | STOCK


def size(name):
    return FIXED_SIZE.get(name, 4)


def arguments(name):
    return [f"env.{key}={json.dumps(value)}".replace('"', "") for key, value in ALL[name].items()]


def record(policy, name, **settings):
    recorder = evalkit.MemoryRecorder()
    result = evalkit.evaluate(policy, ALL[name], recorder=recorder, num_envs=size(name), **settings)
    steps = {}
    for step in recorder.records:
        steps.setdefault(step["episode"], []).append(step)
    return result, list(steps.values())


def final_position(next_observation):
    return (next_observation["policy"] if isinstance(next_observation, dict) else next_observation)[0]


@pytest.mark.parametrize("name", BY_EPISODE + BY_BATCH)
def test_each_episode_is_the_one_worked_out_by_hand(name):
    has_info = name != "serial"  # TorchRL's wrapper drops it
    metrics = {"end": {"fn": final_position, "reduce": "last"}} | ({"effort": "sum"} if has_info else {})
    result, steps = record(homing, name, episodes=14, metrics=metrics)
    starts = [each[0].get("observation", each[0].get("observation.policy"))[0] for each in steps]
    returns, lengths, successes, efforts, ends = zip(*map(by_hand, starts), strict=True)
    episodes = result.episodes
    assert len(set(episodes.first_obs_hash)) == 14 and len(set(lengths)) > 3 and len(set(successes)) == 2
    np.testing.assert_allclose(episodes.returns, returns, rtol=1e-6)
    assert episodes.length.tolist() == list(lengths) == list(map(len, steps))
    assert episodes.terminated.tolist() == list(successes)
    assert episodes.metrics["end"].tolist() == list(ends)
    if has_info:
        assert episodes.success.tolist() == list(successes) and episodes.metrics["effort"].tolist() == list(efforts)
    assert result.env["seeding"] == ("episode" if name in BY_EPISODE else "batch")
    assert result.env.get("num_envs") == (None if name in BY_EPISODE else size(name))
    assert not simulators.IsaacLike.is_open


@pytest.mark.parametrize("name", BY_EPISODE[1:])
def test_rows_with_seeds_of_their_own_play_the_single_environments_episodes(name):
    single = evalkit.evaluate("random", ALL["Ball"], episodes=11, seed=3).episodes
    for spread in ({}, {"num_envs": 1}, {"num_envs": 4, "workers": 2}):
        assert evalkit.evaluate("random", ALL[name], episodes=11, seed=3, **spread).episodes == single


@pytest.mark.parametrize("name", [*BY_BATCH, *STOCK])
def test_an_episode_is_the_same_in_any_plan_and_process(name):
    def play(**settings):
        return evalkit.evaluate("random", ALL[name], **{"num_envs": size(name)} | settings).episodes

    whole = play(episodes=7, seed=1)
    assert len(set(whole.returns)) > 1
    assert play(episodes=7, seed=1, workers=2, **({"num_envs": 3} if name in STOCK else {})) == whole
    some = play(env_seeds=whole.env_seed[[6, 1]].tolist())
    assert np.array_equal(some.columns()[1:], whole.select(np.array([6, 1])).columns()[1:])


@pytest.mark.parametrize("name", ["sync", "Arrays", "IsaacLike", "torchrl", "envpool", "ale"])
def test_a_broken_run_resumes_to_the_same_result(cli, tmp_path, name):
    command = "run", *arguments(name), "policy=random", "episodes=7", "num_envs=4", "workers=1", "out=o", "--json"
    whole = cli(*command).json
    journal = tmp_path / "o" / "resume" / "episodes.bin"
    kept = read_journal(journal).sorted().select(np.array([0, 2, 5]))
    journal.unlink()
    append_to_journal(journal, kept)
    resumed = cli(*command).json
    assert resumed["episodes"] == whole["episodes"] and resumed["timing"]["episodes_reused"] == 3


@pytest.mark.parametrize("name", ["sync", "Arrays", "IsaacLike", "torchrl", "envpool"])
def test_gates_pair_with_a_baseline_and_sweeps_rank(cli, name):
    good = "demo" if name in STOCK else f"{HERE}:homing_policy"
    command = "run", *arguments(name), "episodes=40", "num_envs=20", "--json"
    worse = cli(*command, "policy=random", f"baseline={good}", "gate.max_drop=0")
    assert worse.code == 1 and worse.json["details"]["baseline"]["paired"]
    assert [row["rank"] for row in cli(*command, "-m", f"policy=random,{good}").json["rows"]] == [2, 1]


@pytest.mark.parametrize("name", [name for name in ALL if name not in ("Ball", "vectorised")])
@pytest.mark.parametrize(
    ("setting", "named"),
    [("env.frame_skip=2", "env.frame_skip"), ("evaluator=fitness", "evaluator=fitness")],
)
def test_what_a_batch_cannot_do_is_refused_by_name(cli, name, setting, named):
    ran = cli("run", *arguments(name), "policy=random", "workers=1", setting)
    assert ran.code == 2 and named in ran.err
    assert not simulators.IsaacLike.is_open


@pytest.mark.parametrize("name", ALL)
def test_observations_lie_in_their_space(name):
    backend = open_env(from_keywords(RunSettings, {"env": ALL[name]}).env, num_envs=FIXED_SIZE.get(name, 2))
    with closing(backend.batch(1)) as batch:
        [row] = unbatch(batch.reset_slots(np.array([0]), np.array([5])))
    assert row in backend.observation_space
