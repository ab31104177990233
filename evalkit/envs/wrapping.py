"""Applies the wrappers that a setting lists."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium

from evalkit._util.imports import import_object, instantiated
from evalkit.settings.parsing import require


def wrapper_named(entry: Mapping[str, Any]) -> partial[gymnasium.Env]:
    arguments = dict(entry)
    target = import_object(name := arguments.pop("_target_"))
    arguments.pop("_partial_", None)  # which a wrapper always is
    require(callable(target), "a wrapper's _target_", "a class or a function", name)
    return partial(target, **arguments)


def wrapped(env: gymnasium.Env, wrappers: Sequence[partial[gymnasium.Env]]) -> gymnasium.Env:
    for wrap in wrappers:
        env = wrap.func(env, **instantiated(copy.deepcopy(wrap.keywords)))
        if not isinstance(env, gymnasium.Env):
            raise TypeError(f"the wrapper {wrap.func} gave a {type(env).__name__}, not an environment")
    return env
