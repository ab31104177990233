"""The commands, and how their failures are reported."""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

import evalkit
from evalkit._util.errors import EvalkitError, InputError, describe_exception
from evalkit_cli.commands import compare, inspect, presets, report, run, show, train
from evalkit_cli.exits import Exit

app = typer.Typer(
    help="Evaluate reinforcement-learning policies. Start with:\n\n\b\n  evalkit run env=cartpole policy=demo",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"evalkit {evalkit.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for argument in (each for each in self.params if isinstance(each, TyperArgument)):
            vars(argument)["display_type_rich"] = lambda ctx: ""  # --help would show its Python type
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            del (getattr(error, "possibilities", None) or [])[1:]  # the closest option is first until they are printed
            raise


def _register(name: str, command: Callable[..., int], epilog: str | None = None) -> None:
    """Add a command: a function that takes the context as ``context`` and returns its exit code."""

    @functools.wraps(command)
    def reporting(context: typer.Context, **options: Any) -> None:
        from evalkit_cli.render.messages import show_error

        arguments, verdicts = context.obj

        def ended(code: Exit, why: str, error: BaseException) -> typer.Exit:
            if not verdicts.is_told or getattr(error, "result", None) is None:
                verdicts.tell_of_error(why)
            return typer.Exit(code)

        try:
            code = command(context=context, **options)
        except EvalkitError as error:
            show_error(error, arguments)
            raise ended(
                Exit.BAD_INPUT if isinstance(error, InputError) else Exit.FAILED, error.message, error
            ) from None
        except KeyboardInterrupt as error:
            print("Interrupted.", file=sys.stderr)
            raise ended(Exit.INTERRUPTED, "The command was interrupted.", error) from None
        except (Exception, SystemExit) as error:  # a bug keeps its traceback, and never passes for a verdict
            traceback.print_exc()
            raise ended(Exit.FAILED, describe_exception(error), error) from None
        raise typer.Exit(code)

    app.command(name, cls=_Command, epilog=epilog)(reporting)


_register("run", run.run, run.EPILOG)
_register("show", show.show, show.EPILOG)
_register("inspect", inspect.inspect, inspect.EPILOG)
_register("compare", compare.compare, compare.EPILOG)
_register("report", report.report, report.EPILOG)
_register("train", train.train, train.EPILOG)
_register("list", presets.list_presets)
