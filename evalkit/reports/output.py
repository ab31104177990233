"""Makes a report and writes its files. Nothing is written unless all of it could be made."""

import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.files import atomic_path, csv_cell
from evalkit.core.blocks import Figure
from evalkit.reports.contents import compose, compose_experiment
from evalkit.reports.document import Document
from evalkit.reports.drawing import exported
from evalkit.reports.latex import latex
from evalkit.reports.markdown import markdown, table_alone
from evalkit.reports.page import html
from evalkit.results.experiments.selection import Selection, select_from
from evalkit.results.experiments.sources import open_experiment
from evalkit.results.own_files import SIGNATURE
from evalkit.results.result import Result
from evalkit.results.saved import Saved, Source, open_saved
from evalkit.results.sweep import Sweep

_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".tex": "latex", ".csv": "csv"}
_COLUMNS = ("env", "method", "runs", "mean", "ci_low", "ci_high")
# Where each format keeps the signature: in its opening comment, or as the name of the software in its metadata.
_SIGNED = re.compile(
    rb"(\A(<!doctype html>\s*)?<!-- |\A%% |<dc:title>|tEXtSoftware\0|/Creator \()%s|\A%s\n"
    % (SIGNATURE.encode(), ",".join(_COLUMNS).encode())
)
_SIGNED_WITHIN = 1024


class Written(NamedTuple):
    """A report's text, its figures' files, and what a table leaves out or cannot be trusted for."""

    text: str
    figures: list[Path]
    warnings: list[str]


def write_report(
    results: Sequence[Source],
    out: Path | None,
    figures: Path | None = None,
    *,
    select: str | None = None,
    rank_by: str | None = None,
    suite: str | None = None,
    column: str | None = None,
) -> Written:
    """Report on results and sweeps. With any of the keywords, or of an experiment, it is the table of task by method.

    Args:
        out: An .html, .md, .tex or .csv file. None: Markdown, which is only returned.
        figures: A folder to export every figure to.

    Raises:
        InputError: A result cannot be read, the 'plots' extra is missing, or a file cannot be written or is in the way.
    """
    kind = "markdown" if out is None else _FORMATS.get(out.suffix.lower())
    if kind is None:
        hint = "Name the report's file, as in out=report.html."
        raise InputError(f"{out} is neither an .html nor an .md file, nor a table's .tex or .csv", hint)
    if out:
        _require_replaceable(out)
    names = ", ".join(str(each) for each in results)
    try:
        sources, selection = open_saved(results), None
        if kind in ("latex", "csv") or any((select, rank_by, suite, column)) or _are_an_experiment(sources):
            selection = select_from(open_experiment(sources, rank_by, suite, column), select or "last", rank_by)
        document = compose_experiment(sources, selection, kind == "html") if selection else compose(sources)
        files, links = _drawn(document, figures, out) if figures else ({}, {})
        unfinished = [text for each in document.verdicts if each.tone == "incomplete" for text in each.first]
        warnings = [*unfinished, *document.warnings] if selection else []
        text = _text(kind, document, links, selection, warnings)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        # Loading checks only a file's outline, so a value that was edited or lost shows when it is used.
        raise InputError(
            f"a file of {names} is not as evalkit wrote it ({describe_exception(error)})",
            "Repeat its command, which writes it again from the stored episodes.",
        ) from error
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}", "Check its permissions.") from error
    for path in files:
        _require_replaceable(path)
    for path, data in (files | ({out: text.encode(errors="backslashreplace")} if out else {})).items():
        _write(path, data)
    if selection and kind == "csv" and selection.covers == "episodes":
        warnings.append("There is one run of each, so the intervals cover episode luck and not training.")
    return Written(text, list(files), warnings)


def _are_an_experiment(sources: Sequence[Saved]) -> bool:
    """One result is no table, even if it has a name."""
    contents = [each.contents for each in sources]
    are_named = all(isinstance(each, Result) and each.given_name for each in contents)
    return (are_named and len(sources) > 1) or any(
        isinstance(each, Path) or (isinstance(each, Sweep) and each.by_method) for each in contents
    )


def _text(
    kind: str, document: Document, links: dict[Figure, str], selection: Selection | None, warnings: list[str]
) -> str:
    if kind == "html":
        return html(document)
    if selection is None:
        return markdown(document, links)
    if kind == "csv":
        rows = ([csv_cell(cell[name]) for name in _COLUMNS] for cell in selection.table)
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([_COLUMNS, *rows])
        return text.getvalue()
    return latex(selection, warnings) if kind == "latex" else table_alone(document, links)


def _drawn(document: Document, folder: Path, out: Path | None) -> tuple[dict[Path, bytes], dict[Figure, str]]:
    """The figures' files, and the URL of each one's PNG as seen from ``out``."""
    files: dict[Path, bytes] = {}
    links = {}
    for position, figure in enumerate(document.figures, 1):
        stem = figure.file_name or f"{position:02}-{'-'.join(re.findall('[a-z0-9]+', figure.title.lower()))[:60]}"
        files |= {folder / f"{stem}{suffix}": data for suffix, data in exported(figure).items()}
        png = os.path.relpath(folder / f"{stem}.png", out.parent if out else None)
        links[figure] = quote(os.fsencode(Path(png).as_posix()))
    return files, links


def _require_replaceable(path: Path) -> None:
    try:
        if not path.exists():
            return
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(None if path.suffix == ".pdf" else _SIGNED_WITHIN)  # whose metadata comes late
            if not start or _SIGNED.search(start):
                return
    except OSError as error:
        raise _unwritable(path, error) from error
    raise InputError(f"{path} exists, and evalkit report did not write it", "Choose another name, or remove it first.")


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as scratch:
            scratch.write_bytes(data)
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> InputError:
    reason = f"{error.filename} is a file" if isinstance(error, FileExistsError) else error.strerror
    return InputError(f"cannot write {path}: {reason}", "Choose a place that can be written to.")
