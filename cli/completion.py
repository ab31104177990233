"""Completes settings and presets, for the scripts that ``--install-completion`` puts in bash, zsh and fish.

Typer completes the commands and options. It would split ``env=ca`` in bash, and put a space after ``gate.``.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, get_origin

from evalkit_cli.arguments import FILE_OPTIONS, parts_of, spelled_out

_GOES_ON = ("=", ".", "/")


def complete(environ: Mapping[str, str]) -> int | None:
    """Print the answer that the shell's script asks for, and give the exit code. None leaves it to Typer."""
    shell = environ.get("_EVALKIT_COMPLETE", "").removeprefix("complete_")
    if shell not in ("bash", "zsh", "fish"):
        return None
    words = _bash_words(environ) if shell == "bash" else _words(environ.get("_TYPER_COMPLETE_ARGS", ""))
    *before, word = words[1:] or [""]
    if not set(before[:1]) & {"run", "train", "inspect"} or word.startswith("-"):
        return None
    found = candidates(before, word)
    if shell == "bash":
        # Bash replaces only what follows the last =, and adds a space unless it has two words to choose from.
        found = [each[word.rfind("=") + 1 :] for each in found]
        print("\n".join([*found, f"{found[0]} "] if len(found) == 1 and found[0].endswith(_GOES_ON) else found))
    elif shell == "zsh":
        rests = (each[word.rfind("=") + 1 :] for each in found)
        calls = [shlex.join(["compadd", *["-S", ""] * each.endswith(_GOES_ON), "--", each]) for each in rests]
        print("; ".join(["compset -P '*='", *(calls or ["_files"])]))
    elif environ.get("_TYPER_COMPLETE_FISH_ACTION") == "is-args":
        return 0 if found else 1
    else:
        print("\n".join(found))
    return 0


def candidates(before: Sequence[str], word: str) -> list[str]:
    """What ``word`` may become, whole. With none, the shell completes a file's name."""
    option = spelled_out(["run", before[-1]])[-1]
    files = parts_of(before).config_files(lenient=True)
    if option in (*FILE_OPTIONS, "--cfg") and (option != "--cfg" or (word and "job".startswith(word))):
        names = {"--config-name": files.primary_names(), "--cfg": ["job"]}.get(option, [])
        return [name for name in names if name.startswith(word)]
    from evalkit.settings.command import is_path
    from evalkit.settings.presets import SHORTHANDS, preset_names
    from evalkit_cli.schema import words_for

    sign, key, equals, typed = re.fullmatch(r"([+~]*)([^=]*)(=?)(.*)", word, re.DOTALL).groups()  # type: ignore[union-attr]
    settings = _settings(before[0], key)
    if equals:
        done, comma, last = typed.rpartition(",")
        is_player = key in ("baseline", "opponent") or re.fullmatch(r"team\.[^.]+", key)
        values = files.presets("policy" if is_player else key) or words_for(settings.get(key, ()))
        values = [value for value in values if value.startswith(last)]
        if values and is_path(key):
            values += sorted(path.name + "/" * path.is_dir() for path in Path().glob(f"{last}*" if last else "[!.]*"))
        return [f"{sign}{key}={done}{comma}{value}" for value in values]
    own = [group for group in files.groups() if not preset_names(group) or (group, before[0]) == ("tuning", "train")]
    names = {f"{group}=" for group in own} | {"hydra.run.dir=", "hydra.sweep.dir=", "hydra.mode="}
    for name, options in settings.items():
        holds = [is_dataclass(each) or get_origin(each) is dict for each in options if each is not type(None)]
        names |= {f"{name}."} if any(holds) else set()
        names |= {f"{name}="} if not all(holds) or name in SHORTHANDS or files.presets(name) else set()
    # One level at a time.
    steps = {key + re.sub(r"(?<=\.).*", "", name[len(key) :]) for name in names if name.startswith(key) and name != key}
    return sorted(sign + (step.removesuffix("=") if sign == "~" else step) for step in steps)


def _settings(command: str, key: str) -> dict[str, tuple[Any, ...]]:
    from evalkit_cli.schema import types_of

    if command == "train":
        from evalkit.settings.train import TrainSettings

        return types_of(TrainSettings)
    from evalkit.core.registry import EVALUATORS
    from evalkit.settings.run import RunSettings

    own = [EVALUATORS[name].settings for name in EVALUATORS.built_in] if key.startswith("evaluator.") else []
    return types_of(RunSettings) | {f"evaluator.{name}": each for cls in own for name, each in types_of(cls).items()}


def _words(line: str) -> list[str]:
    """The last is the one at the cursor, which may be empty or inside quotes."""
    for closing in ("", "'", '"'):
        with suppress(ValueError):
            *words, last = shlex.split(f"{line}\0{closing}")
            return [*words, last.removesuffix("\0")]
    return []


def _bash_words(environ: Mapping[str, str]) -> list[str]:
    """Bash has cut them at each = and colon, and gives the pieces one to a line."""
    pieces = environ.get("COMP_WORDS", "").split("\n")[: int(environ.get("COMP_CWORD", "0")) + 1]
    words = re.sub(r"\n([=:]+)(\n|\Z)", r"\1", "\n".join(pieces)).split("\n")
    return [word.strip("'\"") for word in words]
