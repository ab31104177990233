from pathlib import Path

import numpy as np
import pytest

import evalkit
from tests.experiments.tree import Pays, save

RACE = ("run", f"env={__name__}:Noisy", "policy=c", "evaluator=race", "episodes=40", "out=o", "--json")
AMOUNTS = np.linspace(1, 2, 12).astype(np.float32)[[3, 7, 0, 11, 5, 9, 1, 10, 2, 8, 4, 6]]


class Noisy(Pays):
    """Luck differs between policies, so that the order changes from round to round."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + float(np.sin(1000 * self.np_random.random() * action[0])), *rest


def returns(amount, seeds):
    env = Noisy()
    return [(env.reset(seed=seed), env.step(np.float32([amount]))[1])[1] for seed in seeds]


def by_hand(sign):
    """The steps that drop out in each round, and the winner's."""
    running, dropped = list(range(12)), []
    for count, staying in ((5, 6), (10, 3), (20, 2), (40, 2)):
        running.sort(key=lambda step: -sign * np.mean(returns(AMOUNTS[step], range(count))))
        running, dropped = running[:staying], [*dropped, running[staying:]]
    return dropped, running[0]


@pytest.fixture
def checkpoints(cli):
    for step, amount in enumerate(AMOUNTS):
        save(f"c/step_{step}.pt", amount, "Low-v0")


@pytest.mark.parametrize(("sign", "way"), [(1, ["workers=1"]), (-1, ["workers=2", "num_envs=3", "rank_by=-return"])])
def test_a_race_is_successive_halving_by_a_plain_loop(cli, checkpoints, sign, way):
    found, (dropped, winner) = cli(*RACE, *way).json, by_hand(sign)
    (race,), best = found["details"]["races"], found["details"]["best"]
    assert [each["dropped"] for each in race["rounds"]] == [[f"c/step_{n}.pt" for n in steps] for steps in dropped]
    assert (
        best["path"] == f"c/step_{winner}.pt" == next(row for row in found["rows"] if row["rank"] == 1)["policy_path"]
    )
    assert best["held_out"]["mean"] == pytest.approx(np.mean(returns(AMOUNTS[winner], range(10**6, 10**6 + 40))))
    assert sum(row["episodes"] for row in found["rows"]) == 6 * 5 + 3 * 10 + 20 + 2 * 40
    assert not any(row["episodes_reused"] for row in found["rows"])


def test_a_race_resumes_and_a_bad_checkpoint_drops_out(cli, checkpoints):
    first = cli(*RACE, "workers=1", "evaluator.keep_best=true").json
    Path("c/step_99.pt").write_bytes(b"")
    again = cli(*RACE, "workers=1", "evaluator.keep_best=true").json
    assert again["details"] == first["details"] and again["rows"][-1]["status"] == "skipped"
    assert all(row["episodes_reused"] == row["episodes"] for row in again["rows"])
    best = first["details"]["best"]
    assert Path("o", best["kept"]).read_bytes() == Path(best["path"]).read_bytes()
    assert cli(*RACE, "workers=1", "overwrite=true").json["details"]["best"]["mean"] == best["mean"]
    assert best["path"] in evalkit.report("o").replace("\\", "")
    assert "Out after 5 episodes" in cli(*RACE[:-1], "workers=1").out


def test_each_scenario_has_a_race_of_its_own(cli, checkpoints):
    details = cli(*RACE, "-m", "env.kwargs.scale=100,-100", "evaluator.rounds=[2]", "workers=1").json["details"]
    assert (details["best"], [race["best"]["step"] for race in details["races"]]) == (None, [3, 2])


@pytest.mark.parametrize("settings", ["evaluator.rounds=[10,5]", "evaluator.rounds=[0]", "-m seed=0,1"])
def test_what_is_no_fair_race_is_refused(cli, checkpoints, settings):
    assert cli(*RACE, *settings.split()).code == 2
