"""The values that a run will use, where its settings leave them open: for ``--cfg`` and for ``${...}``."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evalkit._util.files import existing
from evalkit.settings.files import settings_yaml
from evalkit.settings.run import RunSettings
from evalkit_cli.interpolation import escaped

_NULL = "# null: off, or left to the checkpoint, the environment or a suite.\n"


def in_force(settings: Any, typed: Collection[str] = ()) -> dict[str, Any]:
    """Plain data that gives the same run. ``typed`` has the names of the settings that the user gave."""
    data = asdict(settings)
    if not isinstance(settings, RunSettings):
        return data
    baseline = existing(settings.baseline_policy.path or "")
    lends_seeds = baseline and (baseline.suffix.lower() == ".json" or Path(baseline, "result.json").exists())
    if not lends_seeds and not settings.env_seeds:
        data["seed"] = settings.seed or 0
    if not lends_seeds and not settings.suite.is_on and not settings.scenarios and "{" not in str(settings.env.starts):
        data["episodes"] = settings.episodes or settings.planned_episodes
    if settings.suite.is_on:  # a default that is spelled out would go over the task's own value
        data["env"] = {name: value for name, value in data["env"].items() if any(_is(each, name) for each in typed)}
        if "rank_by" not in typed:
            del data["rank_by"]
    return data


def as_yaml(runs: list[dict[str, Any]]) -> str:
    """A document for each run, which ``--config`` reads back."""
    return "---\n".join(_NULL * ("policy" in data) + settings_yaml(escaped(data)) for data in runs)


def _is(typed: str, name: str) -> bool:
    return typed.split(".")[:2] == ["env", name]
