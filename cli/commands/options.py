"""The options that several commands take."""

from typing import Annotated

import typer

Settings = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings; see below.", show_default=False)
]
Config = Annotated[
    list[str] | None, typer.Option("--config", metavar="FILE", help="Read settings from a YAML file. May be repeated.")
]
ConfigDirs = Annotated[
    list[str] | None,
    typer.Option("--config-dir", "-cd", metavar="DIR", help="Add your own presets, such as DIR/env/mine.yaml."),
]
ConfigPath = Annotated[
    str | None, typer.Option("--config-path", "-cp", metavar="DIR", help="The same, and read DIR/config.yaml.")
]
ConfigName = Annotated[
    str | None, typer.Option("--config-name", "-cn", metavar="NAME", help="Read NAME.yaml from those folders.")
]
Multirun = Annotated[bool, typer.Option("--multirun", "-m", help="Sweep over a,b and range(0,5).")]
ShowConfig = Annotated[bool, typer.Option("--cfg", help="Print the settings in force and run nothing; also --cfg job.")]
# What arguments.spelled_out makes of --cfg job.
ShowJobConfig = Annotated[bool, typer.Option("--cfg-job", "--cfg-all", hidden=True)]


def _only_with_cfg(context: typer.Context, given: bool) -> None:
    if given and not any(argument.startswith("--cfg") for argument in context.obj.arguments):
        raise typer.BadParameter("it goes with --cfg job, which always resolves.")


def _refused(given: bool) -> None:
    if given:
        problem = "it takes job or all. Use --cfg job to print the settings, or --config FILE to read a file."
        raise typer.BadParameter(problem, param_hint="--cfg (-c)")


Resolve = Annotated[bool, typer.Option("--resolve", hidden=True, callback=_only_with_cfg)]
ShowHydraConfig = Annotated[bool, typer.Option("--cfg-hydra", "--cfg-other", hidden=True, callback=_refused)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print no table and no progress; warnings remain.")]
