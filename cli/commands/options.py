"""The options that several commands take."""

from typing import Annotated

import typer

Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings; see below.", show_default=False)
]
Config = Annotated[
    list[str] | None, typer.Option("--config", metavar="FILE", help="Read settings from a YAML file. May be repeated.")
]
ConfigDirs = Annotated[
    list[str] | None,
    typer.Option("--config-dir", metavar="DIR", help="Add your own presets, such as DIR/env/mine.yaml."),
]
ShowConfig = Annotated[bool, typer.Option("--cfg", help="Print the composed settings, and run nothing.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print no table and no progress; warnings remain.")]
