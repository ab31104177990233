from pathlib import Path

import gymnasium
import numpy as np
import pytest
from scipy import stats

import evalkit
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from evalkit.settings.suite import SuiteSettings, Task, read_suite
from tests.toys import mlp

SUITE = "- {env: cartpole, low: 5, high: 15}\n- {env: Pendulum-v1, low: -400, high: -1e2}\n"
RUN = ("run", "suite=mine.yaml", "policy=agents/{env}/seed*.pt", "episodes=5", "env.max_steps=40", "out=out")


@pytest.fixture
def agents(cli):
    Path("mine.yaml").write_text(SUITE)
    for env, sizes, squash in (("cartpole", (4, 8, 2), None), ("Pendulum-v1", (3, 8, 1), "tanh")):
        Path("agents", env).mkdir(parents=True)
        for seed in range(4):
            evalkit.save_policy(mlp(*sizes, seed=seed), f"agents/{env}/seed{seed}.pt", env, squash=squash)


def agents_in(ran):
    return ran.json["details"]["suite"]["agents"]


def test_a_suite_sums_up_normalised_runs_across_tasks(cli, agents):
    ran = cli(*RUN, "--json")
    (agent,) = agents_in(ran)
    means = np.reshape([row["mean"] for row in ran.json["rows"]], (2, 4))
    alone = evalkit.evaluate("agents/Pendulum-v1/seed3.pt", episodes=5, env__max_steps=40)
    assert means[1, 3] == alone.summary["return"]["mean"]
    scores = (means - [[5], [-400]]) / [[10], [300]]
    assert [task["score"]["value"] for task in agent["tasks"]] == pytest.approx(scores.mean(axis=1))
    expected = {
        "iqm": stats.trim_mean(scores, 0.25, axis=None),
        "mean": scores.mean(),
        "optimality_gap": 1 - np.minimum(scores, 1).mean(),
    }
    assert {name: each["value"] for name, each in agent["aggregates"].items()} == pytest.approx(expected)
    for point in agent["profile"][:-1]:
        assert point["value"] == pytest.approx((scores > point["threshold"]).mean())
    assert (agent["covers"], "too narrow" in ran.err) == ("training runs", True)
    repeat = cli(*RUN)
    assert agents_in(cli(*RUN, "--json")) == [agent]
    assert all(word in repeat.out for word in ("cartpole", "Pendulum-v1", f"{expected['iqm']:.3f}", "reused 40"))


def test_each_policy_pattern_is_an_agent_of_its_own(cli, agents):
    ran = cli(*RUN, "policy=random", "--json")
    assert [(agent["name"], agent["covers"]) for agent in agents_in(ran)] == [
        ("agents", "training runs"),
        ("random", "episodes"),
    ]
    means = np.array([row["mean"] for row in ran.json["rows"]])
    (pair,) = ran.json["details"]["suite"]["improvements"]
    assert pair["value"] == pytest.approx((means[:8].reshape(2, 4) > means[8:, None]).mean())


def test_evaluation_seeds_are_not_taken_for_training_runs(cli, agents):
    ran = cli("run", "-m", "suite=mine.yaml", "policy=random", "seed=0,1", "episodes=3", "--json")
    assert [agent["covers"] for agent in agents_in(ran)] == ["episodes", "episodes"]


def test_failed_runs_are_named_and_a_task_without_any_gives_no_aggregates(cli, agents):
    for seed in range(4):
        Path(f"agents/cartpole/seed{seed}.pt").write_text("damaged")
        if seed == 0:
            ran = cli(*RUN, "out=first", "--json")
            assert (ran.code, "leave out 1 run" in ran.err) == (3, True)
            assert [task["runs"] for task in agents_in(ran)[0]["tasks"]] == [3, 4]
    ran = cli(*RUN)
    assert (ran.code, "no run on cartpole finished" in ran.err, "Interquartile" in ran.out) == (3, True, False)


def test_the_shipped_low_references_are_what_a_random_policy_gets():
    (agent,) = evalkit.sweep("random", suite="classic_control", episodes=100).details["suite"]["agents"]
    assert [task["score"]["value"] for task in agent["tasks"]] == pytest.approx([0] * 5, abs=0.05)


@pytest.mark.parametrize("name", ["classic_control", "mujoco"])
def test_a_shipped_suite_names_real_envs_and_its_source(name):
    suite = read_suite(from_keywords(RunSettings, {"suite": name}).suite)
    assert len(suite.tasks) >= 5 and all(task.env in gymnasium.registry for task in suite.tasks)
    assert "benchmark.md" in suite.source


def test_a_task_may_be_a_preset_of_the_users(cli):
    Path("conf/env").mkdir(parents=True)
    Path("conf/env/short.yaml").write_text("id: Acrobot-v1\nmax_steps: 7\n")
    Path("mine.yaml").write_text("- {env: short, low: -14, high: 0}")
    ran = cli("run", "--config-dir", "conf", "suite=mine.yaml", "policy=random", "episodes=2", "--json")
    assert agents_in(ran)[0]["tasks"][0]["score"]["value"] == 0.5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = "# Mine\r\nsource: Müller\r\ntasks:\r\n  - env: cartpole\r\n    low: '010'\r\n    high: 5E2\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    suite = read_suite(SuiteSettings(str(tmp_path / "mine.yaml")))
    assert (suite.name, suite.source, suite.tasks) == ("mine", "Müller", [Task("cartpole", "cartpole", 10, 500)])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "lists no tasks"),
        ("- cartpole", "not a list of tasks"),
        ("- {env: cartpole", "not valid YAML"),
        ("- {env: cartpole, low: 1}", "two finite reference returns"),
        ("- {env: cartpole, low: 1, high: 1}", "above its low"),
        ("- env: cartpole\n  low: 1,5\n  high: 9", "must be a number, but got '1,5'"),
        ("- {env: cartpole, low: 1, hihg: 2}", "Did you mean suite.tasks.high"),
        ("- {env: cartpole, low: 1, high: 2}\n" * 2, "listed once"),
        ("- &a {env: cartpole, low: 1, high: 2}\n- *a", "listed once"),
        ("&a [*a]", "aliases"),
        ("- {env: cartpol, low: 1, high: 2}", "unknown environment"),
        pytest.param("#" * 2**19, "limit", id="huge"),
    ],
)
def test_a_bad_suite_file_is_refused_with_the_cause(cli, text, said):
    Path("mine.yaml").write_text(text)
    ran = cli("run", "suite=mine.yaml", "policy=random")
    assert (ran.code, said in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("suite=clasic_control policy=random", "Did you mean classic_control"),
        ("suite=classic_control policy=random env=cartpole", "so does env=CartPole-v1"),
        ("suite=classic_control policy=agents/{env}/*.pt", "no checkpoint matches agents/Acrobot-v1/*.pt"),
    ],
)
def test_a_suite_that_cannot_run_is_refused(cli, settings, said):
    ran = cli("run", *settings.split())
    assert (ran.code, said in ran.err) == (2, True)
