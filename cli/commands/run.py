"""``evalkit run``."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from evalkit_cli.arguments import for_part
from evalkit_cli.commands import options
from evalkit_cli.exits import Exit, worst

if TYPE_CHECKING:
    from evalkit.jobs.evaluator import Job

EPILOG = """\b
Common settings:
  policy=FILE          a file, folder or glob; random; demo; module:factory
  env=NAME             a preset (`evalkit list`), Gymnasium id or module:Id
  episodes=100         how many, or auto to play until the answer is clear
  seed=0               which episodes; different seeds share none
  deterministic=true   the most likely action, or false to sample
  device=cpu           cpu, cuda, cuda:1, mps or auto
  evaluator=reward     or curve, race, threshold, robustness, fitness, critic
  env.kwargs.KEY=X     an argument of the environment
  policy.activation=X  what a bare state dict can't tell: relu, tanh, ...
  gate.min_return=X    fail unless the mean return is shown to reach X
  baseline=FILE        with gate.max_drop=X: fail if worse than this one
  metrics.NAME=sum     measure info[NAME]: sum, mean, min, max, last or any
  gate.max.NAME=X      also gate.min, .max_rise, .max_fall, gate.never=NAME
  rank_by=-NAME        what "best" means; with the minus, lower is better
  scenarios=FILE       named variants of env.options and env.kwargs
  record.video=worst   save a video of the worst episode
  suite=NAME           a benchmark (`evalkit list`) or a YAML file of tasks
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
    """Evaluate a policy, or sweep over many."""
    from evalkit._util.errors import InputError
    from evalkit.jobs.evaluator import Job
    from evalkit.jobs.expand import expand
    from evalkit.settings.run import RunSettings
    from evalkit_cli.compose import Composer
    from evalkit_cli.config_files import ConfigFiles
    from evalkit_cli.in_force import as_yaml, in_force
    from evalkit_cli.render.messages import show_warnings

    composer = Composer(ConfigFiles(config or [], config_dirs or [], config_path, config_name))
    composed = [Job(*pair, typed=composer.typed) for pair in composer.expand(RunSettings, settings or [], multirun)]
    show_warnings(composer.warnings)
    if show_config or show_job_config:
        shown = composed if show_job_config else expand(composed, composer.env_named)
        print(as_yaml([in_force(job.settings, job.typed) for job in shown]), end="")
        return Exit.OK
    from evalkit_cli.running import Output, run_many, run_one

    parts = [(expand(jobs, composer.env_named), typed) for jobs, typed in _by_out(composed, context.obj.arguments)]
    if as_json and parts[1:]:
        hint = "Give one out for all, or read the result.json in each."
        raise InputError(f"--json prints one result, and out comes to {len(parts)} folders", hint)
    codes = []
    for jobs, arguments in parts:
        output = Output(arguments, context.obj.verdicts, as_json, quiet)
        is_sweep = (composer.multirun and not parts[1:]) or jobs[0].swept or jobs[0].settings.evaluator.is_study
        codes.append(run_many(jobs, output) if is_sweep else run_one(jobs[0].settings, output))
        if codes[-1] == Exit.INTERRUPTED:
            break
    return worst(codes)


def _by_out(jobs: list["Job"], arguments: Sequence[str]) -> Iterator[tuple[list["Job"], Sequence[str]]]:
    """Where ``out`` differs between jobs, each folder gets what a command of its own would have put there."""
    folders: dict[str | None, list[Job]] = {}
    for job in jobs:
        folders.setdefault(job.settings.out, []).append(job)
    if len(folders) == 1:
        yield jobs, arguments
        return
    for own in folders.values():
        fixed = {key: value for key, value in own[0].swept.items() if all(job.swept[key] == value for job in own)}
        rest = [replace(job, swept={key: job.swept[key] for key in job.swept if key not in fixed}) for job in own]
        yield rest, for_part(arguments, fixed, is_sweep=bool(rest[0].swept))
