"""``evalkit report``."""

from collections.abc import Sequence
from typing import Annotated

import typer

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import expanded
from evalkit_cli.exits import Exit

EPILOG = """\b
Settings:
  out=report.html  an .html or .md file, or - to print Markdown
  figures=DIR      also save each figure there, as SVG and PNG

\b
Examples:
  evalkit report results/nightly
  evalkit report results/old results/new out=comment.md
  evalkit report results/curve out=curve.html figures=figures
"""

_DEFAULTS = {"out": "report.html", "figures": ""}


def report(
    context: typer.Context,
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULT",
            help="Folders of runs, sweeps and suites, or their JSON files; then any KEY=VALUE settings.",
            show_default=False,
        ),
    ],
) -> int:
    """Turn saved results into one HTML page, or Markdown."""
    from evalkit._util.wording import counted
    from evalkit.report.output import write_report
    from evalkit_cli.render.console import show

    results, settings = _read_arguments(arguments)
    out, figures = (expanded(settings[key]) for key in _DEFAULTS)
    prints = settings["out"] == "-"
    text, files = write_report(results, None if prints else out, figures if settings["figures"] else None)
    if prints:
        typer.echo(text.encode(), nl=False)
    else:
        show(f"Saved {out}")
    if settings["figures"]:
        show(f"Saved {counted(len(files) // 2, 'figures')} in {figures}, as SVG and PNG", stderr=prints)
    return Exit.OK


def _read_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    from evalkit_cli.overrides import key_of

    results, settings = [], dict(_DEFAULTS)
    for argument in arguments:
        key, value = key_of(argument), argument.partition("=")[2]
        if key is None:
            results.append(argument)
        elif key not in settings:
            hint = did_you_mean(key, settings) or f"Its settings are: {', '.join(settings)}."
            raise InputError(f"{argument} is neither a result nor a setting of report", hint)
        elif not value:
            raise InputError(f"{key}= has no value", "If it comes from a shell variable, check that this is set.")
        else:
            settings[key] = value
    if not results:
        raise InputError("no result was given", "Name the out folder of `evalkit run`.")
    return results, settings
