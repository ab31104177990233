"""Patterns such as ``runs/{env}/{method}/seed_{run}/*.zip``: the glob that one stands for, and what it captures."""

import fnmatch
import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, takewhile
from pathlib import Path, PurePath

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import existing, expanded
from evalkit._util.wording import listed
from evalkit.jobs.step_names import COUNT

NAMES = ("env", "method", "run", "step")

_BRACED = re.compile(r"(?<!\$)\{(\w+)\}")
_PLACEHOLDER = rf"\{{(?:{'|'.join(NAMES)})\}}"
_TOKEN = re.compile(rf"({_PLACEHOLDER}|(?:(?<=/)|^)\*\*(?:/|$)|\*+|\?|\[[^]/]+\])")
# Names such as CartPole-v1_ppo_lstm_3 can be cut in many places. The likeliest kinds of part are tried first.
_AN_ID, _A_NUMBER = r"[^/]+-v\d+(?!\d)", r"(?<!\d)\d+(?!\d)"
_READINGS: list[dict[str, str]] = [{"env": _AN_ID, "run": _A_NUMBER}, {"run": _A_NUMBER}, {"env": _AN_ID}, {}]


def placeholders_in(name: str | None) -> list[str]:
    """Whatever words are in braces, known or not. A file that exists is itself, whatever its name."""
    found = _BRACED.findall(name or "")
    return [] if not found or str(name).startswith("hf://") or existing(str(name)) else found


def filled(text: str, values: dict[str, str]) -> str:
    return _BRACED.sub(lambda match: values.get(match[1], match[0]), text)


def as_glob(pattern: str) -> str:
    return re.sub(rf"(?:\**{_PLACEHOLDER})+\**", "*", pattern)


def captured(pattern: str, path: str) -> dict[str, str] | None:
    """The parts of a path that the pattern's glob found. None if it does not fit, as when a {step} is no number.

    Raises:
        InputError: It fits in two ways.
    """
    for greedy, lazy in _expressions(pattern):
        if first := greedy.fullmatch(path):
            ours, other = first.groupdict(), (lazy.fullmatch(path) or first).groupdict()
            if name := next((name for name in ours if ours[name] != other[name]), None):
                raise InputError(
                    f"{pattern} fits {path} in two ways: {{{name}}} could be {ours[name]} or {other[name]}",
                    "Spell out more of the name around it, or give a policy= for each method.",
                )
            if "step" in ours and "run" not in ours:  # all that differs only by its step is one run
                ours["run"] = f"{path[: first.start('step')]}*{path[first.end('step') :]}"
            return ours
    return None


def no_match(pattern: str) -> InputError:
    """Says at which part of the pattern the matches end, and what is there instead."""
    message, parts = f"no checkpoint matches {pattern}", expanded(pattern).parts
    if unknown := [name for name in placeholders_in(pattern) if name not in NAMES]:
        known = [f"{{{name}}}" for name in NAMES]
        close = did_you_mean(f"{{{unknown[0]}}}", known)
        return InputError(message, f"{{{unknown[0]}}} is no placeholder. {close or f'There are {listed(known)}.'}")
    for depth in range(len(parts) - 1, 0, -1):
        above = as_glob(str(PurePath(*parts[:depth])))
        if folders := [Path(name) for name in islice(glob.iglob(f"{above}/", recursive=True), 100)]:  # noqa: PTH207
            there = sorted({path.name for folder in folders for path in islice(folder.glob("[!.]*"), 100)})
            found = f"There is {listed(there, 6)}." if there else "It is empty."
            return InputError(message, f"Nothing in {PurePath(*parts[:depth])} is like {parts[depth]}. {found}")
    return InputError(message, f"Check the path; the working directory is {Path.cwd()}.")


def fixed_folder(pattern: str) -> str:
    """The folders that all matches lie in; "" for the working directory."""
    return "/".join(takewhile(lambda part: not _TOKEN.search(part), pattern.split("/")[:-1]))


def fixed_name(pattern: str) -> str:
    """The last folder that the pattern spells out above its runs; "" if there is none."""
    above = takewhile(lambda part: "{run}" not in part, pattern.split("/")[:-1])
    return next((part for part in reversed([*above]) if part.strip(".~") and not _TOKEN.search(part)), "")


def empty_folders(pattern: str, paths: Iterable[str]) -> list[str]:
    """The folders that would be a task's, a method's or a run's, and in which none of the matches lies."""
    parts = expanded(pattern).parts[:-1]
    depth = max((at for at, part in enumerate(parts, 1) if re.search(r"\{(env|method|run)\}", part)), default=0)
    if not depth or "**" in parts[:depth]:
        return []
    used = {PurePath(path).parts[:depth] for path in paths}
    folders = glob.glob(f"{as_glob(str(PurePath(*parts[:depth])))}/")  # noqa: PTH207
    return sorted(str(PurePath(folder)) for folder in folders if PurePath(folder).parts not in used)


def run_folder(pattern: str, path: str) -> str:
    """The folder of ``path`` that the part of the pattern with {run} matched; "" if that is no folder's."""
    parts = expanded(pattern).parts[:-1]
    depth = next((at for at, part in enumerate(parts, 1) if "{run}" in part), 0)
    return str(PurePath(*PurePath(path).parts[:depth])) if depth and "**" not in parts[:depth] else ""


@cache
def _expressions(pattern: str) -> list[tuple[re.Pattern[str], ...]]:
    """For each reading, one expression whose placeholders take all that they can, and one whose wildcards do."""
    tokens = _TOKEN.split(str(expanded(pattern)))
    return [
        tuple(re.compile("".join(_translated(tokens, kinds, *greed)), re.DOTALL) for greed in (("", "?"), ("?", "")))
        for kinds in _READINGS
    ]


def _translated(tokens: Sequence[str], kinds: dict[str, str], capture: str, wildcard: str) -> Iterator[str]:
    for position, token in enumerate(tokens):
        name = token[1:-1]
        if position % 2 == 0:
            yield re.escape(token)
        elif token.startswith("{") and token in tokens[:position]:
            yield f"(?P={name})"
        elif token.startswith("{"):
            kind = f"(?i:{COUNT})" if name == "step" else kinds.get(name, "[^/]+")
            yield f"(?P<{name}>{kind.replace('[^/]+', f'[^/]+{capture}')})"
        elif token.startswith("*"):
            yield ("(?:[^/]+/)*" if token == "**/" else "[^/]*") + wildcard
        else:
            yield f"(?!/){fnmatch.translate(token)[:-2]}"
    yield "(?:/.*)?"  # a folder stands for the checkpoints in it
