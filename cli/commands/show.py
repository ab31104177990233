"""``evalkit show``."""

import sys
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Annotated, Any

import typer

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.files import existing, read_text
from evalkit.results.own_files import COMPARISON_FILE, RESULT_FILE, SUMMARY_FILE
from evalkit_cli.commands.options import AsJson
from evalkit_cli.exits import Exit

EPILOG = """\b
Examples:
  evalkit show results/nightly
  evalkit show results/nightly/summary.json --json

\b
Exit codes:
  0 shown, whatever its gate said; 2 it cannot be read
"""


def show(
    context: typer.Context,
    out: Annotated[
        str,
        typer.Argument(metavar="OUT", help="The out folder of run or compare, or its JSON file.", show_default=False),
    ],
    as_json: AsJson = False,
) -> int:
    """Print a saved result, sweep or comparison again."""
    from evalkit.results.files import read_versioned_json
    from evalkit.results.saved import NEWEST_VERSION, file_of

    file = file_of(out if existing(out) else out.removeprefix("out="), (SUMMARY_FILE, RESULT_FILE, COMPARISON_FILE))
    if file.suffix.lower() != ".json":
        raise InputError(f"{file} is no JSON file", "Give a run's folder. For a checkpoint there is `evalkit inspect`.")
    data = read_versioned_json(file, "result, summary or comparison", NEWEST_VERSION)
    try:
        # Only a file that can be shown is handed on.
        with redirect_stdout(StringIO()) if as_json else nullcontext():
            _render(data, file)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = f"{file} is not as evalkit wrote it ({describe_exception(error)})"
        raise InputError(problem, "Repeat its command, which writes it again from the stored episodes.") from error
    if as_json:
        sys.stdout.write(read_text(file))
    return Exit.OK


def _render(data: dict[str, Any], file: Path) -> None:
    from evalkit.results.files import load_result
    from evalkit.results.sweep import load_sweep
    from evalkit_cli.render.comparison import show_comparison, show_doubts
    from evalkit_cli.render.messages import show_cause, show_warnings
    from evalkit_cli.render.result import show_result
    from evalkit_cli.render.sweep import show_problems, show_sweep

    if "rows" in data:
        show_problems(sweep := load_sweep(file))
        show_sweep(sweep, file)
    elif "episodes" in data:
        show_warnings((result := load_result(file)).warnings)
        show_result(result, file)
        if result.error:
            show_cause(result.error)
    elif "comparisons" in data or "by" in data:
        show_doubts(data)
        show_comparison(data)
    else:
        raise InputError(f"{file} is no result, summary or comparison", "Give the out folder of a run.")
