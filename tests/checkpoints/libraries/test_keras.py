import json

import h5py
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from evalkit.policies.task import Task
from tests.checkpoints.helpers import CONTINUOUS, assert_acts_like, clipped, load, mlp, refusal, suggested
from tests.checkpoints.libraries.agents import keras, keras_file, kernels

UNBOUNDED = Task("Toy-v0", CONTINUOUS.observation_space, spaces.Box(-np.inf, np.inf, (2,)))


def layer(kind, name, calls=None, **options):
    wiring = {} if calls is None else {"name": name, "inbound_nodes": calls}
    return {"class_name": kind, "config": {"name": name, "trainable": True, **options}, **wiring}


def sequential(*layers, shape=(5,)):
    first = layer("InputLayer", "input", batch_shape=[None, *shape])
    return {"class_name": "Sequential", "config": {"layers": [first, *layers]}}


def functional(*layers):
    first = layer("InputLayer", "input", [], batch_shape=[None, 5])
    ends = {"input_layers": [["input", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"class_name": "Functional", "config": {"layers": [first, *layers], **ends}}


def arrays_of(linear):
    return list(kernels(nn.Sequential(linear), "")["_0"].values())


def output_of(name):
    return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, 0, 0]}}


@pytest.mark.parametrize("name", ["actor.keras", "actor.h5"])
def test_a_whole_model_of_over_ten_layers(name, tmp_path):
    agent = keras(tmp_path, name, depth=11)
    assert_acts_like(load(agent.path, UNBOUNDED), agent.output)
    assert "records its own" in refusal(agent.path, UNBOUNDED, activation="relu").message


@pytest.mark.parametrize("name", ["actor.weights.h5", "actor.h5"])
def test_weights_alone_need_the_settings(name, tmp_path):
    agent = keras(tmp_path, name, whole=False)
    assert suggested(refusal(agent.path, CONTINUOUS)).keys() == {"activation", "squash"}
    assert_acts_like(load(agent.path, CONTINUOUS, activation="tanh", squash="clip"), lambda x: clipped(agent.output(x)))


def test_keras_defaults_and_a_config_beside_the_weights(tmp_path):
    first, last, (gain, shift, mean, variance) = nn.Linear(5, 8), nn.Linear(8, 2), torch.rand(4, 8) / 9
    arrays = {"dense": arrays_of(first), "leaky_re_lu": [], "dense_1": arrays_of(last)}
    arrays["batch_normalization"] = [each.numpy() for each in (gain, shift, mean, variance)]
    path = keras_file(tmp_path / "actor.weights.h5", None, arrays)
    error = refusal(path, UNBOUNDED, activation="relu", squash="none")
    assert "leaky_re_lu, batch_normalization" in error.message and "actor.json" in error.hint
    middle = [layer("BatchNormalization", "b"), layer("LeakyReLU", "c"), layer("Dropout", "d", rate=0.5)]
    config = sequential(layer("Dense", "a", units=8), *middle, layer("Dense", "e", units=2))
    (tmp_path / "actor.json").write_text(json.dumps(config))

    def reference(x):
        return last(nn.functional.leaky_relu((first(x) - mean) / (variance + 1e-3).sqrt() * gain + shift, 0.3))

    assert_acts_like(load(path, UNBOUNDED), reference)


def test_keras_2_s_operations_keep_the_order_of_their_operands(tmp_path):
    linear = nn.Linear(5, 2)
    config = functional(
        layer("Dense", "a", [[["input", 0, 0, {}]]], units=2),
        layer("TFOpLambda", "mean", [["a", 0, 0, {"axis": 1, "keepdims": True}]], function="math.reduce_mean"),
        layer("TFOpLambda", "less", [["a", 0, 0, {"y": ["mean", 0, 0], "name": None}]], function="math.subtract"),
    )
    path = keras_file(tmp_path / "q.h5", config, {"a": arrays_of(linear)})
    assert_acts_like(load(path, UNBOUNDED), lambda x: linear(x) - linear(x).mean(1, keepdim=True))


def test_keras_3_s_h5_keeps_the_constant_of_an_operation_that_is_named_like_a_layer(tmp_path):
    linear = nn.Linear(5, 2)
    doubled = layer("Multiply", "twice", [{"args": [output_of("a"), 2.0], "kwargs": {}}])
    config = functional(layer("Dense", "a", [{"args": [output_of("input")], "kwargs": {}}], units=2), doubled)
    assert "twice" in refusal(keras_file(tmp_path / "a.h5", config, {"a": arrays_of(linear)}), UNBOUNDED).message
    del doubled["config"]["trainable"]
    path = keras_file(tmp_path / "a.h5", config, {"a": arrays_of(linear)})
    assert_acts_like(load(path, UNBOUNDED), lambda x: 2 * linear(x))


def test_convolutions_have_their_channels_last_and_odd_padding_after(tmp_path):
    convolution, linear = nn.Conv2d(3, 4, 3, 2), mlp(4 * 4 * 4, 2)[0]
    weights = [convolution.weight.detach().permute(2, 3, 1, 0).numpy(), convolution.bias.detach().numpy()]
    layers = [layer("Conv2D", "c", strides=[2, 2], padding="same", activation="relu"), layer("Flatten", "f")]
    config = sequential(*layers, layer("Dense", "d", units=2), shape=(8, 8, 3))
    path = keras_file(tmp_path / "q.h5", config, {"c": weights, "d": arrays_of(linear)})

    def reference(x):
        padded = nn.functional.pad(x.permute(0, 3, 1, 2), (0, 1, 0, 1))
        return linear(convolution(padded).relu().permute(0, 2, 3, 1).flatten(1))

    task = Task("Toy-v0", spaces.Box(0, 1, (8, 8, 3)), UNBOUNDED.action_space)
    assert_acts_like(load(path, task), reference, torch.rand(6, 8, 8, 3))


@pytest.mark.parametrize(
    ("odd", "named"),
    [
        (layer("Lambda", "odd"), "Lambda"),
        (layer("LSTM", "odd"), "LSTM"),
        (layer("Activation", "odd", activation="hard_shrink"), "hard_shrink"),
        (layer("Flatten", "odd") | {"module": "mine"}, "mine.Flatten"),
        (layer("Flatten", "odd"), "spare"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(odd, named, tmp_path):
    arrays = {"a": arrays_of(nn.Linear(5, 3)), "spare": [np.ones(3)]}
    path = keras_file(tmp_path / "q.h5", sequential(layer("Dense", "a", units=3), odd), arrays)
    assert named in refusal(path).message


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"shape": (2**20, 2**20), "chunks": (8, 8)}, "past the limit"),
        ({"shape": (4,), "external": [("elsewhere", 0, 16)]}, "another file"),
    ],
)
def test_an_array_that_is_huge_or_elsewhere_is_not_read(options, said, tmp_path):
    path = keras(tmp_path, "actor.h5").path
    with h5py.File(path, "a") as file:
        file.create_dataset("model_weights/odd", dtype="f4", **options)
    assert said in refusal(path, CONTINUOUS).message
