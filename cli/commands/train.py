"""``evalkit train``."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial

import typer

from evalkit_cli.commands.options import AsJson, Config, ConfigDirs, Quiet, Settings, ShowConfig
from evalkit_cli.exits import Exit

EPILOG = """\b
Common settings (--cfg prints them all):
  env=NAME                a preset (see `evalkit list`), a Gymnasium id or module:Id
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
  evalkit train env=LunarLander-v3 train.steps=2000000 workers=4
"""

_RUNS_FOLDER = "runs"


def train(
    context: typer.Context,
    settings: Settings = None,
    config: Config = None,
    config_dirs: ConfigDirs = None,
    show_config: ShowConfig = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> int:
    """Train a baseline policy with REINFORCE, PPO or TRPO."""
    from evalkit._util.errors import InputError
    from evalkit.envs.lookup import find_env
    from evalkit.jobs.folders import claimed, new_folder
    from evalkit.settings.train import tuned_settings
    from evalkit_cli.compose import Composer
    from evalkit_cli.render import train as render
    from evalkit_cli.render.messages import show_settings, show_warnings
    from evalkit_cli.render.progress import progress_bar

    given, _ = next(Composer(config or [], config_dirs or []).expand(dict, settings or []))
    tuned = tuned_settings(given)
    if show_config:
        show_settings([tuned])
        return Exit.OK
    if tuned.env.id is None:
        raise InputError("no environment was given", "Name it with env=, such as:", ["env=cartpole"])
    if ":" not in tuned.env.id:
        find_env(tuned.env.id)  # a mistyped name need not wait for torch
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
            render.show_interrupted(folder, context.obj.arguments)
            raise
    show_warnings(training.warnings)
    if as_json:
        print(render.training_json(training))
    elif not quiet:
        render.show_training(training, tuned, context.obj.arguments)
    return Exit.OK
