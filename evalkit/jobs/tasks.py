"""A job for each task of a suite."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial

from evalkit._util.errors import InputError
from evalkit.jobs.evaluator import Job, SuiteEntry
from evalkit.jobs.patterns import filled
from evalkit.settings.env import EnvSettings, PerturbSettings, resolve_env
from evalkit.settings.marks import CHANGES_RECORDS, Mark, values_of, with_texts
from evalkit.settings.parsing import merge, parse
from evalkit.settings.presets import from_keywords, preset_names
from evalkit.settings.run import RunSettings
from evalkit.settings.suite import Suite, SuiteSettings, Task, read_suite


def shipped_env(name: str) -> EnvSettings:
    """What ``env=name`` stands for."""
    return from_keywords(RunSettings, {"env": name}).env


def expand_suites(jobs: Iterable[Job], env_named: Callable[[str], EnvSettings] = shipped_env) -> Iterator[Job]:
    """The jobs, with each that names a suite replaced by one for each of its tasks."""
    for job in jobs:
        settings = job.settings
        if not settings.suite.is_on:
            yield job
            continue
        if settings.env.id is not None:
            raise InputError(f"the suite names the environments, but so does env={settings.env.id}", "Drop one.")
        if settings.evaluator.is_study and settings.evaluator.name != "curve":
            raise InputError(f"a suite cannot run evaluator={settings.evaluator.name}", "Run it on one env at a time.")
        suite = read_suite(settings.suite)
        is_edited = _is_edited(suite)
        for task in suite.tasks:
            env = parse(EnvSettings, merge(asdict(env_named(task.env)), task.settings), "env.")
            yield with_placeholders_filled(_on_task(job, suite, task, env, is_edited), {"env": task.name})


def with_placeholders_filled(job: Job, values: dict[str, str]) -> Job:
    """In each of its paths but ``out`` and ``logger.dir``, which all jobs share."""
    if not values:
        return job
    settings = with_texts(job.settings, Mark.PATH, partial(filled, values=values))
    swept = {key: filled(value, values) if key == "policy" else value for key, value in job.swept.items()}
    if (settings.out, settings.logger) != (job.settings.out, job.settings.logger):
        settings = replace(settings, out=job.settings.out, logger=job.settings.logger)
    return replace(job, settings=settings, swept=swept)


def _is_edited(suite: Suite) -> bool:
    """Whether it has a shipped suite's name and version, but other tasks, as after ``suite.protocol.episodes=3``."""
    if not suite.version or suite.name not in preset_names("suite"):
        return False
    shipped = read_suite(from_keywords(RunSettings, {"suite": suite.name}).suite)
    return shipped.version == suite.version and (shipped.tasks, shipped.rank_by) != (suite.tasks, suite.rank_by)


def _on_task(job: Job, suite: Suite, task: Task, env: EnvSettings, is_edited: bool) -> Job:
    """The user's settings go over the task's."""
    given = job.settings
    perturb = PerturbSettings(**merge(env.perturb.active(), given.env.perturb.active()))
    scalars = {name: value for name, value in vars(given.env).items() if isinstance(value, str | bool)}
    typed = {name: value for name, value in scalars.items() if f"env.{name}" in job.typed}
    settings = replace(
        given,
        suite=SuiteSettings(name=suite.name, version=suite.version),
        env=replace(resolve_env(given.env, env), perturb=perturb, **typed),  # type: ignore[arg-type]
        metrics=task.metrics | given.metrics,
        episodes=given.episodes or (None if given.env_seeds else task.episodes),
        rank_by=given.rank_by if given.rank_by != "return" or "rank_by" in job.typed else suite.rank_by,
    )
    before, now = (values_of(each, CHANGES_RECORDS | Mark.VERDICT) for each in (env, settings.env))
    departures = [f"env.{name}" for name in {**before, **now} if before.get(name) != now.get(name)]
    departures += ["episodes"] if task.episodes and settings.planned_episodes != task.episodes else []
    fixed = RunSettings(metrics=task.metrics).metrics
    departures += [f"metrics.{name}" for name in fixed if fixed[name] != settings.metrics[name]]
    departures += ["the suite's tasks"] if is_edited else []
    entry, labels = SuiteEntry(suite, task, departures), job.labels._replace(env=task.name)
    swept, has_no_scale = {"env": task.name, **job.swept}, any(each.low is None for each in suite.tasks)
    by_method = job.by_method or has_no_scale
    return replace(job, settings=settings, swept=swept, entry=entry, labels=labels, by_method=by_method)
