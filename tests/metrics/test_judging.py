"""Ranking, comparing and gating by a metric, and across scenarios."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

import evalkit
from tests.metrics.tank import ALWAYS, PUMP, RUN, TANK, always, costs, infos, pump
from tests.records import saved_result
from tests.reports.saved import SAMPLE

SEASONS = "dry: {options: {rain: 0.5}}\nstorm: {options: {rain: 6}}\ndear: {kwargs: {price: 3}}\n"
BY_HAND = {"dry": {"options": {"rain": 0.5}}, "storm": {"options": {"rain": 6}}, "dear": {"price": 3}}


def words(text):
    return " ".join(text.split())


def test_a_gate_must_hold_in_every_scenario_and_its_replay_shows_the_breach(cli):
    Path("seasons.yaml").write_text(SEASONS)
    gates = ("gate.max_rise.cost=2%", "gate.never=spill", "metrics.spill=sum")
    ran = cli(*RUN, f"policy={PUMP}", f"baseline={ALWAYS}", "scenarios=seasons.yaml", *gates, "episodes=20", "out=out")
    rows = {row["settings"]["scenario"]: row for row in evalkit.load_sweep("out").rows}
    assert (ran.code, [row["gate"]["verdict"] for row in rows.values()]) == (1, ["pass", "fail", "pass"])
    for name, arguments in BY_HAND.items():
        ours, theirs = (np.mean(costs(act, range(20), **arguments)) for act in (pump, always))
        change = rows[name]["gate"]["checks"][0]
        assert (rows[name]["metrics"]["cost"]["mean"], change["value"], change["bar"]) == pytest.approx(
            (ours, ours - theirs, 0.02 * theirs)
        )
    assert f"worst scenario for {PUMP} is storm" in words(ran.out) and "Best" not in ran.out
    assert Path("out/junit.xml").read_text().count("<failure") == 1
    first = next(seed for seed in range(20) if any(step["spill"] for step in infos(pump, seed, {"rain": 6})))
    assert rows["storm"]["gate"]["replay"] in ran.out
    [episode] = cli(*shlex.split(rows["storm"]["gate"]["replay"])[1:], "--json").json["episodes"]
    assert (episode["env_seed"], episode["metrics"]["spill"] > 0) == (first, True)


def test_a_saved_sweep_is_the_baseline_of_each_scenario(cli):
    common = (*RUN, "scenarios={dry:{options:{rain:0.5}},dear:{kwargs:{price:3}}}", "episodes=10")
    assert cli(*common, f"policy={PUMP}", "out=old").code == 0
    ran = cli(*common, f"policy={ALWAYS}", "baseline=old", "gate.max_rise.cost=0", "--json")
    rises = [
        np.subtract(*(costs(act, range(10), **BY_HAND[name]) for act in (always, pump))) for name in ("dry", "dear")
    ]
    assert (ran.code, [row["gate"]["checks"][0]["value"] for row in ran.json["rows"]]) == (
        1,
        pytest.approx(np.mean(rises, axis=1)),
    )


@pytest.mark.parametrize(("rank_by", "ranks"), [("return", [2, 1]), ("-cost", [1, 2]), ("success", [2, 1])])
def test_jobs_are_ranked_by_the_metric_and_only_within_their_env_settings(cli, rank_by, ranks):
    swept = ("-m", "env.kwargs.price=1,50", f"policy={PUMP}", f"policy={ALWAYS}")
    rows = cli(*RUN, *swept, f"rank_by={rank_by}", "episodes=20", "--json").json["rows"]
    for price in (1, 50):
        assert [row["rank"] for row in rows if row["settings"]["env.kwargs.price"] == price] == ranks


def test_scenarios_that_change_nothing_are_noticed():
    scenarios = {"usual": {}, "typo": {"options": {"rian": 3}}}
    sweep = evalkit.sweep(PUMP, TANK, scenarios=scenarios, episodes=3, out=None)
    assert "usual, typo gave the very same episodes" in sweep.warnings[0]


def test_compare_pairs_every_metric_and_gates_on_any(cli):
    saved_result(Path("old"), np.arange(30), success=np.zeros(30), metrics={"cost": np.arange(30)})
    saved_result(Path("new"), np.arange(30), success=np.arange(30) > 2, metrics={"cost": np.arange(30) * 1.1})
    assert "new is better than old: the difference in success rate is 0.9" in words(cli("compare", "old", "new").out)
    [comparison] = cli("compare", "old", "new", "rank_by=-cost", "--json").json["comparisons"]
    assert (comparison["verdict"], comparison["difference"]) == ("worse", pytest.approx(1.45))
    gates = ["gate.max_rise.cost=2%", "gate.max_rise.cost=20%", "gate.never=cost", "gate.min.success=0.5"]
    assert [cli("compare", "old", "new", gate).code for gate in gates] == [1, 0, 1, 0]


def test_a_result_of_the_first_release_compares_with_one_that_has_metrics(cli):
    old = evalkit.load_result(SAMPLE)
    own = {"metrics": {"pushes": {"fn": lambda action: action}}, "env_seeds": old.episodes.env_seed.tolist()}
    evalkit.evaluate("random", old.env["id"], env__kwargs={"max_episode_steps": 10}, out="new", **own)
    [comparison] = cli("compare", SAMPLE, "new", "--json").json["comparisons"]
    assert (comparison["paired"], list(comparison["metrics"])) == (True, ["return", "length"])
    ran = cli("compare", SAMPLE, "new", "gate.max_rise.pushes=1")
    assert (ran.code, "did not measure" in words(ran.err)) == (2, True)


def test_episodes_auto_decides_on_a_metric_and_is_guaranteed_with_its_ceiling(cli):
    command = (*RUN, f"policy={PUMP}", "episodes=auto", "gate.min_episodes=20", "--json")
    assert cli(*command, "gate.max.cost=1").code == 1
    assert "gate.ceiling.cost" in cli(*command, "gate.max.cost=40").json["gate"]["sentence"]
    [check] = cli(*command, "gate.max.cost=40", "gate.ceiling.cost=66").json["gate"]["checks"]
    assert (check["verdict"], check["guaranteed"]) == ("pass", True)


def pumping_above(level):
    network = torch.nn.Sequential(torch.nn.Linear(1, 2))
    network.load_state_dict({"0.weight": torch.tensor([[0.0], [1.0]]), "0.bias": torch.tensor([0.0, -level])})
    return network


def test_curves_thresholds_and_training_loops_take_best_from_rank_by(tmp_path):
    levels, own = {1: 0.5, 2: 4.0, 3: 2.0}, {"metrics": {"cost": "sum"}, "rank_by": "-cost"}
    means = [np.mean(costs(lambda seen, level=level: int(seen[0] > level), range(20))) for level in levels.values()]
    with evalkit.RewardEvaluator(TANK, num_episodes=20, **own) as evaluator:
        for step, level in levels.items():
            evalkit.save_policy(pumping_above(level), tmp_path / f"ck/step_{step}.pt", TANK)
            evaluator.evaluate(pumping_above(level), step)
    assert (evaluator.best_iteration, evaluator.best_score) == (2, pytest.approx(means[1]))
    [run] = evalkit.sweep(tmp_path / "ck", TANK, evaluator="curve", episodes=20, **own).details["runs"]
    assert (run["best"]["step"], [p["metrics"]["cost"]["mean"] for p in run["points"]]) == (2, pytest.approx(means))
    threshold = {"name": "threshold", "reward_threshold": np.mean(means[:2])}
    assert evalkit.sweep(tmp_path / "ck", TANK, evaluator=threshold, episodes=20, **own).details["runs"][0]["step"] == 2
