import sys

import gymnasium
import numpy as np
import pytest
import torch

import evalkit
from evalkit._util.errors import InputError, code_of
from evalkit.envs.lookup import find_env
from tests.toys import mlp

pytestmark = [
    pytest.mark.slow,
    # Of the packages that the plain loops use.
    pytest.mark.filterwarnings("ignore:.*(precision lowered|DISPLAY|may be too high|The obs returned)"),
]

WALKER, DOOR = "dmc/walker-walk-v0", "metaworld/door-open-v3"


def test_an_mlp_plays_dm_controls_own_episodes(tmp_path):
    from dm_control import suite

    network = mlp(24, 16, 6)
    evalkit.save_policy(network, tmp_path / "walker.pt", WALKER, squash="tanh")
    result = evalkit.evaluate(tmp_path / "walker.pt", episodes=2, env__max_steps=20)
    for seed in range(2):
        env = suite.load("walker", "walk", task_kwargs={"random": seed})
        step, total = env.reset(), 0.0
        for _ in range(20):
            assert list(step.observation) == ["orientations", "height", "velocity"]  # which is not alphabetical
            state = torch.tensor(np.hstack(list(step.observation.values())), dtype=torch.float32)
            step = env.step(network(state).tanh().detach().numpy())
            total += step.reward
        assert result.episodes.returns[seed] == pytest.approx(total, rel=1e-4)
    assert {"dm-control", "mujoco"} <= result.versions.keys()


def test_making_a_dmc_task_logs_nothing_and_its_physics_can_be_changed(caplog):
    settings = {"episodes": 1, "env__max_steps": 20, "env__instances": "reused"}
    usual, light = (
        evalkit.evaluate("random", "dmc/cheetah-run-v0", env__perturb__physics=physics, **settings).episodes.returns[0]
        for physics in ({}, {"gravity": 0.1})
    )
    assert usual != light and not caplog.records


def damp(observation):
    return [float(np.clip(observation[2], -1, 1))]


def test_a_dmc_episode_is_truncated_after_1000_steps_with_the_plain_loops_return():
    from dm_control import suite

    result = evalkit.evaluate(damp, "dmc/cartpole-swingup-v0", env_seeds=[5])
    env = suite.load("cartpole", "swingup", task_kwargs={"random": 5})
    step, total = env.reset(), 0.0
    while not step.last():
        step = env.step(damp(np.hstack(list(step.observation.values()))))
        total += step.reward
    episodes = result.episodes
    assert episodes.returns[0] == pytest.approx(total, rel=1e-6)
    assert (episodes.length[0], episodes.truncated[0], episodes.capped[0]) == (1000, True, False)
    assert result.env["return_range"] == [0, 1000]


def test_a_seed_names_a_goal_at_any_parallelism_and_the_expert_plays_as_in_meta_worlds_own_loop():
    import metaworld
    from metaworld.policies import ENV_POLICY_MAP

    benchmark, expert, expected = metaworld.MT1("door-open-v3", seed=42), ENV_POLICY_MAP["door-open-v3"](), []
    env = benchmark.train_classes["door-open-v3"]()
    for goal in (3, 49, 0, 3):
        env.set_task(benchmark.train_tasks[goal])
        observation, steps, info = env.reset()[0], 0, {"success": False}
        while steps < 500 and not info["success"]:
            observation, *_, info = env.step(expert.get_action(observation))
            steps += 1
        expected.append((steps, info["success"]))
    settings = {"env_seeds": [3, 49, 50, 1_000_003], "policy__kwargs": {"task": "door-open-v3"}}
    results = [
        evalkit.evaluate("metaworld_expert", DOOR, **settings, **way)
        for way in ({"num_envs": 1, "env__instances": "reused"}, {"num_envs": 2, "workers": 2})
    ]
    for result in results:
        assert list(zip(result.episodes.length, result.episodes.success, strict=True)) == expected
        assert not {"ignores_seed", "in_order"} & set(map(code_of, result.warnings))
        assert "metaworld" in result.versions
    np.testing.assert_array_equal(*(result.episodes.returns for result in results))


def test_mt10_has_meta_worlds_goals_and_ids_and_its_experts_need_no_settings(cli):
    ran = cli("run", "suite=metaworld_mt10", "policy=metaworld_expert", "episodes=2", "workers=1", "--json")
    (agent,) = ran.json["details"]["suite"]["agents"]
    assert agent["aggregates"]["mean"]["value"] >= 0.8
    theirs = gymnasium.make_vec("Meta-World/MT10", seed=42, use_one_hot=True)
    for task, own in zip(agent["tasks"], theirs.envs, strict=True):
        ours = gymnasium.make(find_env(f"metaworld/{task['env']}"), benchmark="MT10", one_hot=True)
        ours.reset(seed=0)
        for action in np.random.default_rng(0).uniform(-1, 1, (30, 4)):  # the suite reuses instances
            ours.step(action)
        own.get_wrapper_attr("toggle_sample_tasks_on_reset")(False)
        own.unwrapped.set_task(own.get_wrapper_attr("tasks")[17])
        np.testing.assert_array_equal(ours.reset(seed=17)[0], own.reset()[0])
        for action in np.random.default_rng(1).uniform(-1, 1, (10, 4)):
            np.testing.assert_equal(ours.step(action)[:2], own.step(action)[:2])


@pytest.mark.parametrize(
    ("env", "settings", "said"),
    [
        ("dmc/walker-wlak-v0", {}, "Did you mean dmc/walker-walk-v0"),
        ("metaworld/door-open-v2", {}, "it has metaworld/door-open-v3"),
        (DOOR, {"env__kwargs": {"one_hot": True}}, "needs a benchmark of several tasks"),
        ("metaworld/hammer-v3", {"env__kwargs": {"benchmark": "MT10"}}, "one that has hammer-v3"),
        (DOOR, {"env__kwargs": {"goal_seed": None}}, "goal_seed must be a whole number"),
        (DOOR, {}, "no one-hot id"),
        (DOOR, {"policy__kwargs": {"task": "door-open"}}, "Did you mean door-open-v3"),
        ("Pendulum-v1", {}, "play only its tasks"),
    ],
)
def test_bad_input_is_refused_with_the_cause(env, settings, said):
    with pytest.raises(InputError) as refusal:
        evalkit.evaluate("metaworld_expert", env, episodes=1, **settings)
    assert said in f"{refusal.value.message} {refusal.value.hint}"


@pytest.mark.parametrize(
    ("suite", "extra", "package"), [("dmc", "dmc", "dm_control"), ("metaworld_mt10", "metaworld", "metaworld")]
)
def test_a_missing_package_names_its_extra(cli, monkeypatch, suite, extra, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"evalkit.envs.benchmarks.{extra}", raising=False)
    for name in [name for name in gymnasium.registry if name.startswith(f"{extra}/")]:
        monkeypatch.delitem(gymnasium.registry, name)
    ran = cli("run", f"suite={suite}", "policy=random")
    assert (ran.code, f"'{extra}' extra" in ran.err) == (2, True)
