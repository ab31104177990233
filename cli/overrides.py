"""Reads the ``key=value`` arguments. Paths are taken as typed; all else goes through Hydra's grammar."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Glob, Override, QuotedString
from hydra.errors import HydraException

from evalkit._util.errors import InputError, is_open
from evalkit._util.files import existing
from evalkit.jobs.limits import MAX_JOBS
from evalkit.settings.command import is_path
from evalkit.settings.files import given_twice, replaced_sweep, require_unambiguous
from evalkit_cli.hydra_keys import FOLDERS, PARAMS

# Quoted text, an interpolation, a bracket, or a key of a mapping.
_PIECE = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|\$\{[^}]*\}|[][{}]|(?<=[{,])\s*([^][{}:,'"\s]+)\s*:""")
_KEY = r"[A-Za-z_][\w.-]*"
# With a slash or an @, only the choice of a preset: runs/lr=0.1/*.pt is a path.
_GROUP = r"hydra/[\w/]+(?==)|[A-Za-z_][\w/-]*(?:@[\w.]+)?(?==[\w,-]+$)"
_ASSIGNMENT = re.compile(rf"\+{{0,2}}({_KEY}|{_GROUP})=.*|~({_KEY}|hydra/[\w/]+|{_GROUP})(?:=.*)?", re.DOTALL)


@dataclass(frozen=True)
class Axis:
    """A setting and the values given for it: one, unless it is swept. A key that is to be removed has its ~.

    ``added_to``: If it was typed with one +, the values that were typed for it before.
    """

    key: str
    values: list[Any]
    swept: bool = False
    added_to: list[Any] | None = None


def key_of(argument: str) -> str | None:
    """The setting that an argument assigns or removes, or None if it is a bare path."""
    match = _ASSIGNMENT.fullmatch(argument)
    return match[1] or match[2] if match and (is_path(match[1] or "") or not existing(argument)) else None


def value_of(text: str) -> Any:
    """What ``text`` would mean after ``key=``."""
    override = _parse(text)
    return text if override is None or override.is_sweep_override() else override.value()


def read_overrides(
    arguments: Sequence[str],
    multirun: bool,
    presets: Callable[[str], list[str]],
    attempt: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> list[Axis]:
    """An axis for each setting. A later value replaces an earlier one, but policies add up to a sweep.

    Args:
        presets: The names in a group, which ``glob()`` chooses from.
        attempt: Goes around each argument, and may pass over its error.
    """
    axes: dict[str, Axis] = {}
    for argument in arguments:
        with attempt():
            axis = _read(argument, multirun, presets)
            if re.match(r"\+\w", argument):
                earlier = axes.get(axis.key, Axis(axis.key, []))
                axis = replace(axis, added_to=[*(earlier.added_to or []), *earlier.values])
            if axis.key == "policy" and "policy" in axes:
                axis = Axis("policy", axes["policy"].values + axis.values, swept=True)
            elif axis.key in axes and axes[axis.key].swept:
                raise replaced_sweep(axis.key, axis.key)
            elif not axis.swept:
                axes.pop(axis.key, None)  # it takes effect after whatever was typed between the two
            axes[axis.key] = axis
    return list(axes.values())


def _read(argument: str, multirun: bool, presets: Callable[[str], list[str]]) -> Axis:
    key, text = key_of(argument), argument.partition("=")[2]
    if key is None or ("/" in key and not key.startswith("hydra/") and not presets(key.partition("@")[0])):
        return Axis("policy", [_bare_policy(argument, presets)])
    if argument.startswith("~"):
        return Axis(f"~{key}", [value_of(text) if text else None])
    if key.startswith(f"{PARAMS}."):
        return Axis(key, [value_of(text)])
    return _axis(key, text, multirun and not key.startswith("hydra"), presets)


def _bare_policy(argument: str, presets: Callable[[str], list[str]]) -> str:
    if existing(argument) or re.search(r"[/\\*?:]|\.\w+$", argument) or argument in presets("policy"):
        return argument
    guess = f"env={argument}" if argument in presets("env") or re.search(r"-v\d+$", argument) else "episodes=100"
    raise InputError(f"{argument!r} is neither a file nor a setting", f"Write settings as key=value, such as {guess}.")


def _axis(key: str, text: str, multirun: bool, presets: Callable[[str], list[str]]) -> Axis:
    if is_open(text) and key.startswith(("policy", "baseline", "env.id")) and not existing(text):
        raise InputError(f"{key} is still to be filled in", f"Put the training code's choice in place of {text}.")
    if (is_path(key) or key in FOLDERS) and not (key == "scenarios" and text.startswith("{")):
        return _path_axis(key, text, multirun, presets)
    override = _parse(text)
    if override is None:
        if text.startswith(("[", "{", "'", '"')) or re.match(r"\w+\(", text):
            raise InputError(
                f"cannot read the value of {key}: {text}",
                "Lists look like [1,2], mappings like {a:1,b:2} and ranges like range(0,5). Quote them for the shell.",
            )
        return Axis(key, [text])
    _require_plain(key, override._value, is_whole=True)
    _require_each_key_once(key, text)
    if not override.is_sweep_override():
        return Axis(key, [override.value()])
    if not multirun:
        raise InputError(
            f"{key}={text} is a sweep",
            "Add -m to run each value. A list goes in [brackets], and a number has no commas.",
        )
    return Axis(key, _sweep_values(key, override, presets), swept=True)


def _require_plain(key: str, value: Any, is_whole: bool = False) -> None:
    """``value`` is as Hydra's parser gives it, in which quoted text is no ``str``."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _require_plain(f"{key}.{name}", item)
    elif isinstance(value, ChoiceSweep):
        for item in value.list:
            _require_plain(key, item)
    elif isinstance(value, str):
        require_unambiguous(key, value, can_retry=is_whole)


def _require_each_key_once(key: str, text: str) -> None:
    """Hydra's parser keeps the last."""
    opened: list[set[str] | None] = []
    for piece in _PIECE.finditer(text):
        if piece[0] in ("[", "{"):
            opened.append(set() if piece[0] == "{" else None)
        elif piece[0] in ("]", "}"):
            del opened[-1:]
        elif piece[1] and opened and (names := opened[-1]) is not None:
            if piece[1] in names:
                raise given_twice(f"{piece[1]} in {key}")
            names.add(piece[1])


def _path_axis(key: str, text: str, multirun: bool, presets: Callable[[str], list[str]]) -> Axis:
    if existing(text):
        return Axis(key, [text])
    if not text:
        raise InputError(f"{key}= has no value", "If it comes from a shell variable, check that this is set.")
    override = _parse(text)
    if override is not None and isinstance(override._value, QuotedString):
        return Axis(key, [override.value()])
    if multirun and key != "out":
        if override is not None and override.is_sweep_override() and re.match(r"\w+\(|['\"]", text):
            return Axis(key, [str(value) for value in _sweep_values(key, override, presets)], swept=True)
        if len(parts := re.split(r",(?![^{]*\})", text)) > 1:  # ${oc.env:CKPT,demo} is one
            return Axis(key, parts, swept=True)
    elif "," in text and all(existing(part) or part in presets(key) for part in text.split(",")):
        raise InputError(f"{key}={text} is a sweep", "Add -m to run each value.")
    return Axis(key, [None if text == "null" else text])


def _sweep_values(key: str, override: Override, presets: Callable[[str], list[str]]) -> list[Any]:
    if isinstance(override._value, Glob):
        values: list[Any] = override._value.filter(presets(key))
    elif override.is_discrete_sweep():
        values = list(islice(override.sweep_iterator(Override._convert_value), MAX_JOBS + 1))
    else:
        raise InputError(f"{key} is swept over an interval", "List the values, or use range(start,stop,step).")
    if not values:
        raise InputError(f"the sweep over {key} has no values", "`evalkit list` shows what glob() chooses from.")
    return values


@cache
def _parse(text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([f"key={text}"])[0]
    except (HydraException, RecursionError):
        return None
