"""``evalkit train``."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from evalkit_cli.arguments import for_part
from evalkit_cli.commands import options
from evalkit_cli.exits import Exit

if TYPE_CHECKING:
    from evalkit.settings.train import TrainSettings

EPILOG = """\b
Common settings (--cfg prints them all):
  env=NAME                a preset (`evalkit list`), Gymnasium id or module:Id
  algo=ppo                reinforce, ppo or trpo
  critic=learned          learned or reward_to_go
  network=mlp             mlp, or gru for tasks that need memory
  train.steps=1000000     the budget, in environment steps
  train.threshold=X       stop at this mean return; null uses the whole budget
  tuning=none             the plain defaults, and not those tuned for the env
  seed=0                  the same seed gives the same weights
  device=cpu              where updates run: cpu, cuda, mps or auto
  workers=1               processes that step the environments
  out=DIR                 where checkpoints go; repeat the command to resume

\b
Examples:
  evalkit train env=cartpole out=runs/cartpole
  evalkit train env=acrobot algo=trpo seed=1
  evalkit train -m env=cartpole seed=0,1,2 'out=runs/seed_${seed}'
  evalkit train env=LunarLander-v3 train.steps=2000000 workers=4
"""

_RUNS_FOLDER = "runs"


def train(
    context: typer.Context,
    settings: options.Settings = None,
    multirun: options.Multirun = False,
    config: options.Config = None,
    config_dirs: options.ConfigDirs = None,
    config_path: options.ConfigPath = None,
    config_name: options.ConfigName = None,
    show_config: options.ShowConfig = False,
    show_job_config: options.ShowJobConfig = False,
    show_hydra_config: options.ShowHydraConfig = False,
    resolve: options.Resolve = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> int:
    """Train a baseline policy with REINFORCE, PPO or TRPO."""
    from evalkit._util.errors import InputError
    from evalkit.envs.lookup import find_env
    from evalkit.jobs.folders import slug
    from evalkit.settings.train import TrainSettings
    from evalkit_cli.compose import Composer
    from evalkit_cli.config_files import ConfigFiles
    from evalkit_cli.in_force import as_yaml, in_force
    from evalkit_cli.render.messages import show_warnings

    composer = Composer(ConfigFiles(config or [], config_dirs or [], config_path, config_name))
    runs = list(composer.expand(TrainSettings, settings or [], multirun))
    outs = [tuned.out for tuned, _ in runs]
    for position, (tuned, swept) in enumerate(runs):
        if tuned.out and outs.count(tuned.out) > 1:
            name = "_".join(slug(f"{key}={value}") for key, value in swept.items())
            runs[position] = replace(tuned, out=str(Path(tuned.out, name))), swept
    show_warnings(composer.warnings)
    if show_config or show_job_config:
        print(as_yaml([in_force(tuned) for tuned, _ in runs]), end="")
        return Exit.OK
    if as_json and runs[1:]:
        raise InputError(f"--json prints one training run, and this sweep has {len(runs)}", "Leave it out.")
    for tuned, _ in runs:
        if tuned.env.id is None:
            raise InputError("no environment was given", "Name it with env=, such as:", ["env=cartpole"])
        if ":" not in tuned.env.id:
            find_env(tuned.env.id)  # a mistyped name need not wait for torch
    for tuned, swept in runs:
        fixed = swept | ({"out": tuned.out} if tuned.out else {})
        arguments = for_part(context.obj.arguments, fixed, is_sweep=False) if swept else context.obj.arguments
        _train_one(tuned, arguments, as_json, quiet)
    return Exit.OK


def _train_one(tuned: "TrainSettings", arguments: Sequence[str], as_json: bool, quiet: bool) -> None:
    from evalkit.jobs.folders import claimed, new_folder
    from evalkit_cli.render import train as render
    from evalkit_cli.render.messages import show_warnings
    from evalkit_cli.render.progress import progress_bar

    out = tuned.out or new_folder(_RUNS_FOLDER)
    with claimed(out) as folder:
        try:
            # Whatever an environment prints must not end up in the JSON.
            with progress_bar("steps", quiet) as bar, redirect_stdout(sys.stderr):
                from evalkit.training.trainer import run_training

                training = run_training(
                    replace(tuned, out=out), progress=partial(render.show_status, bar, tuned.train.steps)
                )
        except KeyboardInterrupt:
            render.show_interrupted(folder, arguments)
            raise
    show_warnings(training.warnings)
    if as_json:
        print(render.training_json(training))
    elif not quiet:
        render.show_training(training, tuned, arguments)
