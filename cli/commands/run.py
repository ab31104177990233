"""``evalkit run``."""

from typing import Annotated

import typer

from evalkit_cli.commands.options import AsJson, Config, ConfigDirs, Quiet, Settings, ShowConfig
from evalkit_cli.exits import Exit

EPILOG = """\b
Common settings:
  policy=FILE          a checkpoint, folder or glob; random; demo; module:factory
  env=NAME             a preset (see `evalkit list`), a Gymnasium id or module:Id
  episodes=100         how many, or auto to play until the answer is clear
  seed=0               which episodes; different seeds share none
  deterministic=true   the most likely action, or false to sample
  device=cpu           cpu, cuda, cuda:1, mps or auto
  evaluator=reward     or curve, race, threshold, robustness, fitness, critic
  env.kwargs.KEY=X     an argument of the environment
  policy.activation=X  what a bare state dict can't tell: relu, tanh, ...
  gate.min_return=X    fail unless the mean return is shown to reach X
  baseline=FILE        with gate.max_drop=X: fail if worse than this one
  metrics.NAME=sum     also measure info[NAME]: sum, mean, min, max, last or any
  gate.max.NAME=X      also gate.min, .max_rise, .max_fall, and gate.never=NAME
  rank_by=-NAME        what "best" means; with the minus, lower is better
  scenarios=FILE       named variants of env.options and env.kwargs
  record.video=worst   save a video of the worst episode
  suite=NAME           a benchmark (see `evalkit list`) or a YAML file of tasks
  logger=tensorboard   also log the scores there, or to mlflow, wandb or csv
  executor=ray         play on a Ray cluster, at executor.address=HOST:PORT
  out=DIR              where results go; repeat the command to resume

\b
Examples:
  evalkit run env=cartpole policy=demo
  evalkit run env=LunarLander-v3 policy=dqn.pt policy.activation=relu
  evalkit run env=cartpole policy=model.zip gate.min_return=475
  evalkit run env=cartpole 'policy=runs/*/model.zip' out=results/nightly
  evalkit run -m env=cartpole,acrobot policy=random seed=0,1,2
  evalkit run suite=classic_control 'policy=agents/{env}/seed*.pt'
  evalkit run 'policy=runs/{env}/{method}/seed_{run}/*.zip' evaluator=curve

\b
Exit codes:
  0 done or passed, 1 gate failed, 2 bad input, 3 failure while running,
  4 gate inconclusive, 130 and 143 interrupted
"""


def run(
    context: typer.Context,
    settings: Settings = None,
    multirun: Annotated[bool, typer.Option("--multirun", "-m", help="Sweep over a,b and range(0,5).")] = False,
    config: Config = None,
    config_dirs: ConfigDirs = None,
    show_config: ShowConfig = False,
    as_json: AsJson = False,
    quiet: Quiet = False,
) -> int:
    """Evaluate a policy, or sweep over many."""
    from evalkit.jobs.evaluator import Job
    from evalkit.jobs.expand import expand
    from evalkit.settings.command import assignment
    from evalkit.settings.run import RunSettings
    from evalkit_cli.compose import Composer
    from evalkit_cli.render.messages import show_settings, show_warnings
    from evalkit_cli.running import Output, run_many, run_one

    composer = Composer(config or [], config_dirs or [])
    composed = (Job(*pair, typed=composer.typed) for pair in composer.expand(RunSettings, settings or [], multirun))
    jobs = expand(composed, lambda name: next(composer.expand(RunSettings, [assignment("env", name)]))[0].env)
    if show_config:
        show_settings([job.settings for job in jobs])
        return Exit.OK
    show_warnings(composer.warnings)
    output = Output(context.obj.arguments, context.obj.verdicts, as_json, quiet)
    if multirun or jobs[0].swept or jobs[0].settings.evaluator.is_study:
        return run_many(jobs, output)
    return run_one(jobs[0].settings, output)
