"""Writes the function policy for arrays that don't say how they act: a table over bins, or loose matrices."""

import math

import numpy as np
from gymnasium import spaces

from evalkit._util.errors import InputError, one_of
from evalkit._util.wording import listed
from evalkit.checkpoints.formats.arrays.contents import Contents, Entry
from evalkit.checkpoints.formats.recipes import policy_recipe
from evalkit.checkpoints.names import has_word
from evalkit.core.spaces import describe_space
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings

_ACTIVATIONS = {
    "tanh": "np.tanh(x)",
    "relu": "np.maximum(x, 0)",
    "elu": "np.where(x > 0, x, np.expm1(np.minimum(x, 0)))",
    "sigmoid": "1 / (1 + np.exp(-x))",
}
_SPREADS = {
    "meansq": "np.sqrt(np.maximum(spread - mean**2, 0)) + 1e-6",
    r"var|variance": "np.sqrt(spread + 1e-8)",
    r".*": "spread",
}


def refusal(contents: Contents, table: Entry | None, task: Task, settings: PolicySettings) -> InputError:
    """Says what the file is, with the function if the shapes leave room for only one."""
    held = listed([f"saved{way} of shape {value.shape}" for way, value in contents.arrays], 6) or "a dict of states"
    if isinstance(task.observation_space, spaces.Box):
        binned = table and isinstance(task.action_space, spaces.Discrete) and _binned(contents, table, task, settings)
        if found := _matrices(contents, task, settings) or binned:
            return found
    seen, acts = map(describe_space, (task.observation_space, task.action_space))
    problem = (
        f"{contents.path} holds plain arrays ({held}), which are neither a table over {seen} nor one chain of "
        f"matrices from that to {acts}"
    )
    lines = [
        "def make():",
        "    def act(observation):",
        "        raise NotImplementedError  # as in training",
        "    return act",
    ]
    return _recipe(
        contents, problem, "Fill in act() from the training code and, if you trust the file,", lines, settings, {}
    )


def _recipe(
    contents: Contents, problem: str, when: str, lines: list[str], settings: PolicySettings, more: dict[str, str]
) -> InputError:
    return policy_recipe(problem, when, ["import numpy as np", *contents.loading(), *lines], settings, more)


def _binned(contents: Contents, table: Entry, task: Task, settings: PolicySettings) -> InputError | None:
    space, count = task.observation_space, spaces.flatdim(task.action_space)
    assert isinstance(space, spaces.Box)
    size, more = math.prod(space.shape), {}
    if isinstance(table.value, dict):
        key, row = next(iter(table.value.items()))
        if not (isinstance(key, tuple) and len(key) == size and np.shape(row) == (count,)):
            return None
        more["kwargs.bins"], bins, values = one_of(["[N,N,...]"]), "np.array(bins)", "table.get(tuple(cell), [0])"
    elif table.value.shape[size:] == (count,):
        bins, values = "np.array(table.shape[:-1])", "table[tuple(cell)]"
    else:
        return None
    if not space.is_bounded() or np.abs(space.high).max() > 1e30:
        more |= {f"kwargs.{end}": one_of(["[X,X,...]"]) for end in ("low", "high")}
    ends = "np.array(low), np.array(high)" if "kwargs.low" in more else "observation_space.low, observation_space.high"
    lines = [
        f"def make({', '.join(['observation_space', *(name.removeprefix('kwargs.') for name in more)])}):",
        f"    table = saved{table.way}",
        f"    bins = {bins}",
        f"    low, high = {ends}",
        "    def act(observation):",
        "        cell = (observation - low) / (high - low) * bins  # equal bins",
        "        cell = cell.astype(int).clip(0, bins - 1)",
        f"        return np.argmax({values})",
        "    return act",
    ]
    problem = f"{contents.path} is a Q-table over binned observations, and does not say where its bins lie"
    when = "Other bins, such as np.digitize's, give another score. If the training code has these,"
    return _recipe(contents, problem, when, lines, settings, more)


def _matrices(contents: Contents, task: Task, settings: PolicySettings) -> InputError | None:
    """Every array must have a place: as a matrix, as the bias that goes with one, or among two of statistics."""
    size, outputs = (spaces.flatdim(space) for space in (task.observation_space, task.action_space))
    left = [each for each in contents.arrays if not has_word(each.way, r"log_?stds?|logstdevs?|count")]
    vectors = [each for each in left if each.value.size == size == max(each.value.shape)]
    statistics = [each for each in vectors if has_word(each.way, r"mean|mu|meansq|stds?|var|variance|sigma")]
    layers = _chain([each for each in left if not any(each is own for own in statistics)], size, outputs)
    if not layers and len(left) == 3 and len(vectors) > 1:  # random search saves matrix, mean and std unnamed
        statistics, layers = left[1:], _chain(left[:1], size, outputs)
    statistics.sort(key=lambda each: not has_word(each.way, "mean|mu"))
    if not layers or len(statistics) not in (0, 2) or any(each.value.size != size for each in statistics):
        return None
    lines, body, more = [], ["x = np.ravel(observation)"], {}
    if statistics:
        formula = next(text for word, text in _SPREADS.items() if has_word(statistics[1].way, word))
        lines += [
            f"{name} = np.ravel(saved{each.way})" for name, each in zip(("mean", "spread"), statistics, strict=True)
        ]
        body.append(f"x = (x - mean) / {formula if formula == 'spread' else f'({formula})'}")
    named = {word.lower() for word in contents.words} & _ACTIVATIONS.keys()
    activation = _ACTIVATIONS.get(settings.activation or (named.pop() if len(named) == 1 else ""))
    for at, (matrix, bias) in enumerate(layers):
        lines += [f"w{at} = {matrix}", *([f"b{at} = {bias}"] if bias else [])]
        body += [f"x = {activation or '<the activation of x>'}"] * (at > 0) + [
            f"x = x @ w{at}" + f" + b{at}" * bool(bias)
        ]
    is_box = isinstance(task.action_space, spaces.Box)
    if is_box and not settings.squash:
        more["squash"] = one_of(["clip", "tanh", "tanh_unscaled", "clip_scale"])
    body.append("return x" if is_box else "return x.argmax()")
    lines += ["def make():", "    def act(observation):", *(f"        {line}" for line in body), "    return act"]
    problem = f"{contents.path} holds loose NumPy matrices, and does not say how they make an action"
    return _recipe(
        contents, problem, "Check this against the training code and, if you trust the file,", lines, settings, more
    )


def _chain(arrays: list[Entry], width: int, outputs: int) -> list[tuple[str, str]] | None:
    """The code for each layer's [inputs, outputs] matrix and for its bias, if in the file's order they all fit."""
    layers: list[tuple[str, str]] = []
    left, is_turned = list(arrays), False
    while left:
        at = next((at for at, each in enumerate(left[:2]) if each.value.ndim == 2 and width in each.value.shape), None)
        if at is None:
            return None
        way, matrix = left.pop(at)
        if matrix.shape[0] != matrix.shape[1]:  # a square one lies as those before it do
            is_turned = matrix.shape[1] == width
        elif not layers:
            return None
        width = matrix.shape[0 if is_turned else 1]
        has_bias = bool(left) and left[0].value.shape in ((width,), (1, width), (width, 1))
        has_bias &= not (len(left) == 1 and width != outputs)  # then it is the matrix for one output
        bias = f"np.ravel(saved{left.pop(0).way})" if has_bias else ""
        layers.append((f"np.asarray(saved{way}){'.T' * is_turned}", bias))
    return layers if width == outputs else None
