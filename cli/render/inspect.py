"""What ``evalkit inspect`` prints."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evalkit._util.files import plain
from evalkit.core.spaces import describe_space
from evalkit.settings.run import RunSettings
from evalkit_cli.render.console import say, show, table
from evalkit_cli.render.messages import command_with

if TYPE_CHECKING:
    from evalkit.checkpoints.checkpoint import Checkpoint

FORMAT_VERSION = 1

_ENV_PLACEHOLDER = "ENV_ID"


def facts_of(checkpoint: "Checkpoint", run: RunSettings, arguments: Sequence[str]) -> dict[str, Any]:
    """The checkpoint as plain data. ``unknown`` maps each setting that the user must give to its value or choices."""
    unknown = {"env": _ENV_PLACEHOLDER} if checkpoint.env.get("id") is None else {}
    unknown |= checkpoint.unknown
    for key, refusal in checkpoint.refused_env.items():
        if not getattr(run.env, key):
            unknown |= dict(setting.split("=", 1) for setting in refusal.retry_with)
    if run.env.id is not None:
        unknown = {name: value for name, value in unknown.items() if name not in ("env", "env.id")}
    spaces = (checkpoint.observation_space, checkpoint.action_space)
    observation, action = (None if space is None else describe_space(space) for space in spaces)
    return {
        "format_version": FORMAT_VERSION,
        "path": run.policy.path,
        "format": checkpoint.format,
        "architecture": checkpoint.architecture or None,
        "parameters": checkpoint.parameters,
        "observation_space": observation or checkpoint.reads,
        "action_space": action or checkpoint.gives,
        "normalizer": checkpoint.normalizer,
        "env": checkpoint.env or None,
        "step": checkpoint.step,
        "side_files": [str(path) for path in checkpoint.side_files],
        "unknown": unknown,
        "command": command_with(["run", *arguments], [f"{name}={value}" for name, value in unknown.items()]),
    }


def show_facts(facts: dict[str, Any], as_json: bool) -> None:
    """Print the facts as JSON, or as a table followed by the command."""
    if as_json:
        print(json.dumps(plain(facts), indent=2))
        return
    env = dict(facts["env"] or {})
    env_id = env.pop("id", None)
    rows = {
        "format": facts["format"],
        "architecture": facts["architecture"] or "not recorded",
        "parameters": "not recorded" if facts["parameters"] is None else f"{facts['parameters']:,}",
        "observation": facts["observation_space"] or "not recorded",
        "actions": facts["action_space"] or "not recorded",
        "normaliser": facts["normalizer"] or "none found",
        "environment": ", ".join([env_id or "not recorded", *(f"{key}: {part}" for key, part in env.items() if part)]),
        "training step": None if facts["step"] is None else f"{facts['step']:,}",
        "side files": ", ".join(facts["side_files"]),
        "unknown": ", ".join(facts["unknown"]) or "nothing",
    }
    show(facts["path"], "", table(["", ""], [row for row in rows.items() if row[1]], text_columns=2), "")
    say("Fill in each unknown from the training code, then run:" if facts["unknown"] else "Run it with:")
    show(f"  {facts['command']}")
