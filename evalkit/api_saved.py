"""The Python entry points that read saved results. They import no torch."""

import warnings
from functools import reduce
from os import PathLike
from typing import Any

from evalkit._util.files import expanded
from evalkit.jobs.folders import save_comparison, withdraw_from
from evalkit.reports.output import write_report
from evalkit.results.compare_files import compare_saved, comparison_json
from evalkit.results.saved import Source
from evalkit.settings.compare import CompareSettings
from evalkit.settings.parsing import merge, nested, parse

_Path = str | PathLike[str]


def compare(*results: Source, **settings: Any) -> dict[str, Any]:
    """Compare results with the first of them, or with ``by="method"`` the methods in them, as ``evalkit compare`` does.

    Args:
        *results: Each a ``Result``, a ``Sweep``, or the path of one or of a CSV table.
        **settings: Those of the command. Nested ones are written as for ``evaluate``.

    Returns:
        The contents of comparison.json.

    Raises:
        InputError: One cannot be read, or two cannot be compared.
    """
    withdraw_from(settings.get("out"))
    data: dict[str, Any] = reduce(merge, (nested(k.replace("__", "."), v) for k, v in settings.items()), {})
    parsed = parse(CompareSettings, data)
    comparison = compare_saved(results, parsed)
    if parsed.out is not None:
        save_comparison(comparison_json(comparison), parsed.out)
    return comparison


def report(
    *results: Source,
    out: _Path | None = None,
    figures: _Path | None = None,
    select: str | None = None,
    rank_by: str | None = None,
    suite: _Path | None = None,
    column: str | None = None,
) -> str:
    """Make a report, as ``evalkit report`` does, and give its text. Without ``out`` that is Markdown, and not saved.

    What a table leaves out is said in a ``UserWarning``.

    Raises:
        InputError: A result cannot be read, or a file cannot be written.
    """
    paths = [None if path is None else expanded(path) for path in (out, figures)]
    scale = None if suite is None else str(suite)
    written = write_report(results, *paths, select=select, rank_by=rank_by, suite=scale, column=column)
    for warning in written.warnings:
        warnings.warn(warning, stacklevel=2)
    return written.text
