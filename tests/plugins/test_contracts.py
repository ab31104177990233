import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import evalkit
from evalkit.checkpoints.formats.known import FORMATS
from evalkit.core.registry import EVALUATORS
from evalkit.settings.presets import PRESETS
from evalkit.testing import check_backend, check_evaluator, check_format
from tests.plugins.test_plugins import balance
from tests.toys import mlp

pytestmark = pytest.mark.slow

PID = os.getpid()
SHORT = {"env__max_steps": 40}
DEMO = PRESETS / "policy" / "demo" / "CartPole-v1.pt"


def saved_as(name, network):
    example = (torch.zeros(2, 4),)
    if name == "evalkit":
        evalkit.save_policy(network, "p.pt", "CartPole-v1")
    elif name == "export":
        torch.export.save(torch.export.export(network, example), "p.pt2")
    elif name == "torchscript":
        torch.jit.save(torch.jit.trace(network, example), "p.pt")
    elif name == "onnx":
        torch.onnx.export(network.eval(), example, "p.onnx", external_data=False)
    elif name == "state_dict":
        torch.save(network.state_dict(), "p.pt")
    elif name in ("sb3", "sb3_policy"):
        model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "CartPole-v1", seed=0)
        model.save("p.zip") if name == "sb3" else model.policy.save("p.pth")
        return lambda observation: model.predict(observation, deterministic=True)[0]
    return lambda observation: int(network(torch.tensor(observation)).argmax())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(FORMATS.reserved))  # tests/checkpoints/libraries has the other libraries'
def test_each_built_in_format_keeps_the_contract(cli, name):
    act = saved_as(name, mlp(4, 8, 2, seed=3))
    settings = {"policy__activation": "tanh"} if name == "state_dict" else {}
    check_format(name, next(Path().glob("p.*")), "CartPole-v1", act, **settings)


@pytest.mark.parametrize(
    ("name", "env"), [("auto", "pendulum"), ("auto", "hopper"), ("gymnasium", "cartpole"), ("gymnasium", "blackjack")]
)
def test_each_built_in_backend_keeps_the_contract(name, env):
    check_backend(name, env)


@pytest.mark.parametrize("name", EVALUATORS.built_in)
def test_each_built_in_evaluator_keeps_the_contract(cli, name):
    policy, settings = DEMO, {}
    if name == "critic":
        saved_as("sb3", None)
        policy = "p.zip"
    elif name == "fitness":
        settings = {"episodes": None}
    elif name in ("threshold", "robustness"):
        settings = {"evaluator__reward_threshold": 20, **({"evaluator__action_delay": [2]} if name[0] == "r" else {})}
    check_evaluator(name, policy, "cartpole", **SHORT, **settings)


def test_the_test_plugin_keeps_the_contracts(installed):
    check_format("linear", "pole.linear.json", "CartPole-v1", balance, env__kwargs__sutton_barto_reward=False)
    check_backend("corridor", "Corridor")
    check_evaluator("delay", "right.linear.json", "corridor")


def strict(path, *spaces):
    json.loads(path.read_text())
    return balance


def by_suffix(path):
    return path.suffix == ".mine"


@pytest.mark.parametrize(
    ("matches", "load", "complaint"),
    [
        (lambda path: False, strict, "recognising"),
        (lambda path: True, strict, "not its own"),
        (by_suffix, lambda *_: balance, "first half"),
        (by_suffix, lambda *_: lambda observation: 0, "a plain loop"),
        (by_suffix, lambda path, *_: path.with_name("undeclared").read_text() and strict(path), "playing a copy"),
        (by_suffix, lambda *_: None, "is no policy"),
        (by_suffix, lambda *_: lambda observation: int(os.getpid() == PID), "other episodes"),
    ],
)
def test_a_broken_format_fails(cli, matches, load, complaint):
    Path("p.mine").write_text("[1, 2, 3, 4]")
    Path("undeclared").write_text("1")
    evalkit.register_format("mine", matches, load)
    with pytest.raises(AssertionError, match=complaint):
        check_format("mine", "p.mine", "CartPole-v1", balance)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("ignores its seed", "other episodes"),
        ("keeps its clock", "other episodes"),
        ("steps every slot", "other episodes"),
        ("leaves its space", "is not in Box"),
        ("gives every row", "observations of shape"),
        ("never ends", "no episode ended"),
    ],
)
def test_a_broken_backend_fails(installed, fault, complaint):
    from evalkit_corridor.simulator import Corridors

    starts = itertools.count()

    class Broken(Corridors):
        max_episode_steps = None if fault == "never ends" else 12

        def reset(self, rows, seeds):
            clock = self.steps.copy()
            seen = super().reset(rows, np.array([next(starts) for _ in rows]) if fault == "ignores its seed" else seeds)
            if fault == "keeps its clock":
                self.steps = clock % 11
            return seen + (fault == "leaves its space") * 2

        def step(self, rows, actions):
            if fault == "steps every slot":
                self.place = np.maximum(0, self.place - (len(rows) < len(self.place)))
            seen, *rest = super().step(rows, actions * (fault != "never ends"))
            return (self.place[:, None] / self.length if fault == "gives every row" else seen, *rest)

    evalkit.register_backend("broken", Broken)
    with pytest.raises(AssertionError, match=complaint):
        check_backend("broken", "Corridor", **({"episodes": 1} if fault == "never ends" else {}))


@pytest.mark.parametrize(
    ("measure", "view", "complaint"),
    [
        (lambda play, settings: np.random.default_rng().random(), None, "two runs"),
        (lambda play, settings: 1 / 0, None, "ZeroDivisionError"),
        (lambda play, settings: play(seed=3), None, "cannot play with another seed"),
        (lambda play, settings: {}, lambda found: [evalkit.Table(["a", "b"], [[1]])], "a cell in each row"),
        (lambda play, settings: {}, lambda found: [found["missing"]], "KeyError"),
    ],
)
def test_a_broken_evaluator_fails(measure, view, complaint):
    evalkit.register_evaluator("broken", measure, view=view)
    with pytest.raises(AssertionError, match=complaint):
        check_evaluator("broken", "random", "cartpole")
