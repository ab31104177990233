"""From a ``policy`` that names many checkpoints to a job for each."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import existing
from evalkit.checkpoints.discovery import checkpoints_in, is_checkpoint_folder, is_side_file
from evalkit.checkpoints.names import natural_order
from evalkit.jobs.evaluator import Job
from evalkit.jobs.limits import MAX_JOBS, require_few_enough
from evalkit.settings.presets import preset_names


def names_many(name: str | None) -> bool:
    """Whether ``name`` is a glob or a folder of checkpoints. A file that exists is itself, whatever its name."""
    if name is None or name.startswith("hf://"):
        return False
    path = existing(name)
    if path and path.is_dir() and name in preset_names("policy"):  # a folder that merely shares a preset's name
        return bool(checkpoints_in(path))
    return bool(re.search(r"[*?\[]", name)) if path is None else path.is_dir() and not is_checkpoint_folder(path)


def expand_policies(jobs: Iterable[Job]) -> list[Job]:
    """The jobs, with each whose policy names many replaced by one for each checkpoint, and none twice."""
    found: dict[str, list[str]] = {}
    expanded: dict[str, Job] = {}
    for job in jobs:
        name = job.settings.policy.path
        if name is not None and name not in found:
            found[name] = checkpoints_named(name) if names_many(name) else []
        for each in [with_policy(job, path) for path in found.get(name or "", [])] or [job]:
            expanded.setdefault(repr(each.swept), each)
        require_few_enough(len(expanded))
    return list(expanded.values())


def with_policy(job: Job, path: str) -> Job:
    """The same job for one checkpoint."""
    settings = replace(job.settings, policy=replace(job.settings.policy, path=path))
    swept = {key: value for key, value in job.swept.items() if key != "policy.path"}
    return replace(job, settings=settings, swept=swept | {"policy": path})


def checkpoints_named(name: str) -> list[str]:
    """The checkpoints in a folder or matched by a glob, in natural order, without their side files."""
    folder = existing(name)
    pattern = os.path.expanduser(name)  # noqa: PTH111 - pathlib has neither this for patterns nor absolute globs
    matches = [folder] if folder else map(Path, islice(glob.iglob(pattern, recursive=True), 10 * MAX_JOBS))  # noqa: PTH207
    paths: list[Path] = []
    for path in matches:
        if path.is_dir() and not is_checkpoint_folder(path):
            paths += checkpoints_in(path)
        elif not is_side_file(path):
            paths.append(path)
    if not paths:
        problem = f"{name} holds no checkpoints" if folder else f"no checkpoint matches {name}"
        raise InputError(problem, f"Check the path; the working directory is {Path.cwd()}.")
    return sorted({str(path) for path in paths}, key=natural_order)
