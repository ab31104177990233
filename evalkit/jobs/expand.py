"""From settings that stand for many runs, such as a ``policy`` that names many checkpoints, to a job for each."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import existing
from evalkit._util.wording import listed
from evalkit.checkpoints.discovery import checkpoints_in, could_be_checkpoint, is_checkpoint_folder, is_side_file
from evalkit.checkpoints.names import natural_order
from evalkit.jobs.evaluator import Job
from evalkit.jobs.limits import MAX_JOBS, require_few_enough
from evalkit.jobs.scenarios import expand_scenarios
from evalkit.jobs.suite import expand_suites, shipped_env
from evalkit.settings.env import EnvSettings
from evalkit.settings.presets import preset_names

_MOST_MATCHES = 10 * MAX_JOBS
_MOST_NAMED = 20


def names_many(name: str | None) -> bool:
    """Whether ``name`` is a glob or a folder of checkpoints. A file that exists is itself, whatever its name."""
    if name is None or name.startswith("hf://"):
        return False
    path = existing(name)
    if path and path.is_dir() and name in preset_names("policy"):  # a folder that merely shares a preset's name
        return bool(checkpoints_in(path).checkpoints)
    return bool(re.search(r"[*?\[]", name)) if path is None else path.is_dir() and not is_checkpoint_folder(path)


def expand(jobs: Iterable[Job], env_named: Callable[[str], EnvSettings] = shipped_env) -> list[Job]:
    """A job for each scenario, task of a suite and checkpoint that these stand for."""
    return _expand_policies(expand_suites(expand_scenarios(jobs), env_named))


def _expand_policies(jobs: Iterable[Job]) -> list[Job]:
    """The jobs, with each whose policy names many replaced by one for each checkpoint, and none twice."""
    found: dict[str | None, tuple[list[str], tuple[str, ...]]] = {}
    expanded: dict[str, Job] = {}
    for job in jobs:
        name = job.settings.policy.path
        if name not in found:
            found[name] = checkpoints_named(name) if name and names_many(name) else ([], ())
        paths, left_out = found[name]
        for each in [replace(with_policy(job, path), left_out=left_out) for path in paths] or [job]:
            expanded.setdefault(repr(each.swept), each)
        require_few_enough(len(expanded))
    return list(expanded.values())


def with_policy(job: Job, path: str) -> Job:
    """The same job for one checkpoint."""
    settings = replace(job.settings, policy=replace(job.settings.policy, path=path))
    swept = {key: value for key, value in job.swept.items() if key != "policy.path"}
    return replace(job, settings=settings, swept=swept | {"policy": path})


def checkpoints_named(name: str) -> tuple[list[str], tuple[str, ...]]:
    """The checkpoints in a folder or matched by a glob, in natural order, and what else could be one or hold one."""
    folder, pattern = existing(name), os.path.expanduser(name)  # noqa: PTH111 - pathlib would drop a last slash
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
