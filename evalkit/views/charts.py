"""The four kinds of chart. Colour never tells two things apart alone: markers and dashes differ too."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evalkit._util.wording import elided, printable, wrapped
from evalkit.core.blocks import Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK = "#24292f"
# Okabe and Ito's palette, without the yellow and the black, which vanish on a light or a dark page.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
MOST_ROWS = 15  # of boxes or intervals
MARKERS = "os^Dv<"
DASHES = ("-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
_MOST_MARKERS = 30
_MOST_BINS = 40
_LONGEST_LINE = 26

Estimates = Sequence[Sequence[float | None]]
"""A value, and its interval's low and high ends, for each of several things."""


class Series(NamedTuple):
    """One line with its band. The point at position ``starred`` is singled out."""

    name: str
    x: Sequence[float]
    y: Estimates
    starred: int | None = None


def estimate(data: Mapping[str, Any], key: str = "value") -> tuple[float | None, ...]:
    """One of ``Estimates``, from an entry of a result."""
    return data[key], data["ci_low"], data["ci_high"]


def histogram(title: str, caption: str, x_label: str, values: np.ndarray, marks: Mapping[str, float]) -> Figure:
    """Counts of episodes, with a vertical line for each of ``marks``."""

    def draw(axes: "Axes") -> None:
        axes.hist(values, _bin_edges(values).tolist(), color=COLOURS[0], rwidth=0.9)
        lines = [axes.axvline(x, color=INK, lw=1, ls=dash) for x, dash in zip(marks.values(), DASHES, strict=False)]
        axes.set(xlabel=x_label, ylabel="Episodes")
        axes.locator_params(axis="y", integer=True)
        legend(axes, lines, list(marks))

    return Figure(title, caption, draw)


def boxes(title: str, caption: str, labels: tuple[str, str], samples: Sequence[tuple[str, np.ndarray]]) -> Figure:
    """A box for each named sample. ``labels`` are those of the x and the y axis."""

    def draw(axes: "Axes") -> None:
        for row, (_, values) in enumerate(samples):
            lowest, first, median, third, highest = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
            axes.plot([lowest, highest], [row, row], color=COLOURS[0], lw=1, marker="|")
            axes.barh(row, third - first, 0.55, first, color=COLOURS[4], zorder=2)
            axes.plot([median, median], [row - 0.28, row + 0.28], color=INK, lw=1.5, zorder=3)
        axes.use_sticky_edges = False
        _label_rows(axes, [name for name, _ in samples], *labels)

    return Figure(title, caption, draw, _height_in([name for name, _ in samples]))


def intervals(
    title: str, caption: str, labels: tuple[str, str], names: Sequence[str], estimates: Estimates, zero: bool = False
) -> Figure:
    """A dot and its interval for each name. ``labels`` are those of the x and the y axis."""

    def draw(axes: "Axes") -> None:
        values, lows, highs = np.array(estimates, float).T
        for row, ends in enumerate(zip(lows, highs, strict=True)):
            axes.plot(ends, [row, row], color=COLOURS[0], lw=2)
        axes.plot(values, range(len(names)), "o", color=COLOURS[0])
        if zero:
            axes.axvline(0, color=INK, lw=1)
        _label_rows(axes, names, *labels)

    return Figure(title, caption, draw, _height_in(names))


def curves(
    title: str,
    caption: str,
    labels: tuple[str, str],
    series: Sequence[Series],
    threshold: float | None = None,
    diagonal: bool = False,
    y_spans: Sequence[float] = (),
) -> list[Figure]:
    """Lines with bands, over as many figures as it takes to give each line a colour of its own.

    The y axis reaches as far as ``y_spans``, so that figures side by side can share a scale.
    """

    def figure(shown: Sequence[Series], part: str) -> Figure:
        def draw(axes: "Axes") -> None:
            lines = [_draw_series(axes, each, position) for position, each in enumerate(shown)]
            names = _short_names([each.name for each in shown])
            if threshold is not None:
                lines.append(axes.axhline(threshold, color=INK, lw=1, ls=":"))
                names.append(f"Threshold {threshold:g}")
            if diagonal:
                ends = min(shown[0].x), max(shown[0].x)
                lines += axes.plot(ends, ends, color=INK, lw=1, ls=":")
                names.append("Perfect calibration")
            axes.update_datalim([(0, y) for y in y_spans], updatex=False)
            axes.autoscale_view()
            axes.set(xlabel=printable(labels[0]), ylabel=labels[1])
            axes.locator_params(axis="x", nbins=5, integer=all(x % 1 == 0 for each in shown for x in each.x))
            axes.xaxis.set_major_formatter(lambda x, _: f"{x:z,.10g}")
            legend(axes, lines, names)

        return Figure(title + part, caption, draw, 3.0 + 0.1 * len(shown))

    parts = [series[start : start + len(COLOURS)] for start in range(0, len(series), len(COLOURS))]
    return [figure(shown, f" ({n} of {len(parts)})" if len(parts) > 1 else "") for n, shown in enumerate(parts, 1)]


def _draw_series(axes: "Axes", series: Series, position: int) -> Any:
    values, lows, highs = np.array(series.y, float).T
    colour, marker = COLOURS[position], MARKERS[position] if len(values) <= _MOST_MARKERS else ""
    axes.fill_between(series.x, lows, highs, color=colour, alpha=0.2, lw=0)
    if series.starred is not None:
        axes.plot(series.x[series.starred], values[series.starred], "*", ms=13, color=colour, mec=INK, zorder=3)
    return axes.plot(series.x, values, color=colour, ls=DASHES[position], marker=marker, ms=3.5, lw=1.5)[0]


def _bin_edges(values: np.ndarray) -> np.ndarray:
    """Whole-numbered returns get bins of whole width; any other width would show as a comb."""
    low, high = values.min(), values.max()
    count = int(np.clip(2 * np.sqrt(len(values)), 5, _MOST_BINS))
    if np.isclose(low, high, rtol=1e-9, atol=0):
        return low + max(1, abs(low) / 100) * np.arange(-5.5, 6)
    if (values % 1 == 0).all():
        width = np.ceil((high - low + 1) / count)
        return np.arange(low - 0.5, high + width, width)
    return np.linspace(low, high, count + 1)


def _height_in(names: Sequence[str]) -> float:
    breaks = max((name.count("\n") for name in _short_names(names)), default=0)
    return max(1.6, 0.8 + (0.27 + 0.13 * breaks) * len(names))


def _label_rows(axes: "Axes", names: Sequence[str], x_label: str, y_label: str) -> None:
    axes.set_yticks(range(len(names)), _short_names(names))
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(len(names) - 0.4, -0.6))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(axis="y", visible=False)


def legend(axes: "Axes", lines: Sequence[Any], names: Sequence[str], side: str = "left", columns: int = 2) -> None:
    # Matplotlib would drop a label that starts with an underscore, so the texts are set afterwards.
    box = axes.figure.legend(lines, ["-"] * len(lines), loc=f"outside upper {side}", ncols=columns, frameon=False)  # type: ignore[call-overload]
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)


def _short_names(names: Sequence[str]) -> list[str]:
    """Names that fit an axis, in about two lines at most."""
    short = elided([printable(" ".join(name.split())).rstrip("/ ") for name in names], 2 * _LONGEST_LINE - 6)
    return ["\n".join(wrapped(name, _LONGEST_LINE)) for name in short]
