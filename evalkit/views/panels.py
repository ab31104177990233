"""The figures of an experiment. A method has the same colour, marker and dash in all of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evalkit._util.wording import printable, wrapped
from evalkit.core.blocks import Figure
from evalkit.results.experiments.curves import Curve
from evalkit.views.charts import COLOURS, DASHES, INK, MARKERS, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Paul Tol's muted colours go on where Okabe and Ito's end.
_COLOURS = (*COLOURS, "#882255", "#999933", "#7f7f7f", "#44aa99", "#aa4499")
_PAGE_IN, _PANEL_IN, _MOST_ACROSS, _MOST_MARKERS = 6.5, 1.4, 4, 15
_CHARACTERS_PER_IN, _LINE_IN, _LONGEST_LABEL = 12.5, 0.15, 22


class Label(NamedTuple):
    file_name: str
    title: str
    caption: str


class Painter:
    """Draws the ``methods``, over the ``steps`` that all curves share as their axis."""

    def __init__(
        self, methods: Sequence[str], steps: tuple[float, float], y_label: str, is_rate: bool, band: str
    ) -> None:
        self._band = band
        self._methods, self._steps, self._y_label, self._is_rate = list(methods), steps, printable(y_label), is_rate

    def panels(self, label: Label, panels: Mapping[str, Mapping[str, Curve]], y_label: str = "") -> Figure:
        """Under each title, a curve for each method."""
        across = min(len(panels), _MOST_ACROSS if len(panels) not in (5, 6, 9) else 3)
        down, width = math.ceil(len(panels) / across), _PAGE_IN if across > 1 else 0.7 * _PAGE_IN
        shown = [method for method in self._methods if any(method in curves for curves in panels.values())]
        room = width * _CHARACTERS_PER_IN
        names = [*(_in_lines(method, int(room / 2) - 6) for method in shown), self._band]
        longest = max(len(line) for name in names for line in name.split("\n"))
        columns = len(names) if sum(len(name) + 6 for name in names) <= room else max(1, int(room / (longest + 6)))
        titles = [_in_lines(title, int(room / across) - 3) for title in panels]

        def draw(grid: Sequence["Axes"]) -> None:
            lines: dict[str, Any] = {}
            for position, (axes, (title, curves)) in enumerate(
                zip(grid, zip(titles, panels.values(), strict=True), strict=True)
            ):
                lines |= {method: self._curve(axes, method, curve) for method, curve in curves.items()}
                self._frame(axes, title, is_rate=self._is_rate and not y_label)
                axes.set_xlabel("Training steps" if position + across >= len(panels) else "")
                axes.set_ylabel("" if position % across else y_label or self._y_label)
            band = grid[0].fill_between([], [], color=INK, alpha=0.15, lw=0)
            legend(grid[0], [*map(lines.get, shown), band], names, "center", columns)

        height = ((_PANEL_IN if across > 2 else 2.15) + _LINE_IN * _most_lines(titles)) * down
        height += (0.05 + _LINE_IN * _most_lines(names)) * math.ceil(len(names) / columns) + 0.1
        return Figure(label.title, label.caption, _on_grid(draw, down, across, len(panels)), height, width, label[0])

    def intervals(self, label: Label, panels: Mapping[str, Mapping[str, Sequence[float | None]]]) -> Figure:
        """Under each title, a bar for each method's interval, with a stroke at its value."""
        methods = [_in_lines(method, _LONGEST_LABEL) for method in next(iter(panels.values()))]

        def draw(grid: Sequence["Axes"]) -> None:
            for axes, (title, estimates) in zip(grid, panels.items(), strict=True):
                for row, (method, estimate) in enumerate(estimates.items()):
                    (value, *ends), style = np.array(estimate, float), self._style(method)
                    axes.fill_betweenx([row - 0.3, row + 0.3], *ends, color=style["color"], alpha=0.6, lw=0)
                    axes.plot([value, value], [row - 0.3, row + 0.3], color=INK, lw=1.2)
                names = [name * (axes is grid[0]) for name in methods]
                axes.set_yticks(range(len(names)), names)
                axes.set_title(title.replace("Interquartile mean", "IQM"), fontsize=9.5)
                axes.set(xlabel="Score", ylim=(len(names) - 0.5, -0.5))
                axes.locator_params(axis="x", nbins=3)
                axes.tick_params(axis="y", length=0)
                axes.grid(axis="y", visible=False)

        height, count = 0.9 + (0.1 + _LINE_IN * _most_lines(methods)) * len(methods), len(panels)
        return Figure(label.title, label.caption, _on_grid(draw, 1, count, count), height, _PAGE_IN, label[0])

    def _style(self, method: str) -> dict[str, Any]:
        at = self._methods.index(method)
        choices: dict[str, Sequence[Any]] = {"color": _COLOURS, "ls": DASHES, "marker": MARKERS}
        return {name: each[at % len(each)] for name, each in choices.items()}

    def _curve(self, axes: "Axes", method: str, curve: Curve) -> Any:
        (values, lows, highs), style = np.array(curve.estimates, float).T, self._style(method)
        axes.fill_between(curve.steps, lows, highs, color=style["color"], alpha=0.15, lw=0)
        return axes.plot(
            curve.steps, values, **style, ms=3.5, lw=1.5, markevery=math.ceil(len(values) / _MOST_MARKERS)
        )[0]

    def _frame(self, axes: "Axes", title: str, is_rate: bool) -> None:
        first, last = self._steps
        axes.set_xlim(first - 0.03 * (last - first), last + 0.03 * (last - first))
        axes.set_title(title, fontsize=9.5)
        axes.locator_params(axis="x", nbins=4, integer=True)
        axes.locator_params(axis="y", nbins=5)
        axes.xaxis.set_major_formatter(lambda step, _: _in_short(step))
        if is_rate:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(lambda rate, _: f"{rate:.0%}")


def _on_grid(draw: Callable[[Sequence["Axes"]], None], down: int, across: int, count: int) -> Callable[["Axes"], None]:
    def on_grid(whole: "Axes") -> None:
        figure = whole.figure
        whole.remove()
        draw([figure.add_subplot(down, across, position + 1) for position in range(count)])

    return on_grid


def _in_lines(name: str, width: int) -> str:
    return "\n".join(wrapped(printable(" ".join(name.split())), width))


def _most_lines(texts: Sequence[str]) -> int:
    return 1 + max(text.count("\n") for text in texts)


def _in_short(step: float) -> str:
    size, letter = next((each for each in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(step) >= each[0]), (1, ""))
    return f"{step / size:zg}{letter}"
