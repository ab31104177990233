from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from evalkit._util.errors import InputError
from evalkit.results.gates.checks import judge, run_checks
from evalkit.settings.gate import GateSettings
from evalkit.settings.parsing import parse
from tests.records import ENV, scores_of

AROUND_480 = np.linspace(430, 530, 50)  # The interval is about 471.5 to 488.5.


def gate_of(returns, baseline=None, env=ENV, success=None, metrics=(), **settings):
    gate = parse(GateSettings, settings, "gate.")
    columns = {"metrics": dict(metrics)} | ({} if success is None else {"success": success})
    return judge(gate, run_checks(gate, scores_of("this run", returns, env, **columns), baseline))


@pytest.mark.parametrize(
    ("settings", "verdict", "exit_code"),
    [
        ({"min_return": 470}, "pass", 0),
        ({"min_return": 490}, "fail", 1),
        ({"min_return": 485}, "inconclusive", 4),
        ({"min_return": "solved"}, "inconclusive", 4),
        ({"min_return": 485, "inconclusive": "pass"}, "inconclusive", 0),
        ({"min_return": 475, "inconclusive": "fail"}, "inconclusive", 1),
        ({"min_return": 490, "inconclusive": "pass"}, "fail", 1),
        ({"min_return": 479, "statistic": "mean"}, "pass", 0),
        ({"min_return": 481, "statistic": "mean"}, "fail", 1),
        ({"min_success": 0.75}, "pass", 0),
        ({"min_success": 0.9}, "inconclusive", 4),
        ({"min_success": 0.9, "statistic": "mean"}, "pass", 0),
        ({"min_success": 0.9, "min_return": 470}, "inconclusive", 4),
        ({"min_success": 0.99, "min_return": 475}, "fail", 1),
    ],
)
def test_the_verdict_follows_the_interval(settings, verdict, exit_code):
    gate = gate_of(AROUND_480, success=np.arange(50) >= 5, **settings)
    assert (gate["verdict"], gate["exit_code"]) == (verdict, exit_code)


def test_the_verdict_is_one_plain_sentence():
    assert gate_of(AROUND_480, min_return=470)["sentence"] == (
        "Passed: mean return 480.0 (95% interval 471.5 to 488.5) over 50 episodes meets the bar of 470."
    )


def test_rounding_never_hides_which_side_of_the_bar_an_end_is_on():
    assert "471.55 to" in gate_of(AROUND_480, min_return=471.52)["sentence"]


def test_no_bar_gives_no_verdict():
    assert gate_of(AROUND_480) is None


def test_one_episode_decides_nothing():
    gate = gate_of([1000], min_return=0)
    assert gate["exit_code"] == 4
    assert "one episode gives no interval" in gate["sentence"]


def test_equal_returns_meet_their_own_value_but_not_as_a_certainty():
    gate = gate_of([0.1] * 30, min_return=0.1)
    assert gate["verdict"] == "pass"
    assert "a failure rarer than 3 in 30 may be unseen" in gate["sentence"]


@pytest.mark.parametrize(("drop", "max_drop", "verdict"), [(9, "5%", "pass"), (11, "5%", "fail"), (11, 12, "pass")])
def test_a_drop_is_measured_against_the_absolute_mean_of_negative_returns(drop, max_drop, verdict):
    old = np.linspace(-390, -10, 50)
    gate = gate_of(old - drop + np.sin(old), scores_of("old", old), max_drop=max_drop)
    assert gate["verdict"] == verdict
    assert gate["checks"][0]["bar"] == pytest.approx(-10 if max_drop == "5%" else -12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_return": "solved", "env": ENV | {"reward_threshold": None}}, "Toy-v0 registers none"),
        ({"min_success": 0.9}, "env.success_key"),
        ({"max_drop": 1, "baseline": scores_of("old", AROUND_480, {"max_steps": 9})}, "cannot be paired.*max_steps"),
        ({"max_drop": 1, "baseline": replace(scores_of("old", AROUND_480), complete=False)}, "old is a partial run"),
        ({"min_success": 90}, "a share from 0 to 1"),
        ({"max_drop": -5}, "a number from 0 up"),
        ({"max_drop": "five"}, "a percentage such as 5%"),
        ({"min_return": float("inf")}, "a finite number"),
        ({"max_episodes": 50}, r"from gate.min_episodes \(100\)"),
    ],
)
def test_a_gate_that_cannot_be_judged_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        gate_of(AROUND_480, **arguments)


COSTS = np.tile([9.0, 11.0], 50)  # The interval is about 9.8 to 10.2.


@pytest.mark.parametrize(
    ("setting", "level", "verdict"),
    [
        ("max", 11, "pass"),
        ("max", 10, "inconclusive"),
        ("max", 9, "fail"),
        ("min", 9, "pass"),
        ("min", 11, "fail"),
        ("max_rise", 3, "pass"),
        ("max_rise", 1, "fail"),
        ("max_rise", "26%", "pass"),
        ("max_rise", "24%", "fail"),
        ("max_fall", 0, "pass"),
    ],
)
def test_a_bar_may_be_on_either_side_of_any_metric(setting, level, verdict):
    old = scores_of("old", np.zeros(100), metrics={"cost": COSTS - 2})
    gate = gate_of(np.zeros(100), old, metrics={"cost": COSTS}, **{setting: {"cost": level}})
    assert (gate["verdict"], gate["checks"][0]["setting"]) == (verdict, f"gate.{setting}.cost")
    assert ("is above the bar" in gate["sentence"]) == (verdict == "fail" and setting != "min")


def test_never_fails_on_one_episode_and_otherwise_says_how_rare_one_could_be():
    gate = gate_of(np.zeros(100), metrics={"hit": np.arange(100) == 7, "spill": np.zeros(100)}, never=["spill", "hit"])
    assert (gate["exit_code"], [check["env_seed"] for check in gate["checks"]]) == (1, [None, 7])
    bound = stats.binomtest(0, 100, alternative="less").proportion_ci().high
    assert (
        f"up to {100 * bound:.2g}%" in gate_of(np.zeros(100), metrics={"hit": np.zeros(100)}, never=["hit"])["sentence"]
    )
