"""A comparison, from the contents of its file."""

from collections.abc import Iterable

from evalkit.results.causes import by_warning, once_each
from evalkit.results.numbers import Data
from evalkit.views.comparison import comparison_blocks
from evalkit.views.experiment import comparison_of_methods
from evalkit_cli.render.blocks import show_blocks
from evalkit_cli.render.messages import show_warnings


def show_doubts(report: Data, more: Iterable[str] = ()) -> None:
    """Its warnings. One that several results have comes once."""
    names, warned, others = [each["name"] for each in report.get("results", [])], [], []
    for warning in report["warnings"]:
        if name := next((name for name in names if warning.startswith(f"{name}: ")), None):
            warned.append((name, warning.removeprefix(f"{name}: ")))
        else:
            others.append(warning)
    show_warnings(f"{whom}: {warning}" for whom, warning in by_warning(warned, len(names), "results"))
    show_warnings([*once_each(others), *more])


def show_comparison(report: Data) -> None:
    show_blocks(comparison_of_methods(report) if report.get("by") else comparison_blocks(report))
