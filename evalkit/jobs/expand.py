"""From settings that stand for many runs, such as a ``policy`` that names many checkpoints, to a job for each."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import existing
from evalkit._util.wording import differing_parts, listed
from evalkit.checkpoints.discovery import checkpoints_in, could_be_checkpoint, is_checkpoint_folder, is_side_file
from evalkit.checkpoints.names import natural_order
from evalkit.jobs import patterns
from evalkit.jobs.evaluator import Job, Labels
from evalkit.jobs.limits import MAX_JOBS, require_few_enough
from evalkit.jobs.scenarios import expand_scenarios
from evalkit.jobs.step_names import count_of
from evalkit.jobs.tasks import expand_suites, shipped_env, with_placeholders_filled
from evalkit.settings.env import EnvSettings, resolve_env
from evalkit.settings.presets import preset_names

_MOST_MATCHES = 10 * MAX_JOBS
_MOST_NAMED = 20

_Matches = tuple[dict[str, dict[str, str]], tuple[str, ...]]
"""What was captured of each checkpoint, and what was left out."""


def names_many(name: str | None) -> bool:
    """Whether ``name`` is a pattern or a folder of checkpoints. A file that exists is itself, whatever its name."""
    if name is None or name.startswith("hf://"):
        return False
    path = existing(name)
    if path and path.is_dir() and name in preset_names("policy"):  # a folder that merely shares a preset's name
        return bool(checkpoints_in(path).checkpoints)
    if path is None:
        return bool(re.search(r"[*?\[]", name) or patterns.placeholders_in(name))
    return path.is_dir() and not is_checkpoint_folder(path)


def expand(jobs: Iterable[Job], env_named: Callable[[str], EnvSettings] = shipped_env) -> list[Job]:
    """A job for each scenario, task of a suite and checkpoint that these stand for, and none twice."""
    env_named, matches = cache(env_named), cache(_matches)
    on_tasks = list(expand_suites(expand_scenarios(_with_methods(list(jobs))), env_named))
    given = {name for job in on_tasks for name in _env_names(job)}
    expanded: dict[str, Job] = {}
    for job in on_tasks:
        name = _pattern(job)
        for each in _for_each_match(job, matches(name), env_named, given) if names_many(name) else [job]:
            for one in _for_each_opponent(each, matches):
                expanded.setdefault(repr(one.swept), one)
                require_few_enough(len(expanded))
    return list(expanded.values())


def with_policy(job: Job, path: str) -> Job:
    """The same job for one checkpoint."""
    settings = replace(job.settings, policy=replace(job.settings.policy, path=path))
    swept = {key: value for key, value in job.swept.items() if key != "policy.path"}
    return replace(job, settings=settings, swept=swept | {"policy": path})


def with_opponent(job: Job, path: str) -> Job:
    """The same job against one opponent."""
    settings = job.settings.with_players(lambda name, own: replace(own, path=path) if name == "opponent" else own)
    swept = {key: value for key, value in job.swept.items() if key != "opponent.path"}
    return replace(job, settings=settings, swept=swept | {"opponent": path})


def _for_each_opponent(job: Job, matches: Callable[[str], _Matches]) -> list[Job]:
    name = getattr(job.settings.opponent, "path", None)
    return [with_opponent(job, path) for path in matches(str(name))[0]] if names_many(name) else [job]


def _pattern(job: Job) -> str:
    """The weights for a class of the user's may be a pattern too."""
    policy = job.settings.policy
    return str(policy.weights) if names_many(policy.weights) and not names_many(policy.path) else policy.path or ""


def _with_methods(jobs: Sequence[Job]) -> Sequence[Job]:
    """In a suite or an experiment, each job gets the name of its method, unless its pattern will capture that."""
    if any("policy.name" in job.swept for job in jobs):
        raise InputError(
            "policy.name is swept, so every policy would be played under every name",
            "Put {method} in the pattern, or run a command for each name and give `evalkit report` all their folders.",
        )

    def is_of_an_experiment(job: Job) -> bool:
        in_suite, named = job.settings.suite.is_on, job.settings.policy.name is not None
        captures = set(patterns.placeholders_in(_pattern(job))) & set(patterns.NAMES) - ({"env"} if in_suite else set())
        return bool(captures) or named or (in_suite and job.settings.evaluator.is_study)

    by_method = any(map(is_of_an_experiment, jobs))
    if not by_method and not any(job.settings.suite.is_on for job in jobs):
        return jobs
    typed = ["/".join(filter(None, (job.settings.policy.path, job.settings.policy.weights))) for job in jobs]
    distinct, pattern = list(dict.fromkeys(typed)), _pattern(jobs[0])
    alone = (by_method and patterns.fixed_name(pattern)) or pattern
    names = dict(zip(distinct, differing_parts(distinct) if distinct[1:] else [alone], strict=True))
    return [
        replace(job, labels=Labels(method=job.settings.policy.name or names[own]), by_method=by_method)
        for job, own in zip(jobs, typed, strict=True)
    ]


def _env_names(job: Job) -> set[str]:
    return {str(name) for name in (job.settings.env.id, job.swept.get("env")) if name}


def _for_each_match(
    job: Job, matches: _Matches, env_named: Callable[[str], EnvSettings], given: set[str]
) -> Iterator[Job]:
    """``given``: what the environments of all jobs are called."""
    (found, left_out), pattern = matches, _pattern(job)
    tasks = {parts["env"] for parts in found.values() if "env" in parts}
    # With an env given, {env} only labels the matches, unless some are named for that very environment.
    own = {name for name in tasks if job.settings.env.id and {name, env_named(name).id} & _env_names(job)}
    unplayed = sorted(name for name in tasks - own if own and not {name, env_named(name).id} & given)
    warnings = [f"Left out, as env= names another: the runs on {listed(unplayed, _MOST_NAMED)}."] if unplayed else []
    if empty := patterns.empty_folders(pattern, found):
        warnings.append(f"No checkpoint in these folders matches: {listed(empty, _MOST_NAMED)}.")
    name, methods = job.settings.policy.name, {parts.get("method") for parts in found.values()}
    if name and "{method}" not in name and len(methods) > 1:
        problem = f"policy.name={name} would make one method of the {len(methods)} that {{method}} captures"
        raise InputError(problem, "Leave it out, or have {method} in the name.")
    job = replace(job, left_out=left_out, warnings=(*warnings, *_split_runs(pattern, found)))
    on_task = cache(partial(_on_task, job, env_named))
    for path, parts in found.items():
        if own and parts["env"] not in own:
            continue
        each = with_placeholders_filled(on_task(parts.get("env")), parts)
        labels = Labels(
            parts.get("env", job.labels.env),
            patterns.filled(name, parts) if name else parts.get("method", job.labels.method),
            parts.get("run"),
            count_of(parts["step"]) if "step" in parts else None,
        )
        if pattern == job.settings.policy.path:
            yield replace(with_policy(each, path), labels=labels)
        else:
            settings = replace(each.settings, policy=replace(each.settings.policy, weights=path))
            yield replace(each, settings=settings, swept=each.swept | {"policy.weights": path}, labels=labels)


def _on_task(job: Job, env_named: Callable[[str], EnvSettings], name: str | None) -> Job:
    """The job on the environment that {env} picks, unless it has one."""
    if name is None or job.settings.env.id is not None:
        return job
    root, module = patterns.fixed_folder(_pattern(job)), name.partition(":")[0]
    if ":" in name and root and Path(*module.split(".")).is_relative_to(root):
        raise InputError(f"the folder name {name} would import code from among the checkpoints", "Give it as env=.")
    settings = replace(job.settings, env=resolve_env(job.settings.env, env_named(name)))
    return replace(job, settings=settings, swept={"env": name, **job.swept})


def _split_runs(pattern: str, found: dict[str, dict[str, str]]) -> list[str]:
    """A warning if a wildcard makes one run of what may be several."""
    folders = defaultdict(set)
    for path, parts in found.items() if "{run}" in pattern else ():
        folders[parts.get("env"), parts.get("method"), parts["run"]].add(patterns.run_folder(pattern, path))
    split = [" and ".join(sorted(each)[:2]) for each in folders.values() if len(each) > 1]
    problem = f"Each of these counts as one run, as the pattern captures the same of both: {listed(split, 3)}."
    return [f"{problem} If they are two, put {{run}} where they differ."] if split else []


def _matches(name: str) -> _Matches:
    paths, left_out = checkpoints_named(name)
    if not patterns.placeholders_in(name):
        return {path: {} for path in paths}, left_out
    found = {path: parts for path in paths if (parts := patterns.captured(name, path)) is not None}
    if not found:
        hint = "A {step} is a number, and a placeholder that stands twice is the same text each time."
        raise InputError(f"no checkpoint matches {name}", f"{listed(paths, 2)} nearly would. {hint}")
    return found, (*left_out, *(path for path in paths if path not in found))


def checkpoints_named(name: str) -> tuple[list[str], tuple[str, ...]]:
    """The checkpoints in a folder or matched by a glob, in natural order, and what else could be one or hold one."""
    folder = existing(name)
    pattern = patterns.as_glob(os.path.expanduser(name))  # noqa: PTH111 - pathlib would drop a last slash
    matches = [folder] if folder else [*map(Path, islice(glob.iglob(pattern, recursive=True), _MOST_MATCHES + 1))]  # noqa: PTH207
    if len(matches) > _MOST_MATCHES:
        raise InputError(f"{name} matches more than {_MOST_MATCHES:,} paths, which is the limit", "Narrow it down.")
    paths, left_out = set[Path](), set[Path]()
    for path in matches:
        if path.is_dir() and not is_checkpoint_folder(path):
            found = checkpoints_in(path)
            paths.update(found.checkpoints)
            left_out.update(found.left_out)
        elif not is_side_file(path):
            paths.add(path)
        elif could_be_checkpoint(path):
            left_out.add(path)
    whole = set(filter(Path.is_dir, paths))  # a glob may match their parts too
    paths, left_out = ({path for path in each if whole.isdisjoint(path.parents)} for each in (paths, left_out))
    if not paths and left_out <= set(matches):  # as with agents/*.npz, they can only be what was meant
        paths, left_out = left_out, set()
    checkpoints, others = (sorted(map(str, each), key=natural_order) for each in (paths, left_out - paths))
    if not matches:
        raise patterns.no_match(name)
    if not checkpoints:
        problem = f"{name} holds no checkpoints" if folder else f"no checkpoint matches {name}"
        hint = f"Check the path; the working directory is {Path.cwd()}."
        raise InputError(problem, left_out_warning(others) if others else hint)
    return checkpoints, tuple(others)


def left_out_warning(paths: list[str]) -> str:
    return (
        f"Left out, though each could be a checkpoint or hold one: {listed(paths, _MOST_NAMED)}. "
        "Give one as a further policy= to play it."
    )
