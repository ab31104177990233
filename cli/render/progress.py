"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from time import monotonic

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from evalkit_cli.process import imports_done
from evalkit_cli.render.console import console, show

_REDRAW_S = 0.1
_LOG_LINE_S = 10.0


@contextmanager
def progress_bar(unit: str, quiet: bool) -> Iterator[Callable[..., None]]:
    """A callback for (finished, planned) that draws a bar on stderr, if that is a terminal.

    Given a ``line`` too, it shows that, and with no terminal prints it now and then.
    """
    terminal = console(stderr=True)
    columns = (BarColumn(20), TextColumn("{task.description}"), TimeElapsedColumn(), TimeRemainingColumn())
    # Redrawing from a thread would make forking unsafe.
    off = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
    bar = Progress(*columns, console=terminal, transient=True, **off)  # type: ignore[arg-type]
    task = bar.add_task("loading", total=None)
    is_drawn = terminal.is_terminal and not quiet
    shown_at = 0.0 if is_drawn else monotonic()

    def update(finished: int, planned: int, line: str = "") -> None:
        nonlocal shown_at
        imports_done()
        if not quiet and monotonic() - shown_at > (_REDRAW_S if is_drawn else _LOG_LINE_S):
            shown_at = monotonic()
            if is_drawn:
                description = line or f"{finished:,} of {planned:,} {unit}"
                bar.update(task, description=description, completed=finished, total=planned, refresh=True)
            elif line:
                show(line, stderr=True)

    with bar if is_drawn else nullcontext():
        yield update
