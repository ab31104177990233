"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from evalkit_cli.process import imports_done
from evalkit_cli.render.console import console

_REDRAW_S = 0.1


@contextmanager
def progress_bar(unit: str, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """A callback for (finished, planned) that draws a bar on stderr, if that is a terminal."""
    terminal = console(stderr=True)
    columns = (BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn(), TimeRemainingColumn())
    # Redrawing from a thread would make forking unsafe.
    bar = Progress(
        *columns,
        console=terminal,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=quiet or not terminal.is_terminal,
    )
    task = bar.add_task("loading", total=None)
    drawn_at = 0.0

    def update(finished: int, planned: int) -> None:
        nonlocal drawn_at
        imports_done()
        if monotonic() - drawn_at > _REDRAW_S:
            drawn_at = monotonic()
            count = f"{finished:,} of {planned:,} {unit}"
            bar.update(task, description=count, completed=finished, total=planned, refresh=True)

    if bar.disable:
        yield lambda finished, planned: imports_done()
    else:
        with bar:
            yield update
