"""``evalkit list``."""

from pathlib import Path
from typing import Annotated

import typer

from evalkit_cli.commands.options import ConfigDirs
from evalkit_cli.exits import Exit


def list_presets(
    context: typer.Context,
    group: Annotated[
        str | None, typer.Argument(help="Only this group, such as env; or plugins.", show_default=False)
    ] = None,
    config_dirs: ConfigDirs = None,
) -> int:
    """Show the presets, or the plugins."""
    from evalkit._util.errors import InputError, did_you_mean
    from evalkit._util.files import require_exists
    from evalkit.core import plugins
    from evalkit.settings.presets import PRESETS, plugin_folders
    from evalkit_cli.render.console import show, table
    from evalkit_cli.render.messages import show_warnings

    added = plugin_folders()
    show_warnings(plugins.failures())
    if group == "plugins":
        found = [(each.name, f"{each.package} {each.version}", plugins.summary(each)) for each in plugins.installed()]
        show(table(["Plugin", "Package", "Adds"], found, text_columns=3) if found else "No plugins are installed.")
        return Exit.OK
    folders = [*reversed(added), PRESETS, *map(require_exists, reversed(config_dirs or []))]
    files = {(path.parent.name, path.stem): path for folder in folders for path in folder.glob("*/*.yaml")}
    groups = sorted({name for name, _ in files})
    if group is not None and group not in groups:
        raise InputError(
            f"unknown group {group!r}", did_you_mean(group, [*groups, "plugins"]) or f"Try {', '.join(groups)}."
        )
    for name in [group] if group else groups:
        rows = [(preset, _describe(path)) for (owner, preset), path in sorted(files.items()) if owner == name]
        if name == "evaluator":
            rows += [
                (own, f"From {each.module}")
                for own, each in plugins.additions(name).items()
                if (name, own) not in files
            ]
        show(table([f"{name}=", ""], rows, text_columns=2), "")
    return Exit.OK


def _describe(preset: Path) -> str:
    """The comment that a preset opens with, after the id of its environment if it has one."""
    from evalkit._util.files import read_text

    lines = read_text(preset).splitlines()
    ids = [line.removeprefix("id:").strip() for line in lines if line.startswith("id:")]
    comments = [line.lstrip("# ") for line in lines[:1] if line.startswith("#") and "@package" not in line]
    return ": ".join(ids + comments)
