import argparse
import collections
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, strategies as st
from safetensors.torch import save_file
from torch import nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats.state_dict.chains import find_chains
from evalkit.checkpoints.formats.stored_layers import find_layers
from evalkit.checkpoints.questions import OPEN
from evalkit.checkpoints.weights import flatten
from evalkit.policies.task import MisfitError, Task
from tests.checkpoints.helpers import (
    CONTINUOUS,
    VECTORS,
    assert_acts_like,
    clipped,
    decide,
    load,
    mlp,
    refusal,
    suggested,
    to_bounds,
)


def named(**parts):
    return nn.ModuleDict(parts).state_dict()


def shuffled(state, seed=0):
    return dict(random.Random(seed).sample(list(state.items()), len(state)))


def layer(inputs, outputs):
    return mlp(inputs, outputs)[0]


def chained(*layers):
    return nn.Sequential(*(step for each in layers for step in (nn.Tanh(), each)))[1:]


WRAPPINGS = {
    "bare": lambda net: net.state_dict(),
    "prefixes": lambda net: {f"module._orig_mod.{key}": value for key, value in net.state_dict().items()},
    "any key order": lambda net: shuffled(net.state_dict()),
    "tuple with critics": lambda net: (mlp(8, 16, 1).state_dict(), net.state_dict(), mlp(5, 16, 1).state_dict()),
    "target beside it": lambda net: {"state_dict": named(target_net=mlp(5, 16, 16, 3), net=net)},
    "critic of its shape": lambda net: {"qf1": mlp(5, 16, 16, 3).state_dict(), "pi": net.state_dict()},
    "actor among others": lambda net: {"q_net": mlp(5, 16, 3).state_dict(), "actor": net.state_dict()},
    "saved twice": lambda net: {"best": net.state_dict(), "last": net.state_dict()},
    "one dict under two names": lambda net: dict.fromkeys(["target", "actor"], net.state_dict()),
    "numpy weights": lambda net: {key: value.numpy() for key, value in net.state_dict().items()},
    "parameters": lambda net: dict(net.named_parameters()),
    "broken critic": lambda net: {"actor": net.state_dict(), "critic": {"0.bias": torch.ones(7)}},
    "training state": lambda net: {
        "model_state_dict": net.state_dict(),
        "optimizer": torch.optim.Adam(net.parameters()).state_dict(),
        "scaler": {"scale": 65536.0, "growth_factor": 2.0},
        "criterion": nn.MSELoss(),
        "best": np.float64(1.5),
        "reward_mean": torch.ones(5),
        "reward_std": torch.ones(5),
        "recent": collections.deque([np.float32(1)], 10),
        "args": argparse.Namespace(out=Path("runs"), device=torch.device("cpu"), max_grad_norm=0.5),
        "rng": (np.random.RandomState(0).get_state(), np.random.default_rng(0), torch.get_rng_state()),
        "version": torch.__version__,
    },
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_the_actor_is_found_however_it_was_saved(wrapping, save):
    net = mlp(5, 16, 16, 3)
    assert_acts_like(load(save(WRAPPINGS[wrapping](net)), activation="tanh"), net)


@pytest.mark.parametrize("container", ["legacy", "pickle", "safetensors", "npz"])
def test_the_container_is_told_by_content(container, tmp_path):
    net, path = mlp(5, 16, 3), tmp_path / "policy.onnx"
    with path.open("wb") as file:
        if container == "legacy":
            torch.save(net.state_dict(), file, _use_new_zipfile_serialization=False)
        elif container == "pickle":
            pickle.dump(net.state_dict(), file)
        elif container == "npz":
            np.savez(file, **net.state_dict())
    if container == "safetensors":
        save_file(net.state_dict(), path)
    assert_acts_like(load(path, activation="tanh"), net)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_of_any_precision_run_in_float32(dtype, save):
    net = mlp(5, 16, 2).to(dtype)
    assert_acts_like(load(save(net.state_dict()), CONTINUOUS, activation="tanh", squash="none"), net.float())


def test_tensors_saved_on_cuda_load_without_one(save, monkeypatch):
    net = mlp(5, 16, 3)
    with monkeypatch.context() as patched:
        patched.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        path = save(net.state_dict())
    assert b"cuda:3" in path.read_bytes()
    assert_acts_like(load(path, activation="tanh"), net)


@pytest.mark.parametrize(
    ("trunk", "head", "others"),
    [
        (["fc1", "fc2"], ["policy_head"], {"value_head": (16, 1)}),
        (["fc1", "fc2"], ["fc4"], {"fc3": (16, 1)}),
        (["input_layer", "hidden"], ["output"], {}),
        (["affine"], ["actor.0", "actor.2"], {"critic.0": (16, 16), "critic.2": (16, 1)}),
        (["shared.0", "shared.2"], ["pi_hidden", "pi_out"], {"v_hidden": (16, 16), "v_out": (16, 1)}),
        (["first", "common"], ["actor_hidden", "actor_out"], {}),
        (["base.0"], ["left.hidden", "left.out"], {"right.hidden": (16, 16), "right.out": (16, 7)}),
        (["fc1"], ["advantage.0", "advantage.2"], {"value.0": (16, 16), "value.2": (16, 1)}),
        (["a_fc1", "a_fc2"], ["a_out"], {"b_fc1": (5, 16), "b_fc2": (16, 16), "b_out": (16, 1)}),
        ([f"layers.{index}" for index in range(11)], ["layers.11"], {}),
        ([f"blocks.{index}.0" for index in range(4)], ["q_values"], {}),
        (["mlp_extractor.policy_net.0"], ["action_net"], {"mlp_extractor.value_net.0": (5, 16), "value_net": (16, 1)}),
    ],
)
def test_trunks_and_heads_are_joined_by_shapes_and_names(trunk, head, others, save):
    net = mlp(5, *[16] * (len(trunk + head) - 1), 3)
    layers = dict(zip(trunk + head, net[::2], strict=True)) | {name: layer(*shape) for name, shape in others.items()}
    state = {f"{name}.{key}": value for name, each in layers.items() for key, value in each.state_dict().items()}
    assert_acts_like(load(save(shuffled(state)), activation="tanh"), net)


@given(
    st.lists(st.sampled_from([3, 5, 8]), min_size=1, max_size=12), st.sampled_from(["fc{}", "net.{}"]), st.integers()
)
def test_numbered_layers_form_one_chain_whatever_their_widths_and_order(widths, pattern, seed):
    names = [pattern.format(index) for index in range(len(widths))]
    state = {f"{name}.weight": torch.zeros(shape) for name, *shape in zip(names, widths, [5, *widths], strict=False)}
    (chain,) = find_chains(find_layers(flatten(shuffled(state, seed), "")), 5)
    assert [each.name for each in chain] == names


def test_two_networks_as_wide_as_the_observation_are_not_joined(save):
    first, second = mlp(5, 16, 5), mlp(5, 16, 5)
    path, task = save(named(one=first, two=second)), Task("Toy-v0", VECTORS, spaces.Discrete(5))
    assert suggested(refusal(path, task, activation="tanh")) == {"key": "<one|two>"}
    assert_acts_like(load(path, task, activation="tanh", key="two"), second)


def test_two_fitting_networks_are_listed_and_the_key_chooses(save):
    nets = {"model": mlp(5, 16, 3), "ema_model": mlp(5, 16, 3), "target": mlp(5, 16, 3)}
    path = save({name: net.state_dict() for name, net in nets.items()})
    error = refusal(path)
    assert "policy.key=model " in error.message and "policy.key=ema_model " in error.message
    assert suggested(error) == {"key": "<model|ema_model>", "activation": OPEN["policy.activation"]}
    for name, net in nets.items():
        assert_acts_like(load(path, activation="tanh", key=name), net)
    assert "ema_model.0" in refusal(path, key="actor").hint


def test_a_key_picks_one_head_of_a_shared_trunk(save):
    trunk, heads = mlp(5, 16, end=True), nn.ModuleList([layer(16, 3), layer(16, 3)])
    path = save(named(trunk=trunk, heads=heads))
    assert suggested(refusal(path, activation="tanh")) == {"key": "<heads.0|heads.1>"}
    assert_acts_like(load(path, activation="tanh", key="heads.1"), nn.Sequential(trunk, heads[1]))


def test_layers_whose_order_is_unknown_are_spelled_out(save):
    parts = {"first": layer(5, 16), "red": layer(16, 16), "blue": layer(16, 16), "last": layer(16, 3)}
    path = save(named(**parts))
    error = refusal(path, activation="tanh")
    assert "first+act+red+act+blue+act+last" in error.message and "first+act+blue+act+red+act+last" in error.message
    policy = load(path, activation="tanh", key="first+act+blue+act+red+act+last")
    assert_acts_like(policy, chained(*(parts[name] for name in ("first", "blue", "red", "last"))))


def test_a_trunk_that_ends_without_an_activation_is_asked_about(save):
    trunk, head = mlp(5, 16, 16), layer(16, 3)
    path = save(named(trunk=trunk, head=head))
    assert "trunk.0+act+trunk.2+head" in refusal(path, activation="tanh").message
    assert_acts_like(load(path, key="trunk.0+tanh+trunk.2+head"), nn.Sequential(trunk, head))


def scrambled(norm):
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2)
    return norm.eval()


@pytest.mark.parametrize(
    "middle",
    [
        lambda: [scrambled(nn.LayerNorm(16)), nn.Tanh()],
        lambda: [nn.Tanh(), scrambled(nn.LayerNorm(16))],
        lambda: [scrambled(nn.BatchNorm1d(16)), nn.Tanh(), nn.Dropout().eval()],
        lambda: [nn.Tanh(), nn.Dropout().eval(), layer(16, 16)],
    ],
)
def test_numbering_places_norms_and_activations(middle, save):
    net = nn.Sequential(scrambled(nn.LayerNorm(5)), layer(5, 16), *middle(), layer(16, 2))
    assert_acts_like(load(save(net.state_dict()), CONTINUOUS, activation="tanh", squash="none"), net)


def test_a_named_norm_is_never_left_out_or_placed_unasked(save):
    parts = {"fc1": layer(5, 16), "ln1": scrambled(nn.LayerNorm(16)), "fc2": layer(16, 3)}
    path = save(named(**parts))
    error = refusal(path, activation="tanh")
    assert "fc1+act+ln1+fc2" in error.message
    net = nn.Sequential(parts["fc1"], parts["ln1"], nn.Tanh(), parts["fc2"])
    assert_acts_like(load(path, activation="tanh", key=suggested(error)["key"][1:].split("|")[0]), net)


@pytest.mark.parametrize("lost", [["0.bias"], ["2.weight"], ["4.bias"], ["2.weight", "2.bias"], ["4.weight", "4.bias"]])
def test_a_lost_actor_tensor_is_an_error_even_beside_a_whole_target(lost, save):
    actor = {key: value for key, value in mlp(5, 16, 16, 3).state_dict().items() if key not in lost}
    error = refusal(save({"actor": actor, "target": mlp(5, 16, 16, 3).state_dict()}), activation="tanh")
    assert "missing" in error.message or isinstance(error, MisfitError)


@pytest.mark.parametrize("extra", [nn.LSTM(16, 8, bidirectional=True), nn.Conv2d(1, 1, 1), nn.RMSNorm(16)])
def test_a_part_that_a_chain_cannot_run_is_refused_by_name(extra, save):
    error = refusal(save(named(fc1=layer(5, 16), odd=extra, fc2=layer(16, 3))), activation="tanh")
    assert "odd." in error.message and "module:factory" in error.hint


def test_data_that_is_shared_at_every_level_or_holds_itself_is_walked_once(save):
    net, shared = mlp(5, 16, 3), {}
    shared["itself"] = shared
    for _ in range(60):
        shared = {"left": shared, "right": shared}
    assert_acts_like(load(save({"log": shared, "model": net.state_dict()}), activation="tanh"), net)


def test_a_value_for_each_action_is_a_policy(save):
    net = mlp(5, 16, 3)
    assert_acts_like(load(save(named(target_value_net=mlp(5, 16, 3), value_net=net)), activation="tanh"), net)


def test_the_heads_of_a_beta_distribution_are_not_offered_as_readings(save):
    path = save(named(trunk=mlp(5, 16, end=True), alpha_layer=layer(16, 2), beta_layer=layer(16, 2)))
    assert "Beta" in refusal(path, CONTINUOUS).message


def test_a_critic_alone_is_not_taken_for_an_actor(save):
    task = Task("Toy-v0", VECTORS, spaces.Box(-1, 1, (1,)))
    error = refusal(save({"critic": mlp(5, 16, 1).state_dict()}), task, activation="tanh", squash="tanh")
    assert "critic" in error.message and suggested(error) == {"key": "<critic>"}


def test_a_misfit_shows_both_shapes(save):
    error = refusal(save(mlp(4, 16, 2).state_dict()))
    assert isinstance(error, MisfitError)
    assert all(part in error.message for part in ("(4,)", "(5,)", "2 outputs", "3 discrete"))


@pytest.mark.parametrize(
    ("squash", "action"),
    [
        ("tanh", lambda output: to_bounds(output.tanh())),
        ("clip", clipped),
        ("clip_scale", lambda output: to_bounds(output.clamp(-1, 1))),
    ],
)
def test_box_actions_need_a_squash(squash, action, save):
    net = mlp(5, 16, 2)
    path = save(net.state_dict())
    assert suggested(refusal(path, CONTINUOUS)).keys() == {"activation", "squash"}
    assert_acts_like(load(path, CONTINUOUS, activation="tanh", squash=squash), lambda x: action(net(x)))


def test_a_log_std_head_is_used_for_sampling_only(save):
    trunk, mean, log_std = mlp(5, 16, end=True), layer(16, 2), layer(16, 2)
    path = save(shuffled(named(trunk=trunk, mean=mean, log_std=log_std)))
    assert_acts_like(load(path, CONTINUOUS, activation="tanh", squash="none"), nn.Sequential(trunk, mean))
    sampling = load(path, Task("Toy-v0", VECTORS, CONTINUOUS.action_space, False), activation="tanh", squash="none")
    observation, one_sigma = torch.ones(1, 5), torch.special.ndtr(torch.ones(1, 2).double())
    expected = mean(trunk(observation)) + log_std(trunk(observation)).clamp(max=2).exp()
    torch.testing.assert_close(decide(sampling, observation, one_sigma).action, expected)


def test_a_spread_of_unknown_meaning_is_not_sampled(save):
    task = Task("Toy-v0", VECTORS, CONTINUOUS.action_space, deterministic=False)
    error = refusal(save(mlp(5, 16, 4).state_dict()), task, activation="tanh", squash="tanh")
    assert error.retry_with == ("deterministic=true",)


def _in_turn(**layers):
    """A state dict of these layers, and the function that runs them with tanh between."""
    steps = [step for layer in layers.values() for step in (layer, nn.Tanh())]
    return nn.ModuleDict(layers).state_dict(), nn.Sequential(*steps[:-1])


@pytest.mark.parametrize("names", ["fc1 hidden fc2", "fc1 fc2 value", "fc1 fc2 qvalues"])
def test_no_layer_is_left_out_for_its_name(save, names):
    state, network = _in_turn(**dict(zip(names.split(), mlp(5, 16, 16, 3)[::2], strict=True)))
    assert_acts_like(load(save(state), activation="tanh"), network)


def test_a_layer_that_may_belong_to_another_head_is_asked_about(save):
    state, _ = _in_turn(fc1=nn.Linear(5, 16), fc2=nn.Linear(16, 3), extra=nn.Linear(16, 16), aux=nn.Linear(16, 7))
    with pytest.raises(InputError, match=r"(?s)fc1\+act\+extra\+act\+fc2.*policy.key=fc1\+act\+fc2"):
        load(save(state), activation="tanh")


def test_a_lone_norm_is_offered_after_the_layer_of_its_number(save):
    state, _ = _in_turn(fc1=nn.Linear(5, 16), fc2=nn.Linear(16, 16), ln2=nn.LayerNorm(16), out=nn.Linear(16, 3))
    with pytest.raises(InputError) as refusal:
        load(save(state), activation="tanh")
    assert suggested(refusal.value) == {"key": "<fc1+act+fc2+ln2+act+out|fc1+act+fc2+act+ln2+out>"}


def test_a_target_network_is_known_without_an_underscore(save):
    network = mlp(5, 16, 3)
    saved = {"targetnet": mlp(5, 16, 3).state_dict(), "evalnet": network.state_dict()}
    assert_acts_like(load(save(saved), activation="tanh"), network)


def test_an_actor_and_critic_in_safetensors_are_not_taken_for_cleanrl(tmp_path):
    agent = nn.ModuleDict({"actor": mlp(5, 64, 64, 3), "critic": mlp(5, 64, 64, 1)})
    save_file(agent.state_dict(), tmp_path / "agent.safetensors")
    with pytest.raises(InputError, match="does not say the activation"):
        load(tmp_path / "agent.safetensors")
