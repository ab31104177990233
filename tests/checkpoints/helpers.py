"""Loading a file and asking it for actions, for every reader's tests."""

import re
import shlex
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.load import load_checkpoint
from evalkit.core.spaces import leaves, map_tree
from evalkit.policies.task import Task
from evalkit.settings.parsing import parse
from evalkit.settings.policy import PolicySettings

VECTORS = spaces.Box(-np.inf, np.inf, (5,))
DISCRETE = Task("Toy-v0", VECTORS, spaces.Discrete(3))
CONTINUOUS = Task("Toy-v0", VECTORS, spaces.Box(np.float32([-2, 0]), np.float32([2, 1])))
OBSERVATIONS = 3 * torch.randn(64, 5, generator=torch.Generator().manual_seed(0))


def task_of(env_id, **kwargs):
    with gymnasium.make(env_id, **kwargs) as env:
        return Task(env_id, env.observation_space, env.action_space)


def mlp(*widths, activation=nn.Tanh, end=False):
    """Linear layers with weights large enough for a wrong activation or order to change the actions."""
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
        nn.init.normal_(layers[-2].weight, std=2 / inputs**0.5)
    return nn.Sequential(*(layers if end else layers[:-1]))


def load(path, task=DISCRETE, **settings):
    checkpoint = load_checkpoint(parse(PolicySettings, {"path": str(path), **settings}))
    return checkpoint.build(task).prepare()


def decide(policy, observations=OBSERVATIONS, noise=None):
    rows = len(next(leaves(observations)))
    with torch.no_grad():
        return policy.act(map_tree(torch.as_tensor, observations), policy.initial_memory(rows), noise)


def assert_acts_like(policy, reference, observations=OBSERVATIONS):
    """``reference`` gives the network's output for Discrete actions, and the action itself for Box ones."""
    decision = decide(policy, observations)
    with torch.no_grad():
        expected = reference(observations)
    if isinstance(policy.task.action_space, spaces.Discrete):
        assert torch.equal(decision.action, expected.argmax(1))
        assert len(decision.action.unique()) > 1, "one constant action would match too easily"
    else:
        torch.testing.assert_close(decision.action, expected.float(), atol=2e-5, rtol=1e-4)


def assert_plays_like(policy, reference, observations=OBSERVATIONS[:24]):
    """As ``assert_acts_like``, with the observations as one episode, which ``reference`` gets whole."""
    memory, actions = policy.initial_memory(1), []
    with torch.no_grad():
        for observation in observations:
            decision = policy.act(observation[None], memory)
            memory = decision.memory
            actions.append(decision.action[0])
        expected = reference(observations)
    if isinstance(policy.task.action_space, spaces.Discrete):
        expected = expected.argmax(1)
    assert len(expected.unique()) > 1, "one constant action would match too easily"
    torch.testing.assert_close(torch.stack(actions), expected, atol=5e-5, rtol=1e-4)


def refusal(path, task=DISCRETE, **settings):
    with pytest.raises(InputError) as caught:
        load(path, task, **settings)
    return caught.value


def printed_command(error_text, *choices):
    """The arguments of the command that ends an error, with each open setting filled in from ``choices``."""
    program, *arguments = shlex.split(error_text.splitlines()[-1])
    assert program == "evalkit"
    by_key = {choice.partition("=")[0]: choice for choice in choices}
    return [by_key.get(each.partition("=")[0], each) if re.search("=<.*>$", each) else each for each in arguments]


def printed_code(error_text):
    return error_text.split("\n\n")[1] + "\n"


def returns_of(ran):
    assert ran.code == 0, ran.err
    return [episode["return"] for episode in ran.json["episodes"]]


def to_bounds(unit):
    low, high = map(torch.tensor, (CONTINUOUS.action_space.low, CONTINUOUS.action_space.high))
    return low + (unit + 1) / 2 * (high - low)


def clipped(action):
    return action.clamp(*map(torch.tensor, (CONTINUOUS.action_space.low, CONTINUOUS.action_space.high)))


def suggested(error):
    """The policy settings that an error offers, as keyword arguments for ``load``."""
    return dict(setting.removeprefix("policy.").split("=", 1) for setting in error.retry_with)
