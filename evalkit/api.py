"""The Python entry points."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from tempfile import TemporaryDirectory
from typing import Any

from evalkit._util.errors import InputError
from evalkit.execution.spec import RunSpec
from evalkit.jobs.evaluator import Job
from evalkit.jobs.expand import expand, names_many, with_opponent, with_policy
from evalkit.jobs.folders import withdraw_from
from evalkit.jobs.job import run_job
from evalkit.jobs.sweep import run_sweep
from evalkit.jobs.tracking import require_trackable
from evalkit.results.result import Result
from evalkit.results.sweep import Sweep
from evalkit.settings.parsing import dotted
from evalkit.settings.presets import from_keywords, is_like_policy
from evalkit.settings.run import RunSettings


def evaluate(policy: Any, env: Any = None, *, recorder: Any = None, **settings: Any) -> Result:
    """Evaluate one policy, as ``evalkit run`` does.

    Args:
        policy: What ``policy=`` takes, a dict of the ``policy.*`` settings, or a live object: an ``nn.Module``, a
            TorchRL actor, a Stable-Baselines3 model, a function from observation to action, or an object with
            ``predict``. It may keep state, and is left as it is.
        env: What ``env=`` takes, a dict of the ``env.*`` settings, a function that makes an environment, or one
            environment, on which the episodes then take turns. None: the one that the checkpoint records.
        recorder: A ``Recorder`` of your own, which is handed every step.
        **settings: Any other setting. Nested ones go in a dict (``gate={"min_return": 475}``), or with two
            underscores for each dot (``policy__activation="relu"``). Unlike on the command line, ``workers`` is 1
            and no files are written unless you say so. ``baseline`` may also be a live policy or a ``Result``, and
            ``opponent`` and each of ``team`` a live policy.

    Raises:
        InputError: Bad input; nothing was played.
        RunError: An episode failed. Its ``result`` holds those that finished.
    """
    withdraw_from(settings.get("out"))
    model, source = (None if _is_named(value) else value for value in (policy, env))
    named = {"policy": policy if model is None else None, "env": env if source is None else None}
    if (baseline := None if _is_named(settings.get("baseline")) else settings["baseline"]) is not None:
        named["baseline"] = f"<{type(baseline).__name__}>"
    settings, others = _with_players_named(settings)
    if model is not None and any(key.startswith("team") and value for key, value in settings.items()):
        named["policy"] = f"<{type(model).__name__}>"  # as a team may also do without one
    parsed = _parse(settings | named)
    paths = parsed.policy.path, parsed.policy.weights, getattr(parsed.opponent, "path", None)
    many = {
        "a suite": parsed.suite.is_on,
        "scenarios": parsed.scenarios is not None,
        f"evaluator {parsed.evaluator.name}": parsed.evaluator.is_study,
        **{str(name): names_many(name) for name in paths},
    }
    for what in filter(many.get, many):
        raise InputError(f"{what} stands for many runs, and evaluate gives one result", "Call evalkit.sweep.")
    return run_job(RunSpec(parsed, model, source, baseline, others=others), recorder=recorder)


def sweep(policy: Any, env: Any = None, **settings: Any) -> Sweep:
    """Evaluate many checkpoints or a ``suite``, or run an evaluator that takes many runs, such as "curve".

    Args:
        policy: A checkpoint, a folder, a glob or a pattern with placeholders, or a list of them.
        env, **settings: As for ``evaluate``, but named and not live. Without ``out`` only the summary is kept.
            ``opponent`` may stand for many too, and every policy then meets each.

    Raises:
        InputError: A setting is bad; nothing was played. A bad checkpoint is a row with the status "failed".
    """
    withdraw_from(settings.get("out"))
    several = isinstance(policy, Sequence) and not isinstance(policy, str)
    opponents = settings.pop("opponent") if isinstance(settings.get("opponent"), list | tuple) else None
    given = [*(policy if several else [policy]), env, settings.get("baseline"), *(opponents or ())]
    if not all(map(_is_named, given)) or _with_players_named(settings)[1]:
        raise InputError("a sweep takes names and paths, not live objects", "Save the policy, or use module:factory.")
    keywords = {"policy": None if several else policy, "env": env, **settings}
    keywords |= {"opponent": opponents[0]} if opponents else {}
    job = Job(_parse(keywords), typed=frozenset(key.replace("__", ".") for key in dotted(keywords)))
    jobs = [with_policy(job, fspath(path)) for path in policy] if several else [job]
    jobs = expand(jobs if opponents is None else [with_opponent(j, fspath(path)) for j in jobs for path in opponents])
    if not jobs:
        raise InputError("the list of policies is empty", "Give at least one checkpoint.")
    if job.settings.out is not None:
        return run_sweep(jobs, job.settings.out)
    if job.settings.record.is_on:
        raise InputError("record.steps and record.video write files, and out is not set", "Give a folder as out.")
    require_trackable(job.settings)
    with TemporaryDirectory() as out:
        return replace(run_sweep(jobs, out), folder=None)


def to_torchrl(env: Any = None, policy: Any = None, **settings: Any) -> Any:
    """Hand an environment, or a loaded policy for it, to TorchRL's own ``rollout`` and collectors.

    Without ``policy`` it gives an ``EnvBase`` of ``num_envs`` rows, by default 1, whose resets take the seeds of the
    run's episodes in order. With one it gives a module from TensorDict to TensorDict, whose ``make_env()`` gives that
    environment with whatever the checkpoint records. If ``env`` is a TorchRL environment, the module uses its keys.

    Args:
        env, policy, **settings: As for ``evaluate``.

    Raises:
        InputError: They cannot be loaded or don't fit, or TensorDicts cannot carry them.
    """
    from evalkit.execution.for_torchrl import actor_for, env_for

    model, source = (None if _is_named(value) else value for value in (policy, env))
    parsed = _parse(settings | {"policy": policy if model is None else None, "env": env if source is None else None})
    return (env_for if policy is None else actor_for)(RunSpec(parsed, model, source))


def _parse(keywords: dict[str, Any]) -> RunSettings:
    """The caller's process is not forked unless they ask for it."""
    settings = from_keywords(RunSettings, keywords)
    return settings if "workers" in keywords or settings.executor.name == "ray" else replace(settings, workers=1)


def _with_players_named(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords with a name for each live opponent or member of the team, and those objects by their settings."""
    team, live = settings.get("team"), {}
    named = {key: value for key, value in settings.items() if key != "team" or not isinstance(team, Mapping)}
    named |= {f"team.{agent}": own for agent, own in team.items()} if isinstance(team, Mapping) else {}
    for key, value in named.items():
        if key != "baseline" and is_like_policy(player := key.replace("__", ".")) and not _is_named(value):
            live[player], named[key] = value, f"<{type(value).__name__}>"
    return named, live


def _is_named(value: Any) -> bool:
    if isinstance(value, Mapping) and any(getattr(item, "ndim", 0) for item in value.values()):
        raise InputError(
            "a state dict holds weights, and does not say what network they belong to",
            "Pass the module itself, or save the state dict with torch.save and pass the file.",
        )
    return value is None or isinstance(value, str | PathLike | Mapping)
