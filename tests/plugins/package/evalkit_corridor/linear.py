import json

import numpy as np


def matches(path):
    return path.name.endswith(".linear.json")


def side_files(path):
    return [path.with_suffix(".bias")]


def load(path, observation_space, action_space):
    weights = np.array(json.loads(path.read_text()))
    [bias_file] = side_files(path)
    bias = np.loadtxt(bias_file) if bias_file.exists() else 0
    return lambda observation: int(np.argmax(weights @ observation + bias))
