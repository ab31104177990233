"""The arguments of a user's class that can be told from the task's spaces, or from the shapes of its weights."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from evalkit._util.errors import Notice
from evalkit.checkpoints.names import words
from evalkit.policies.task import Task

Meaning = Literal["observations", "actions", "bound", "env", "width", "idle"]

_MAX_TRIALS = 100
_SIZE = r"(dim(ension)?s?|sizes?|shape|spaces?|num|count|n|len|features?)"
_FRAMES = r"(in|input|n|num)_(channels|frames)"
_SIZE_OF = r"(n|nb|num|number_of|dim|d)_?{0}(_{1})?|{0}(_?{1}){{1,2}}|{2}"
_MEANINGS: dict[Meaning, str] = {
    "observations": _SIZE_OF.format(
        "(obs|observations?|states?|inputs?|in|s|o)", _SIZE, f"inputs|(n|num)_features|{_FRAMES}"
    ),
    "actions": _SIZE_OF.format("(actions?|acts?|outputs?|out|a)", _SIZE, "outputs|actions"),
    "bound": r"max_?act(ion)?|(action|act|a)_(max|high|bound|limit|lim)",
    "env": r"envs?",
    "width": r"(?!.*(act|nonlin|fn|norm|drop)).*(hid|width|units|neurons|nodes).*|(fc|h|l|layer)_?\d*(_dims?|_sizes?)?",
    "idle": r"(random_)?seed|device|lr|learning_rate|init_w|dropout|log_(std|sig)_(min|max|init)|(min|max)_log_std",
}
# For arguments that can't change what loaded weights compute.
_IDLE = {"seed": 0, "random_seed": 0, "device": "cpu", "lr": 1e-3, "learning_rate": 1e-3}


def meaning_of(name: str) -> Meaning | None:
    """What people mean by an argument of this name."""
    plain = "_".join(words(name))
    return next((meaning for meaning, pattern in _MEANINGS.items() if re.fullmatch(pattern, plain)), None)


def is_told(name: str, has_default: bool) -> bool:
    """Whether a class with this argument is sure to be built as in training, if its weights then fit."""
    meaning = meaning_of(name)
    if meaning == "idle":
        return has_default or name in _IDLE
    return meaning is not None and not (meaning == "bound" and has_default)


def trials(
    factory: Callable[..., Any], task: Task, given: Mapping[str, Any], widths: list[int] | None
) -> Iterator[list[dict[str, Any]]]:
    """Groups of arguments to try in turn. Those in a group differ in their widths, so only one of them may fit.

    Args:
        widths: Those of the saved layers in their order, or None if there are no weights to check a width against.
    """
    wanted = [each for each in inspect.signature(factory).parameters.values() if each.name not in given]
    named = [each for each in wanted if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    required = [each.name for each in named if each.default is each.empty or each.name in _spaces(task)]
    if widths is None and not inspect.isclass(factory):  # a function of "inputs" is no factory at all
        yield [{name: space for name, space in _spaces(task).items() if name in required}]
        return
    sizes = [each.name for each in named if meaning_of(each.name) in ("observations", "actions", "width")]
    for names in dict.fromkeys([tuple(required), *[tuple(dict.fromkeys(required + sizes))] * (widths is not None)]):
        forms = {name: found for name in names if (found := _forms(name, task, widths is not None))}
        free = [name for name in names if widths and meaning_of(name) == "width"]
        distinct = list(dict.fromkeys(widths or ()))
        # No layer has the last width. If that fits too, the weights say nothing of the argument.
        numbers: list[Any] = [*distinct, sum(distinct) + 1]
        lists = [(widths or [])[:end] for end in range(1, len(widths or ()) + 1)]
        for form in product(*forms.values()):
            for choices in [numbers, lists][: 1 + (len(free) == 1)]:
                if len(choices) ** len(free) <= _MAX_TRIALS:
                    known = dict(zip(forms, form, strict=True))
                    yield [known | dict(zip(free, each, strict=True)) for each in product(choices, repeat=len(free))]


def defaults_kept(factory: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that stand, and that training may have changed with no trace in the weights."""
    left = (each for each in inspect.signature(factory).parameters.values() if each.name not in given)
    return {each.name: each.default for each in left if meaning_of(each.name) in (None, "bound")}


def other_bound(defaults: Mapping[str, Any], task: Task) -> list[Notice]:
    """Warnings for a default such as max_action's that is not the bound of these actions."""
    return [
        Notice(
            "doubtful_reading",
            f"The class keeps its default {name}={value}, but {task.env_id}'s actions reach {bound:g}. Give the value "
            f"that training did: policy.kwargs.{name}={bound:g}, if it passed the bound.",
        )
        for name, value in defaults.items()
        if meaning_of(name) == "bound" and isinstance(value, int | float)
        for bound in _forms(name, task, has_weights=True)
        if not np.isclose(bound, value)
    ]


def worth_saying(arguments: Mapping[str, Any]) -> str:
    """The arguments that are numbers, as they would be written in a call."""
    said = (name for name, value in arguments.items() if isinstance(value, int | float | tuple | list))
    return ", ".join(f"{name}={arguments[name]}" for name in said)


def _spaces(task: Task) -> dict[str, Any]:
    return {"observation_space": task.observation_space, "action_space": task.action_space}


def _forms(name: str, task: Task, has_weights: bool) -> list[Any]:
    """The ways in which people write what this argument stands for, the likeliest first. Empty if it can't be told."""
    meaning, actions = meaning_of(name), task.action_space
    if meaning in ("observations", "actions"):
        space = task.observation_space if meaning == "observations" else actions
        size = spaces.flatdim(space)
        forms: list[Any] = [size, space.shape or (size,)]
        forms = forms[::-1] if "shape" in name else forms
        if len(space.shape or ()) == 3:  # for images it may be the number of frames
            forms.insert(0 if re.fullmatch(_FRAMES, name) else 2, min(space.shape))  # type: ignore[arg-type]
        return [space, *forms] if "space" in name.lower() and not re.search("dim|size", name) else forms
    if meaning == "bound" and isinstance(actions, spaces.Box) and actions.is_bounded():
        ends = np.unique([*actions.high.flat, *-actions.low.ravel()])
        return [float(ends[0])] if len(ends) == 1 else []
    if meaning == "env":
        return [SimpleNamespace(**_spaces(task), **{f"single_{key}": space for key, space in _spaces(task).items()})]
    return [_IDLE[name]] if name in _IDLE and (has_weights or name == "device") else []
