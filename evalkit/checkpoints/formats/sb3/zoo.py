"""Reads how the RL Zoo set an agent's environment up, from its args.yml and config.yml. Imports no torch."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from evalkit._util.errors import InputError
from evalkit._util.yaml_files import read_yaml
from evalkit.checkpoints.formats.sb3.side_files import SideFiles
from evalkit.settings.command import assignment

ATARI, FRAME_STACK, TIME_FEATURE = (f"evalkit.envs.wrappers.{name}" for name in ("Atari", "FrameStack", "TimeFeature"))

_ZOO_PACKAGES = ("stable_baselines3.", "sb3_contrib.", "rl_zoo3.", "utils.")
# By class name: the built-in wrapper, and what each argument becomes there. None: it only changes the rewards.
_BUILT_IN: dict[str, tuple[str, dict[str, str | None]]] = {
    "TimeFeatureWrapper": (TIME_FEATURE, {"max_steps": "max_steps", "test_mode": "test_mode"}),
    "VecFrameStack": (FRAME_STACK, {"n_stack": "frames", "channels_order": "channels_order"}),
    "AtariWrapper": (
        ATARI,
        {name: name for name in ("noop_max", "frame_skip", "screen_size", "action_repeat_probability")}
        | {"terminal_on_life_loss": "restart_on_life_loss", "clip_reward": None},
    ),
}


@dataclass
class ZooRun:
    """What a Zoo run recorded; empty if there was none.

    Attributes:
        env: The ``env.*`` settings that are safe to apply.
        refused_env: For each ``env.*`` setting that is not, the error to raise unless the user gives their own.
        normalizes: Whether VecNormalize acted on "obs" and on "reward". Empty if the run didn't use it.
    """

    env: dict[str, Any] = field(default_factory=dict)
    refused_env: dict[str, InputError] = field(default_factory=dict)
    normalizes: dict[str, bool] = field(default_factory=dict)


def read_zoo_run(files: SideFiles) -> ZooRun:
    """Raises InputError if a file is damaged. Nothing that the files name is imported or evaluated."""
    arguments, config = _read_yaml(files.arguments), _read_yaml(files.config)
    run = ZooRun()
    kwargs_file, kwargs = (files.arguments, arguments) if arguments.get("env_kwargs") else (files.config, config)
    for setting, convert, file, recorded in (
        ("id", _env_id, files.arguments, arguments.get("env")),
        ("kwargs", _env_kwargs, kwargs_file, kwargs.get("env_kwargs")),
        ("wrappers", _wrappers, files.config, config),
    ):
        try:
            if recorded and (value := convert(recorded, file)):
                run.env[setting] = value
        except InputError as error:
            run.refused_env[setting] = error
    if config.get("normalize") and str(config["normalize"]).lower() != "false":
        # It is true, a mapping, or Python source such as "dict(norm_reward=False)".
        text = str(config["normalize"])
        run.normalizes = {part: not re.search(rf"norm_{part}\W+False", text) for part in ("obs", "reward")}
    return run


@dataclass(frozen=True)
class _PythonObject:
    """Stands for a value that only running Python could make."""

    tag: str


class _Loader(yaml.SafeLoader):
    """The Zoo dumps Python objects. Containers and class names become plain data, and the rest stay inert."""

    def construct_python(self, tag: str, node: Any) -> Any:
        if tag == "object/apply:collections.OrderedDict":
            return dict(*self.construct_sequence(node, deep=True))
        if tag == "tuple":
            return self.construct_sequence(node, deep=True)
        return tag.removeprefix("name:") if tag.startswith("name:") else _PythonObject(tag)


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.construct_python)


def _read_yaml(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    hint = "It tells how the agent's environment was set up. Repair it, or move it away and give the env.* settings."
    content = read_yaml(path, hint, _Loader)
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a mapping of settings", hint)
    return content


def _env_id(recorded: Any, file: Path | None) -> str:
    """An id that names a module passes here, and is refused where that is done for every format."""
    if isinstance(recorded, str) and re.fullmatch(r"[\w./:-]+", recorded):
        return recorded
    raise InputError(
        f"{file} gives the environment as {recorded!r}, which is no plain id",
        "A checkpoint's files cannot make evalkit run code. Name the environment yourself.",
        ["env=ID"],
    )


def _env_kwargs(recorded: Any, file: Path | None) -> dict[str, Any]:
    if isinstance(recorded, dict) and _is_plain(recorded):
        return {name: value for name, value in recorded.items() if name != "render_mode"}
    names = [name for name in recorded if str(name).isidentifier()] if isinstance(recorded, dict) else ["NAME"]
    raise InputError(
        f"the env_kwargs in {file} are not plain values: they hold Python objects, a _target_ or ${{...}}",
        "A checkpoint's files cannot make evalkit run code. Give the environment's arguments yourself.",
        [f"env.kwargs.{name}=VALUE" for name in names],
    )


def _wrappers(config: dict[str, Any], file: Path | None) -> list[dict[str, Any]]:
    named = [*_named_wrappers(config.get("env_wrapper")), *_named_wrappers(config.get("vec_env_wrapper"))]
    if config.get("frame_stack") not in (None, 0, 1):
        named.append(("stable_baselines3.common.vec_env.VecFrameStack", {"n_stack": config["frame_stack"]}))
    built_in = [_built_in(name, arguments) for name, arguments in named]
    refused = [name for (name, _), wrapper in zip(named, built_in, strict=True) if wrapper is None]
    wrappers = [wrapper or _as_named(*entry) for entry, wrapper in zip(named, built_in, strict=True)]
    if refused:
        raise InputError(
            f"{file} asks for {', '.join(refused)}, which evalkit has not built in, or not with those arguments",
            "A checkpoint's files cannot make evalkit run code. If you trust the wrapper and have it, name it "
            "yourself; if it only changes rewards, leave it out of the list.",
            [assignment("env.wrappers", [wrapper for wrapper in wrappers if wrapper])],
        )
    return wrappers


def _named_wrappers(recorded: Any) -> list[tuple[str, Any]]:
    """(class name, arguments) of each wrapper. The Zoo takes a name or {name: arguments}, alone or in a list."""
    entries = recorded if isinstance(recorded, list) else [recorded] if recorded else []
    mappings = [entry if isinstance(entry, dict) else {str(entry): None} for entry in entries]
    return [(str(name), arguments or {}) for mapping in mappings for name, arguments in mapping.items()]


def _built_in(name: str, arguments: Any) -> dict[str, Any] | None:
    class_name = name.rpartition(".")[2]
    if not (name.startswith(_ZOO_PACKAGES) and class_name in _BUILT_IN and isinstance(arguments, dict)):
        return None
    target, names = _BUILT_IN[class_name]
    simple = all(isinstance(value, int | float) or value in (None, "first", "last") for value in arguments.values())
    if not simple or not arguments.keys() <= names.keys():
        return None
    return {"_target_": target} | {ours: value for key, value in arguments.items() if (ours := names[key])}


def _as_named(name: str, arguments: Any) -> dict[str, Any]:
    """A foreign wrapper as the user would name it, less whatever is not fit to be pasted."""
    if not re.fullmatch(r"[\w.]+", name):
        return {}
    target = re.sub(r"^gym_minigrid\.", "minigrid.", re.sub(r"^gym\.", "gymnasium.", name))
    return {"_target_": target, **(arguments if isinstance(arguments, dict) and _is_plain(arguments) else {})}


def _is_plain(value: Any) -> bool:
    try:
        text = json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        return False
    return "${" not in text and '"_target_"' not in text
