"""``evalkit compare``."""

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evalkit._util.errors import InputError, did_you_mean
from evalkit_cli.commands.options import AsJson
from evalkit_cli.exits import worst

if TYPE_CHECKING:
    from evalkit.settings.compare import CompareSettings

EPILOG = """\b
Settings:
  gate.max_drop=X         fail if worse than the first by over X, or X%
  gate.max_rise.NAME=X    the same for a metric; also gate.max_fall.NAME,
                          gate.min.NAME, gate.max.NAME and gate.never=NAME
  rank_by=-NAME           the metric that decides; a minus: lower is better
  gate.statistic=mean     judge the plain mean, not its interval; or
                          guaranteed, perhaps with gate.floor and gate.ceiling
  gate.inconclusive=pass  or fail: exit 0 or 1 when it is too close to call
  out=DIR                 write comparison.json and a gate's junit.xml
  by=method               compare methods across tasks and training runs, with
                          select=last or best, and suite=NAME for the scale

\b
Examples:
  evalkit compare results/old results/new
  evalkit compare results/main results/branch gate.max_drop=5%
  evalkit compare old/monitor.csv new/monitor.csv
  evalkit compare paper published.csv by=method
"""

_GATES = ("min_return", "min_success", "max_drop", "min", "max", "max_rise", "max_fall", "never")
_SETTINGS = (
    *(f"gate.{name}" for name in (*_GATES, "statistic", "inconclusive", "floor", "ceiling")),
    *("by", "rank_by", "select", "suite", "column", "out"),
)


def compare(
    context: typer.Context,
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULT",
            help="Result folders, result.json files or CSV tables, the baseline first; then any KEY=VALUE settings.",
            show_default=False,
        ),
    ],
    column: Annotated[
        str | None, typer.Option("--column", metavar="NAME", help="The column of the CSV tables that holds returns.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Compare saved results with the first, or the methods in them."""
    from evalkit.jobs.folders import save_comparison
    from evalkit.results.compare_files import compare_saved, comparison_json
    from evalkit_cli.render.comparison import show_comparison, show_doubts

    paths, settings = _read_arguments(arguments, column)
    context.obj.verdicts.expect(settings.out, settings.gate.has_bar)
    report = compare_saved(paths, settings)
    text, pairs = comparison_json(report), report.get("comparisons", [])
    outcomes = [(f"{row['candidate']} against {row['baseline']}", row["gate"], None) for row in pairs]
    if settings.out is not None:
        save_comparison(text, settings.out)
    show_doubts(report, context.obj.verdicts.tell(outcomes))
    if as_json:
        print(text, end="")
    else:
        show_comparison(report)
    return worst(verdict["exit_code"] for _, verdict, _ in outcomes if verdict)


def _read_arguments(arguments: Sequence[str], column: str | None) -> tuple[list[str], "CompareSettings"]:
    from evalkit.settings.compare import CompareSettings
    from evalkit.settings.parsing import merge, nested, parse
    from evalkit_cli.overrides import key_of, read_overrides

    paths = [argument for argument in arguments if key_of(argument) is None]
    assignments = {argument: key for argument in arguments if (key := key_of(argument))}
    for argument, key in assignments.items():
        if ".".join(key.split(".")[:2]) not in _SETTINGS:
            hint = did_you_mean(key, _SETTINGS) or f"Its settings are: {', '.join(_SETTINGS)}."
            raise InputError(f"{argument} is neither a result nor a setting of compare", hint)
    axes = read_overrides(list(assignments), multirun=False, presets=lambda group: [])
    values: dict[str, Any] = reduce(merge, (nested(axis.key, axis.values[0]) for axis in axes), {"column": column})
    return paths, parse(CompareSettings, values)
