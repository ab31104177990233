from pathlib import Path

import numpy as np
import pytest

import evalkit
from evalkit.settings.suite import SuiteSettings, read_suite
from tests.metrics.tank import PUMP, TANK, costs, infos, pump

COSTS = f"""
name: tanks
version: "2.10"
rank_by: -cost
protocol: {{env: {TANK}, episodes: 6, metrics: {{cost: sum}}, low: 50, high: 10, kwargs: {{price: 2}}}}
tasks:
  - {{name: dry}}
  - {{name: wet, options: {{rain: 4}}, kwargs.price: 3, episodes: 4}}
"""
GOALS = f"""
rank_by: success
protocol: {{env: {TANK}, episodes: 8, low: 0, high: 1}}
tasks: [{{name: at_end}}, {{name: ever, success_rule: any}}]
"""


def run(cli, text, *settings):
    Path("mine.yaml").write_text(text)
    return cli("run", "suite=mine.yaml", f"policy={PUMP}", "workers=1", "out=out", *settings)


def agent_of(ran):
    (agent,) = ran.json["details"]["suite"]["agents"]
    return agent


def words(ran):
    return " ".join((ran.out + ran.err).split())


def test_each_task_has_its_own_settings_and_is_scored_by_the_suites_metric(cli):
    ran = run(cli, COSTS, "--json")
    means = np.mean(costs(pump, range(6), price=2)), np.mean(costs(pump, range(4), price=3, options={"rain": 4}))
    agent = agent_of(ran)
    assert [task["score"]["value"] for task in agent["tasks"]] == pytest.approx([(50 - mean) / 40 for mean in means])
    assert (agent["version"], agent["departures"], "protocol" in ran.err) == ("2.10", [], False)
    recorded = evalkit.load_result(Path("out", ran.json["rows"][0]["folder"])).config["suite"]
    assert (recorded["name"], recorded["version"]) == ("tanks", "2.10")


def test_the_view_shows_the_metric_that_is_scored(cli):
    shown = words(run(cli, COSTS))
    dry = evalkit.evaluate(PUMP, TANK, episodes=6, env__kwargs={"price": 2}, metrics={"cost": "sum"})
    mean, low, high = (dry.summary["metrics"]["cost"][key] for key in ("mean", "ci_low", "ci_high"))
    assert "Mean cost" in shown and "Mean return" not in shown and "tanks version 2.10" in shown
    assert f"dry {mean:.1f} [{low:.1f}, {high:.1f}]" in shown


def test_success_follows_each_tasks_rule_and_is_shown_as_rates(cli):
    flags = [[info["success"] for info in infos(pump, seed)] for seed in range(8)]
    at_end, ever = np.mean([each[-1] for each in flags]), np.mean([any(each) for each in flags])
    assert at_end < ever
    assert [task["score"]["value"] for task in agent_of(run(cli, GOALS, "--json"))["tasks"]] == [at_end, ever]
    shown = words(run(cli, GOALS))
    assert f"at_end {at_end:.1%} [" in shown and f"Mean {(at_end + ever) / 2:.1%} [" in shown
    assert "Success rate" in shown and "Score" not in shown
    assert cli("report", "out", "out=report.md").code == 0
    assert f"a mean success rate of {(at_end + ever) / 2:.1%}" in Path("report.md").read_text()


@pytest.mark.parametrize(
    ("setting", "departures"),
    [
        ("episodes=4", ["episodes"]),
        ("env.kwargs.price=2", ["env.kwargs.price"]),
        ("env.max_steps=3", ["env.max_steps"]),
        ("metrics.cost=max", ["metrics.cost"]),
        ("metrics.cost=sum", []),
        ("metrics.spill=any", []),
        ("seed=3", []),
        ("env.info_keys=[cost]", []),
    ],
)
def test_a_setting_that_goes_over_the_protocol_is_named(cli, setting, departures):
    ran = run(cli, COSTS, setting, "--json")
    assert agent_of(ran)["departures"] == departures
    assert ("does not follow the protocol of tanks version 2.10" in words(ran)) == bool(departures)


def test_a_suite_without_a_version_may_be_changed_freely(cli):
    ran = run(cli, GOALS, "episodes=2")
    assert (ran.code, "protocol" in ran.err) == (0, False)


def test_a_perturbation_is_added_to_the_tasks_own(cli):
    suite = "- {env: Pendulum-v1, low: -9, high: 0, max_steps: 2, perturb: {action_delay: 1, physics: {g: 2}}}"
    Path("mine.yaml").write_text(suite)
    ran = cli("run", "suite=mine.yaml", "policy=random", "episodes=2", "env.perturb.physics.m=3", "out=out", "--json")
    played = evalkit.load_result(Path("out", ran.json["rows"][0]["folder"])).env["perturb"]
    assert played == {"action_delay": 1, "physics": {"g": 2, "m": 3}}


@pytest.mark.parametrize(
    "task",
    [
        "{env: CartPole-v1, kwargs: {a: 1}}",
        "{env: CartPole-v1, kwargs.a: 1}",
        "{env: CartPole-v1, env.kwargs.a: 1}",
        "{env: {id: CartPole-v1, kwargs: {a: 1}}}",
    ],
)
def test_an_env_setting_may_be_flat_dotted_or_nested(tmp_path, task):
    (tmp_path / "mine.yaml").write_text(f"protocol: {{kwargs: {{a: 0, b: 2}}}}\ntasks: [{task}]")
    (read,) = read_suite(SuiteSettings(str(tmp_path / "mine.yaml"))).tasks
    assert (read.name, read.env, read.settings["kwargs"]) == ("CartPole-v1", "CartPole-v1", {"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("text", "setting", "said"),
    [
        (COSTS.replace('"2.10"', "2.10"), "seed=0", "Put it in quotes"),
        (COSTS.replace("-cost", "cost"), "seed=0", "above its low"),
        (COSTS.replace("-cost", "-kost"), "seed=0", "kost"),
        (COSTS.replace("episodes: 4", "episodes: 0"), "seed=0", "episodes must be"),
        (COSTS.replace("options", "option"), "seed=0", "Did you mean suite.tasks.options"),
        (GOALS.replace("rule: any", "rule: ever"), "seed=0", "task ever: env.success_rule must be last or any"),
        (GOALS, "suite.protocol.episodes=2", "suite.protocol would have no effect"),
    ],
    ids=range(7),
)
def test_a_bad_protocol_is_refused_with_the_cause(cli, text, setting, said):
    ran = run(cli, text, setting)
    assert (ran.code, said in words(ran)) == (2, True)
