"""Metrics from a batch that measures something, through workers, files and a resumed run."""

import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from jsonschema import Draft202012Validator

import evalkit
from evalkit.envs.backends.classic.env import ClassicEnv
from tests.results.test_schema import SCHEMA, closed


@pytest.fixture
def measuring(monkeypatch):
    """CartPole measures its pole's angle."""
    made, step_slots = ClassicEnv.__init__, ClassicEnv.step_slots

    def make(self, *arguments):
        made(self, *arguments)
        self.metrics = {"peak": "max", "=lean": "mean"}

    def step(self, rows, action):
        step = step_slots(self, rows, action)
        return step._replace(measures=step.observation[:, [2, 2]].astype(float))

    monkeypatch.setattr(ClassicEnv, "__init__", make)
    monkeypatch.setattr(ClassicEnv, "step_slots", step)
    return monkeypatch


def angles(seed):
    env, seen = gymnasium.make("CartPole-v1"), []
    env.reset(seed=seed)
    while not (seen and seen[-1][2]):
        seen.append(env.step(1))
    return [float(step[0][2]) for step in seen]


def right(observation):
    return 1


def test_metrics_equal_a_plain_loops_and_are_stored_and_resumed(cli, measuring):
    command = ("run", "env=cartpole", f"policy={__name__}:right", "out=out")
    assert cli(*command, "episodes=3", "num_envs=1").code == 0
    data = cli(*command, "episodes=8", "workers=2", "--json").json
    expected = [{"peak": max(angles(seed)), "=lean": sum(angles(seed)) / len(angles(seed))} for seed in range(8)]
    assert ([row["metrics"] for row in data["episodes"]], data["timing"]["episodes_reused"]) == (expected, 3)
    assert data["summary"]["metrics"]["peak"]["mean"] == pytest.approx(np.mean([row["peak"] for row in expected]))
    Draft202012Validator(closed(SCHEMA)).validate(json.loads(Path("out/result.json").read_text()))
    assert evalkit.load_result("out").episodes.metrics["peak"].tolist() == [row["peak"] for row in expected]
    rows = list(csv.DictReader(Path("out/episodes.csv").read_text().splitlines()))
    assert [float(row["'=lean"]) for row in rows] == [row["=lean"] for row in expected]


def test_episodes_with_other_metrics_are_not_mixed(cli, measuring):
    command = ("run", "env=cartpole", "policy=random", f"out={Path('out').absolute()}")
    assert cli(*command, "episodes=3").code == 0
    measuring.undo()
    ran = cli(*command, "episodes=5")
    assert ran.code == 2 and "have the metrics" in ran.err
