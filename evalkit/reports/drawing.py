"""Draws figures with Matplotlib, the same whatever the user's matplotlibrc says."""

import io
import re
import warnings
from typing import Any

from evalkit._util.imports import import_extra
from evalkit.core.blocks import Figure
from evalkit.results.own_files import SIGNATURE
from evalkit.views.charts import INK

_PNG_DPI = 200
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.alpha": 0.12,
    "grid.color": INK,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "evalkit",
    "text.parse_math": False,  # a name may hold dollar signs
}


def exported(figure: Figure) -> dict[str, bytes]:
    """The contents of the figure's files, by their suffix."""
    formats: list[dict[str, Any]] = [
        {"format": "svg", "metadata": {"Creator": SIGNATURE, "Date": None}},
        {"format": "png", "metadata": {"Software": SIGNATURE}, "dpi": _PNG_DPI},
    ]
    if figure.file_name:
        formats.append({"format": "pdf", "metadata": {"Creator": SIGNATURE, "CreationDate": None}})
    return {f".{each['format']}": data for each, data in zip(formats, _draw(figure, formats), strict=True)}


def inline_svg(figure: Figure) -> str:
    """An <svg> element that takes its text and axis colour from the page."""
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    svg = _draw(figure, [{"format": "svg", "transparent": True, "metadata": no_metadata}])[0].decode()

    def restyled(tag: re.Match[str]) -> str:
        return re.sub(r'^<g id="[^"]*"', "<g", tag[0]).replace(INK, "currentColor")

    # Only tags are touched: in text, Matplotlib has escaped every angle bracket.
    return re.sub("<[^>]*>", restyled, svg[svg.index("<svg") :])


def _draw(figure: Figure, formats: list[dict[str, Any]]) -> list[bytes]:
    style, figures = (import_extra(f"matplotlib.{name}", "plots", "drawing figures") for name in ("style", "figure"))
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # in an SVG, the viewer's fonts supply it
        canvas = figures.Figure(figsize=(figure.width_in, figure.height_in), layout="constrained")
        figure.draw(canvas.subplots())
        files = [io.BytesIO() for _ in formats]
        for file, options in zip(files, formats, strict=True):
            canvas.savefig(file, **options)
    return [file.getvalue() for file in files]
