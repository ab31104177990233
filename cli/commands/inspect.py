"""``evalkit inspect``."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from evalkit_cli.commands.options import AsJson
from evalkit_cli.exits import Exit

EPILOG = "Example: evalkit inspect runs/best.pt env=CartPole-v1 policy.key=actor"


def inspect(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The checkpoint.", show_default=False)],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="env and policy.* settings, as for run.", show_default=False),
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Show what a checkpoint holds, and the command that runs it."""
    from evalkit._util.files import existing
    from evalkit.settings.run import RunSettings
    from evalkit_cli.compose import Composer

    policy = file if file.startswith("policy=") and not existing(file) else f"policy={file}"
    arguments = [policy, *(settings or [])]
    run, _ = next(Composer().expand(RunSettings, arguments))

    from evalkit.checkpoints.load import load_checkpoint
    from evalkit.core import plugins
    from evalkit_cli.render.inspect import facts_of, show_facts
    from evalkit_cli.render.messages import show_warnings

    with redirect_stdout(sys.stderr):
        facts = facts_of(load_checkpoint(run.policy, run.env.id), run, arguments)
    show_warnings(plugins.failures())
    show_facts(facts, as_json)
    return Exit.OK
