"""What evalkit makes of ``hydra.*``: a few keys have a meaning here, most can do no harm, and the rest are refused."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError, did_you_mean
from evalkit.settings.command import assignment
from evalkit.settings.parsing import dotted, merge, require

FOLDERS = ("hydra.run.dir", "hydra.sweep.dir")
PARAMS = "hydra.sweeper.params"
USED = (*FOLDERS, "hydra.mode", PARAMS)

# They set up Hydra's logs and help, or are only there to be referred to.
_HARMLESS = (
    *("job_logging", "hydra_logging", "verbose", "output_subdir", "output", "help", "hydra_help", "env"),
    *("job.name", "job.config", "job.env_copy", "sweep.subdir", "sweeper.max_batch_size"),
)
_INSTEAD = {
    "launcher": "evalkit spreads jobs itself: over the cores (workers=N), or over a cluster with executor=ray.",
    "sweeper": "evalkit plays every combination of -m or hydra.sweeper.params. evaluator=race drops poor ones early.",
    "job.chdir": "Paths are always relative to the working directory, and results go to out=. Leave it out.",
    "job.env_set": "Set environment variables in the shell.",
    "searchpath": "Name each folder of presets with --config-dir.",
    "callbacks": "Read result.json, or call evalkit.evaluate from Python.",
}


def check(section: Any, choices: Mapping[str, Any]) -> None:
    """Refuse what evalkit would not do."""
    require(isinstance(section, Mapping), "hydra", "a mapping, as in hydra.run.dir=DIR", section)
    groups = {key: name for key, name in choices.items() if key.startswith("hydra/") and name != "basic"}
    given = dotted(section, "hydra.")
    for typed, value in (groups | given).items():
        key = typed.replace("/", ".")
        if value in (None, False, []) or _is_under(key, *USED, *(f"hydra.{name}" for name in _HARMLESS)):
            continue
        hint = next((hint for name, hint in _INSTEAD.items() if _is_under(key, f"hydra.{name}")), "")
        hint = hint or did_you_mean(key, USED) or f"It takes {', '.join(USED)}."
        raise InputError(f"evalkit does not take {typed}={value}", hint)
    mode = given.get("hydra.mode")
    require(str(mode).upper() in ("NONE", "RUN", "MULTIRUN"), "hydra.mode", "RUN or MULTIRUN", mode)


def is_multirun(section: Mapping[str, Any]) -> bool:
    return str(section.get("mode")).upper() == "MULTIRUN"


def sweep_arguments(section: Mapping[str, Any]) -> list[str]:
    """``hydra.sweeper.params``, as they would be typed."""
    params = (section.get("sweeper") or {}).get("params") or {}
    require(isinstance(params, Mapping), PARAMS, "a mapping, such as {seed: '0,1'}", params)
    return [
        f"{key}={value}" if isinstance(value, str) else assignment(key, value) for key, value in dotted(params).items()
    ]


def out_of(data: Mapping[str, Any], typed: Mapping[str, Any], multirun: bool) -> Any:
    """The output folder. What is typed goes over what files say, and there ``out`` goes over Hydra's folders."""
    own, other = FOLDERS[::-1] if multirun else FOLDERS
    given = dotted({"hydra": data.get("hydra") or {}})
    if "out" not in typed and (own in typed or other in typed):
        return given.get(own if own in typed else other)
    return data.get("out") if "out" in typed or data.get("out") is not None else given.get(own)


def context(
    section: Mapping[str, Any], choices: Mapping[str, Any], typed: Mapping[str, Any], multirun: bool, name: str | None
) -> dict[str, Any]:
    """What ``${hydra:...}`` may refer to."""
    left_out = dotted(section).get("job.config.override_dirname.exclude_keys") or []
    overrides = (
        f"{key}={value}" for key, value in typed.items() if key not in (*left_out, "out") and "hydra" not in key
    )
    job = {"name": "evalkit", "config_name": name, "override_dirname": ",".join(sorted(overrides))}
    folder = "${hydra.sweep.dir}" if multirun else "${hydra.run.dir}"
    runtime = {"cwd": str(Path.cwd()), "choices": dict(choices), "output_dir": folder}
    return merge({"job": job, "runtime": runtime}, section)


def _is_under(key: str, *names: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)
