"""Makes a report and writes its files. Nothing is written unless all of it could be made."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.files import atomic_path
from evalkit.core.blocks import Figure
from evalkit.report.contents import compose
from evalkit.report.document import SIGNATURE
from evalkit.report.drawing import exported
from evalkit.report.markdown import markdown
from evalkit.report.page import html
from evalkit.report.sources import open_sources

_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown"}
# Where each format keeps the signature: in its opening comment, or as the name of the software in its metadata.
_SIGNED = re.compile(rb"(\A(<!doctype html>\s*)?<!-- |<dc:title>|tEXtSoftware\0)" + SIGNATURE.encode())
_SIGNED_WITHIN = 1024


def write_report(results: Sequence[str], out: Path | None, figures: Path | None = None) -> tuple[str, list[Path]]:
    """Report on result and sweep folders, or their JSON files. Gives the text, and the figures' files.

    Args:
        out: An .html or .md file. None: Markdown, which is only returned.
        figures: A folder to export every figure to, as SVG and PNG.

    Raises:
        InputError: A result cannot be read, the 'plots' extra is missing, or a file cannot be written or is in the way.
    """
    kind = "markdown" if out is None else _FORMATS.get(out.suffix.lower())
    if kind is None:
        raise InputError(f"{out} is neither an .html nor an .md file", "Name the report's file, as in out=report.html.")
    if out:
        _require_replaceable(out)
    files: dict[Path, bytes] = {}
    try:
        document = compose(*open_sources(results))
        links: dict[Figure, str] = {}
        if figures:
            for position, figure in enumerate(document.figures, 1):
                stem = f"{position:02}-{'-'.join(re.findall('[a-z0-9]+', figure.title.lower()))[:60]}"
                files |= {figures / f"{stem}{suffix}": data for suffix, data in exported(figure).items()}
                png = os.path.relpath(figures / f"{stem}.png", out.parent if out else None)
                links[figure] = quote(os.fsencode(Path(png).as_posix()))
        text = html(document) if kind == "html" else markdown(document, links)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        # Loading checks only a file's outline, so a value that was edited or lost shows when it is used.
        raise InputError(
            f"a file of {', '.join(results)} is not as evalkit wrote it ({describe_exception(error)})",
            "Repeat its command, which writes it again from the stored episodes.",
        ) from error
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}", "Check its permissions.") from error
    for path in files:
        _require_replaceable(path)
    for path, data in (files | ({out: text.encode()} if out else {})).items():
        _write(path, data)
    return text, list(files)


def _require_replaceable(path: Path) -> None:
    try:
        if not path.exists():
            return
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_SIGNED_WITHIN)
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
