"""Training's progress and outcome."""

import json
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from evalkit._util.files import plain
from evalkit._util.wording import counted
from evalkit.results.numbers import MISSING, decimals, interval, number
from evalkit.settings.train import TrainSettings
from evalkit_cli.render.console import say, show, table, text
from evalkit_cli.render.messages import command_with

if TYPE_CHECKING:
    from evalkit.training.trainer import Status, Training


def show_status(bar: Callable[..., None], budget: int, status: "Status") -> None:
    batch, best = (number(value, decimals([value])) for value in (status.batch_return, status.best_return))
    bar(status.steps, budget, f"step {status.steps:,} of {budget:,}, batch return {batch}, best {best}")


def show_training(training: "Training", settings: TrainSettings, arguments: Sequence[str]) -> None:
    """Why it stopped, how good the best checkpoint is, and what to do next."""
    result, folder = training.result, training.best.parent
    show(text(f"{settings.algo.name.upper()} on {result.env['id']}", "bold"))
    say(f"{settings.network.name} network, {settings.critic.name} critic, seed {settings.seed}")
    resumed = f", resumed at step {training.resumed_at:,}" if training.resumed_at else ""
    spent = f"{counted(training.steps, 'steps')} and {counted(training.updates, 'updates')}"
    say(f"{_ending(training)} after {spent} ({training.wall_time_s:.1f} s{resumed}).")
    returns = result.summary["return"]
    places = decimals([returns["min"], returns["max"]])
    rescored = (number(returns["mean"], places), interval(returns["ci_low"], returns["ci_high"], places))
    rows = [
        ("When it was chosen", f"{settings.train.eval_episodes:,}", number(training.best_return, places), MISSING),
        [text(cell, "bold") for cell in ("On fresh episodes", f"{len(result.episodes):,}", *rescored)],
    ]
    show("", table([f"best.pt, step {training.best_step:,}", "Episodes", "Mean return", "95% interval"], rows), "")
    say("Actions are deterministic. The interval covers episode luck for this policy, not training runs.")
    show(f"Saved best.pt, last.pt and the series in steps/ to {folder}")
    if training.stopped == "budget":
        longer = [f"train.steps={2 * training.steps}", f"out={folder}"]
        show("Train on:", f"  {command_with(arguments, longer, ['overwrite'])}")
    # A checkpoint may not name a module, so such an environment has to be named again.
    env = [f"env={settings.env.id}"] if ":" in str(settings.env.id) else []
    show("Evaluate it:", f"  {shlex.join(['evalkit', 'run', *env, f'policy={training.best}'])}")


def show_interrupted(folder: Path, arguments: Sequence[str]) -> None:
    """How to go on, if training had begun."""
    if (folder / "last.pt").exists():
        resume = command_with(arguments, [f"out={folder}"], ["overwrite"])
        show(f"Interrupted. {folder / 'last.pt'} has the last whole update. Resume it:", f"  {resume}", stderr=True)


def training_json(training: "Training") -> str:
    """The outcome's fields, with the summary of its result."""
    fields = {name: value for name, value in vars(training).items() if name != "result"}
    return json.dumps(plain(fields | {"summary": training.result.summary}), indent=2, allow_nan=False)


def _ending(training: "Training") -> str:
    if training.stopped == "threshold":
        return f"Reached the threshold of {training.threshold:g}"
    short = "" if training.threshold is None else f", short of the threshold of {training.threshold:g},"
    return f"Used up the budget{short}" if training.stopped == "budget" else "Stopped at an empty batch"
