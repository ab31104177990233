"""Metrics against a plain loop, through wrappers, workers, files and a resumed run."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import evalkit
from tests.metrics import tank
from tests.metrics.tank import PUMP, RUN, TANK, costs, infos, pump
from tests.toys import Counting, codes

EVERY_FORM = (
    "metrics={spill:any,peak:{key:kpi.level,reduce:max},pumped:{key:kpi.flows.1,reduce:mean}}",
    "metrics.fall.fn=tests.metrics.tank:fall",
)


def by_hand(seed):
    steps = infos(pump, seed)
    return {
        "cost": sum(step["cost"] for step in steps),
        "spill": any(step["spill"] for step in steps),
        "peak": max(step["kpi"]["level"] for step in steps),
        "pumped": sum(step["kpi"]["flows"][1] for step in steps) / len(steps),
        "fall": pytest.approx(sum(step["fall"] for step in steps), rel=1e-12),
    }


def test_metrics_equal_a_plain_loops_and_are_stored_and_resumed(cli):
    command = (*RUN, f"policy={PUMP}", *EVERY_FORM, "out=out")
    assert cli(*command, "episodes=3", "num_envs=1").code == 0
    data = cli(*command, "episodes=12", "workers=2", "--json").json
    expected = list(map(by_hand, range(12)))
    assert ([row["metrics"] for row in data["episodes"]], data["timing"]["episodes_reused"]) == (expected, 3)
    summary, values = data["summary"]["metrics"]["cost"], costs(pump, range(12))
    assert (summary["mean"], summary["min"], summary["max"]) == (np.mean(values), min(values), max(values))
    assert summary["ci_low"] < summary["mean"] < summary["ci_high"]
    assert evalkit.load_result("out").episodes.metrics["cost"].tolist() == values
    assert [float(row["cost"]) for row in csv.DictReader(Path("out/episodes.csv").read_text().splitlines())] == values


def test_episodes_with_other_metrics_are_not_mixed(cli):
    assert cli(*RUN, "policy=random", "episodes=3", "out=out").code == 0
    assert cli(*RUN, "metrics.cost={key:cost,reduce:sum}", "policy=random", "episodes=4", "out=out").code == 0
    ran = cli(*RUN, "metrics.cost=max", "policy=random", "episodes=5", "out=out")
    assert (ran.code, "metrics.cost" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("settings", "repeats", "scale"),
    [
        ({"env__frame_skip": 3}, 3, 1),
        ({"env__wrappers": [{"_target_": "tests.metrics.tank.EveryOtherStep"}]}, 2, 1),
        ({"env__wrappers": [{"_target_": "tests.metrics.tank.InCents"}], "env__frame_skip": 2}, 2, 100),
    ],
)
def test_skipped_frames_count_and_so_does_what_a_wrapper_changes(settings, repeats, scale):
    result = evalkit.evaluate(pump, TANK, episodes=6, metrics={"cost": "sum"}, **settings)
    assert result.episodes.metrics["cost"].tolist() == [scale * cost for cost in costs(pump, range(6), repeats=repeats)]
    assert "skipped_frames" not in codes(result)


def wrapped(*names):
    return {"env__wrappers": [{"_target_": f"tests.metrics.tank.{name}"} for name in names]}


def test_what_a_wrapper_changes_beneath_a_skip_counts_on_every_frame():
    result = evalkit.evaluate(pump, TANK, episodes=6, metrics={"cost": "sum"}, **wrapped("InCents", "EveryOtherStep"))
    assert result.episodes.metrics["cost"].tolist() == [100 * cost for cost in costs(pump, range(6), repeats=2)]


def test_what_a_wrapper_changes_above_a_skip_draws_a_warning():
    result = evalkit.evaluate(pump, TANK, episodes=6, metrics={"cost": "sum"}, **wrapped("EveryOtherStep", "InCents"))
    assert "skipped_frames" in codes(result)


class FlagsFirstStep(gymnasium.Wrapper):
    def reset(self, **keywords):
        self.steps = 0
        return self.env.reset(**keywords)

    def step(self, action):
        *rest, info = self.env.step(action)
        self.steps += 1
        return *rest, info | {"first": self.steps == 1, "is_success": self.steps == 1}


class NeverSucceeds(gymnasium.Wrapper):
    def step(self, action):
        *rest, info = self.env.step(action)
        return *rest, info | {"is_success": False}


@pytest.mark.parametrize(("outermost", "rate"), [(tank.EveryOtherStep, 1), (NeverSucceeds, 0)])
def test_an_entry_and_a_success_that_a_wrapper_adds_count_on_its_own_steps(outermost, rate):
    make = lambda: outermost(FlagsFirstStep(Counting()))  # noqa: E731
    result = evalkit.evaluate("random", make, episodes=3, metrics={"first": "sum"}, env__success_rule="any")
    assert (result.episodes.metrics["first"].tolist(), result.summary["success_rate"]) == ([1, 1, 1], rate)


class PricedByFile(Counting):
    def reset(self, *, seed=None, options=None):
        self.price = float(Path(options["day"]).read_text())
        return super().reset(seed=seed)

    def step(self, action):
        return *super().step(action)[:4], {"cost": self.price}


def test_a_file_that_a_row_of_starts_names_is_part_of_the_run(cli):
    Path("days.csv").write_text("day\nmonday.txt\n")
    command = ("run", f"env={__name__}:PricedByFile", "policy=random", "env.starts=days.csv", "metrics.cost=last")
    Path("monday.txt").write_text("1")
    assert cli(*command, "out=out", "--json").json["summary"]["metrics"]["cost"]["mean"] == 1
    Path("monday.txt").write_text("100")
    ran = cli(*command, "out=out")
    assert (ran.code, "monday.txt has changed" in ran.err) == (2, True)
    assert "different code or data" in cli(*command, "baseline=out", "gate.max_rise.cost=0").err


class TwoGoals(Counting):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, -2.0]), *rest


def test_the_parts_of_a_vector_reward_and_a_live_function():
    metrics = {"second": {"key": "reward.1"}, "last": {"fn": lambda step: step.next_obs[0], "reduce": "last"}}
    weighed = lambda: gymnasium.wrappers.TransformReward(TwoGoals(), lambda reward: reward.sum())  # noqa: E731
    assert next(evalkit.evaluate("random", weighed, episodes=2, metrics=metrics).episodes.rows())["metrics"] == {
        "second": -10,
        "last": 5,
    }


def test_a_vectorised_task_is_measured_too():
    metrics = {"lean": {"fn": lambda next_observation: next_observation[2], "reduce": "min"}}
    env, angles = gymnasium.make("CartPole-v1"), []
    env.reset(seed=0)
    while not (step := env.step(1))[2]:
        angles.append(step[0][2])
    result = evalkit.evaluate(tank.always, "cartpole", episodes=1, metrics=metrics)
    assert result.episodes.metrics["lean"].tolist() == [min(*angles, step[0][2])]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["metrics.costs=sum"], 2, "cost, kpi.flows, kpi.level, spill, success"),
        (["metrics.costs=sum", "scenarios={a:{},b:{kwargs:{price:2}}}"], 2, "no step has an info entry 'costs'"),
        (["env.kwargs.nan_at=4"], 3, "episode 4 (env_seed 4)"),
        (["metrics.kpi=sum"], 3, "not a number"),
        (["metrics.cost=total"], 2, "sum, mean, min, max, last, any"),
        (["metrics.length=sum"], 2, "every episode has a length already"),
        (["rank_by=-spill"], 2, "metrics.spill=sum would measure it"),
        (["gate.max.cots=3"], 2, "cost"),
    ],
)
def test_what_cannot_be_measured_is_an_error(cli, arguments, code, words):
    ran = cli(*RUN, "policy=random", "episodes=6", *arguments)
    assert (ran.code, words in " ".join(ran.err.split())) == (code, True), ran.err


@pytest.mark.parametrize("rule", ["last", "any"])
def test_success_follows_its_rule_and_both_rates_are_shown(cli, rule):
    flags = [[step["success"] for step in infos(pump, seed)] for seed in range(30)]
    rates = {"last": np.mean([each[-1] for each in flags]), "any": np.mean(list(map(any, flags)))}
    command = (*RUN, f"policy={PUMP}", f"env.success_rule={rule}", "out=out")
    assert cli(*command, "episodes=10").code == 0
    ran, summary = cli(*command, "episodes=30"), evalkit.load_result("out").summary
    assert rates["last"] < rates["any"] and "Success, last step" in ran.out and "Success, any step" in ran.out
    assert [summary[f"success_rate{end}"] for end in ("", "_last", "_any")] == [rates[rule], *rates.values()]


def test_options_reach_reset_and_each_start_is_played_once_in_order(cli):
    Path("days.csv").write_text("rain\n3\n0.5\n2\n")
    command = (*RUN, f"policy={PUMP}", "env.starts=days.csv", "env.options.leak=0.25", "--json")
    expected = [costs(pump, [seed], options={"rain": rain, "leak": 0.25})[0] for seed, rain in enumerate((3, 0.5, 2))]
    assert [row["metrics"]["cost"] for row in cli(*command, "workers=2").json["episodes"]] == expected
    assert [row["metrics"]["cost"] for row in cli(*command, "env_seeds=[2]").json["episodes"]] == expected[2:]
    assert "uneven_starts" in codes(evalkit.evaluate(pump, TANK, env__starts="days.csv", episodes=4))


def test_other_starts_neither_resume_nor_pair(cli):
    Path("days.csv").write_text("rain\n3\n1\n")
    command = (*RUN, f"policy={PUMP}", "env.starts=days.csv")
    assert cli(*command, "out=old").code == 0
    Path("days.csv").write_text("rain\n3\n2\n")
    assert cli(*command, "out=old").code == 2
    ran = cli(*command, "baseline=old", "gate.max_rise.cost=1")
    assert (ran.code, "env.starts" in ran.err) == (2, True)
