"""Charts drawn in characters."""

from collections.abc import Sequence

import numpy as np

from evalkit.core.blocks import Lines
from evalkit.results.numbers import decimals, number

_WIDTH = 60
_HEIGHT = 10
_BINS = 40
_BARS = " ▁▂▃▄▅▆▇█"
_STROKES = "●·╌│└─"
IN_ASCII = str.maketrans(_BARS + _STROKES, " .:-=+*#@" + "o.-|+-")


def sketch_histogram(label: str, values: np.ndarray, places: int) -> Lines:
    low, high = values.min(), values.max()
    if low == high:
        return Lines([])
    counts = np.bincount(np.minimum((values - low) / (high - low) * _BINS, _BINS - 1).astype(int), minlength=_BINS)
    bars = "".join(_BARS[height] for height in np.ceil(counts / counts.max() * (len(_BARS) - 1)).astype(int))
    return Lines([f"  {label}  {number(low, places)} |{bars}| {number(high, places)}"])


def sketch_curve(steps: Sequence[int], means: Sequence[float], marked: int | None, threshold: float | None) -> Lines:
    """``means`` over ascending ``steps``, with a star on the point at position ``marked``."""
    if len(set(steps)) < 2:
        return Lines([])
    levels = [*means, *([] if threshold is None else [threshold])]
    low, high = min(levels), max(levels)
    dot, trail, dash, wall, corner, floor = list(_STROKES)
    height = _HEIGHT if high > low else 1
    grid = np.full((height, _WIDTH), " ")

    def rows(values: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.rint((high - np.asarray(values)) / ((high - low) or 1) * (height - 1)).astype(int)

    columns = np.rint([(step - steps[0]) / (steps[-1] - steps[0]) * (_WIDTH - 1) for step in steps]).astype(int)
    labels = {0: high, height - 1: low}
    if threshold is not None:
        grid[rows([threshold])] = dash
        labels = {int(rows([threshold])[0]): threshold} | labels
    grid[rows(np.interp(np.arange(_WIDTH), columns, means)), np.arange(_WIDTH)] = trail
    grid[rows(means), columns] = dot
    if marked is not None:
        grid[rows(means)[marked], columns[marked]] = "*"
    texts = {row: number(value, decimals(levels)) for row, value in labels.items()}
    margin = 2 + max(map(len, texts.values()))
    first, last = f"{steps[0]:,}", f"{steps[-1]:,}"
    lines = [f"{texts.get(row, ''):>{margin}} {wall}{''.join(line)}".rstrip() for row, line in enumerate(grid)]
    axis = f"{first}{'step':^{max(0, _WIDTH - len(first) - len(last))}}{last}"
    return Lines([*lines, f"{'':{margin}} {corner}{floor * _WIDTH}", f"{'':{margin}}  {axis}"])
