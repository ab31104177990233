"""An experiment's table for LaTeX's booktabs, as floats that each fit a page."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalkit._util.wording import wrapped
from evalkit.results.experiments.selection import Selection
from evalkit.results.own_files import SIGNATURE
from evalkit.views.experiment import Cell, caption, counts_differ, grid_of


class _Size(NamedTuple):
    """A size of type, and in its digits the width of an article's page, a column's gap and an interval's digit."""

    command: str
    page: float
    gap: float
    interval: float


_SMALL = _Size(r"\small", 72, 2.5, 0.88)
_TIGHT = _Size(r"\footnotesize\setlength{\tabcolsep}{2.5pt}", 81, 1.2, 0.92)
_MOST_LINES = 44
_TASK_WIDTH, _METHOD_WIDTH = 20, 12
_SPECIAL = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # which a line's end, or a mark before, would swallow
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
}
_GREEK = r"GREEK (?:SMALL LETTER (?!OMICRON)(\w+)|CAPITAL LETTER (GAMMA|DELTA|THETA|LAMDA|XI|PI|SIGMA|PHI|PSI|OMEGA))"

_Grid = dict[str, dict[str, Cell]]


def latex(selection: Selection, warnings: Sequence[str]) -> str:
    grid, methods = grid_of(selection), selection.methods
    each_counted = counts_differ(grid)
    names = [line for task in grid for line in wrapped(task, _TASK_WIDTH)]
    first = 1.1 * max(map(len, ["Task", *names])) + len("Runs ") * (not each_counted)

    def fit(shown: Sequence[str], size: _Size, is_stacked: bool) -> bool:
        return first + sum(_width(grid, method, size, is_stacked) for method in shown) <= size.page

    # An interval goes beside its mean if there is room, and otherwise beneath it.
    is_stacked, size = not fit(methods, _SMALL, False), _SMALL if fit(methods, _SMALL, True) else _TIGHT
    columns: list[list[str]] = [[]]
    for method in methods:
        if columns[-1] and not fit([*columns[-1], method], size, is_stacked):
            columns.append([])
        columns[-1].append(method)
    heading = max(len(wrapped(method, _METHOD_WIDTH)) for method in methods)
    tasks, most = list(grid), max(1, int((_MOST_LINES - heading) / (len(names) / len(grid) + 1.2 * is_stacked)))
    pages = [{task: grid[task] for task in tasks[start : start + most]} for start in range(0, len(tasks), most)]
    label = f"tab:{re.sub('[^A-Za-z0-9]+', '-', selection.ranking.metric)}-{selection.select}"
    said = escaped(caption(selection) + " The number of runs is in parentheses." * each_counted)
    lines = [f"% {SIGNATURE}. It needs \\usepackage{{booktabs}}."]
    lines += [f"% Warning: {' '.join(warning.split())}" for warning in warnings]
    for position, (page, shown) in enumerate((page, shown) for shown in columns for page in pages):
        above = (
            rf"\caption{{Table~\ref{{{label}}}, continued.}}" if position else rf"\caption{{{said}}}\label{{{label}}}"
        )
        lines += [r"\begin{table}[tbp]", r"\centering", above, rf"\smallskip{size.command}"]
        lines += [*_tabular(page, shown, is_stacked, each_counted), r"\end{table}"]
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    """As text. Greek letters become symbols, which pdfLaTeX has; other scripts need XeLaTeX or LuaLaTeX."""

    def written(character: str) -> str:
        if greek := re.fullmatch(_GREEK, unicodedata.name(character, "")):
            name = (greek[1] or greek[2]).lower().replace("lamda", "lambda")
            return rf"\ensuremath{{\{name if greek[1] else name.title()}}}"
        return _SPECIAL.get(character, character if character.isprintable() else " ")

    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(map(written, unicodedata.normalize("NFC", text))))


def _width(grid: _Grid, method: str, size: _Size, is_stacked: bool) -> float:
    sizes = [
        (1.15 * len(cell.mean) + 3 * counts_differ(grid), size.interval * len(cell.interval))
        for row in grid.values()
        if (cell := row.get(method))
    ]
    return size.gap + max(
        1.1 * max(map(len, wrapped(method, _METHOD_WIDTH))),
        *(max(each) if is_stacked else sum(each) + 1 for each in sizes),
    )


def _tabular(grid: _Grid, methods: Sequence[str], is_stacked: bool, each_counted: bool) -> Iterator[str]:
    def line(cells: Sequence[str], space: str = "") -> str:
        return " & ".join(cells) + rf" \\{space}"

    first = ["Task"] if each_counted else ["Task", "Runs"]
    yield rf"\begin{{tabular}}{{l{'c' * (len(first) - 1 + len(methods))}}}"
    yield from (
        r"\toprule",
        line([*first, *(_in_lines(method, _METHOD_WIDTH, "c") for method in methods)]),
        r"\midrule",
    )
    for position, (task, row) in enumerate(grid.items(), 1):
        start = [_in_lines(task, _TASK_WIDTH, "l"), str(next(iter(row.values())).runs)][: len(first)]
        means = [_mean(row[method], each_counted) if method in row else "--" for method in methods]
        ends = [rf"{{\scriptsize {_signed(row[m].interval)}}}" if m in row and row[m].interval else "" for m in methods]
        if is_stacked and any(ends):
            yield line([*start, *means], "[-2pt]")
            yield line([*[""] * len(first), *ends], "[2pt]" * (position < len(grid)))
        else:
            yield line([*start, *(f"{mean} {end}".strip() for mean, end in zip(means, ends, strict=True))])
    yield from (r"\bottomrule", r"\end{tabular}")


def _in_lines(name: str, width: int, side: str) -> str:
    first, *rest = map(escaped, wrapped(name, width))
    lines = r"\\".join([first, *rest])
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{lines}\end{{tabular}}" if rest else first


def _mean(cell: Cell, with_count: bool) -> str:
    mean = _signed(cell.mean, r"{\boldmath$-$}" if cell.is_bold else "$-$")
    return (rf"\textbf{{{mean}}}" if cell.is_bold else mean) + rf" {{\scriptsize ({cell.runs})}}" * with_count


def _signed(numbers: str, minus: str = "$-$") -> str:
    return "".join(minus if each == "-" else each if each in "[]" else escaped(each) for each in numbers)
