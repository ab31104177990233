"""The shipped presets, read as plain YAML, and the shorthands that need none."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

PRESETS = Path(str(files("evalkit_configs")))

# What `group=value` sets when the value names no preset.
SHORTHANDS = {"env": "id", "policy": "path", "device": "name", "evaluator": "name"}


def preset_names(group: str, folder: Path = PRESETS) -> list[str]:
    """The presets of one group in a config folder."""
    return sorted(path.stem for path in (folder / group).glob("*.yaml"))


def group_settings(group: str, value: str) -> dict[str, Any]:
    """The settings that ``group=value`` stands for: a shipped preset's, or else the shorthand's."""
    if value in preset_names(group):
        return yaml.safe_load((PRESETS / group / f"{value}.yaml").read_text(encoding="utf-8"))
    return {SHORTHANDS[group]: value}
