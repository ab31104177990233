"""``evalkit report``."""

from collections.abc import Sequence
from typing import Annotated

import typer

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import expanded
from evalkit_cli.exits import Exit

EPILOG = """\b
Settings:
  out=report.html  an .html or .md file, or - to print Markdown; or the table
                   of task by method, as .tex or .csv
  figures=DIR      also save each figure there

\b
For the table of task by method:
  select=last      or best: each run's best checkpoint, on fresh seeds
  rank_by=NAME     its metric; with a minus before it, lower is better
  suite=NAME       take the reference scores from this suite
  column=NAME      the column of the CSV tables that holds the scores

\b
Examples:
  evalkit report results/nightly
  evalkit report results/old results/new out=comment.md
  evalkit report paper select=best out=table.tex figures=figs
"""

_DEFAULTS = {"out": "report.html", "figures": "", "select": "", "rank_by": "", "suite": "", "column": ""}


def report(
    context: typer.Context,
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULT",
            help="Folders of runs, sweeps and suites, their JSON files, or CSV tables; then any KEY=VALUE settings.",
            show_default=False,
        ),
    ],
) -> int:
    """Turn saved results into HTML, Markdown or a paper's table."""
    from evalkit._util.wording import counted
    from evalkit.reports.output import write_report
    from evalkit_cli.render.console import show
    from evalkit_cli.render.messages import show_warnings

    results, settings = _read_arguments(arguments)
    out, figures = settings.pop("out"), settings.pop("figures")
    prints, given = out == "-", {key: value for key, value in settings.items() if value}
    written = write_report(results, None if prints else expanded(out), expanded(figures) if figures else None, **given)
    show_warnings(written.warnings)
    if prints:
        typer.echo(written.text.encode(), nl=False)
    else:
        show(f"Saved {expanded(out)}")
    if figures:
        count = sum(file.suffix == ".svg" for file in written.figures)
        kinds = "PDF, " * any(file.suffix == ".pdf" for file in written.figures) + "SVG and PNG"
        show(f"Saved {counted(count, 'figures')} in {expanded(figures)}, as {kinds}", stderr=prints)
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
    return results, settings
