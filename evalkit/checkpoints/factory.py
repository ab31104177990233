"""Policies that come from the user's own code: ``module:factory``, and live objects from Python."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evalkit._util.errors import EvalkitError, InputError, describe_exception, one_of
from evalkit._util.files import require_exists
from evalkit._util.import_folders import importable, is_installed
from evalkit._util.imports import import_object, instantiated
from evalkit._util.module_files import is_file_name, module_name
from evalkit._util.wording import listed
from evalkit.checkpoints.arguments import defaults_kept, other_bound, trials, worth_saying
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.names import contains, joined, role_of, sounds_like_actor, unwrapped
from evalkit.checkpoints.nearby_source import module_folder
from evalkit.checkpoints.normalizers.choose import saved_statistics
from evalkit.checkpoints.questions import chosen_by_name
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.payloads import load_payload
from evalkit.checkpoints.safe_io.stock_modules import tensors_of
from evalkit.checkpoints.surroundings import doubts
from evalkit.checkpoints.weights import Weights, flatten
from evalkit.checkpoints.whole_models import policy_of
from evalkit.policies.copying import deep_copy
from evalkit.policies.policy import Policy
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings

_FACTORY_SEED = 0
_OBSERVATION_ARGUMENTS = ("obs", "observation", "state")
_HINT = (
    "A factory gets observation_space and action_space if it takes them, a class the sizes that it names plainly, and "
    "both policy.kwargs.NAME=VALUE. A function that is the policy itself takes one argument named obs, observation or "
    "state."
)


class _Loaded(NamedTuple):
    """The file's tensors that went into the module.

    Attributes:
        by_key: ``policy.key`` chose them, and so names no output.
        passed_over: The prefixes of other networks that fit as well, and only sound less like an actor.
    """

    names: set[str]
    by_key: bool
    prefix: str = ""
    passed_over: tuple[str, ...] = ()


def read_live(model: Any, settings: PolicySettings) -> Checkpoint:
    """The checkpoint for an object in memory. Each policy gets a copy of a module, so the caller's is untouched."""
    if all(hasattr(model, name) for name in ("predict", "policy", "get_vec_normalize_env")):
        from evalkit.checkpoints.formats.sb3 import reader

        if getattr(model.predict, "__module__", "").startswith(("stable_baselines3.", "sb3_contrib.")):
            return reader.read_live(model, settings)
        if model.get_vec_normalize_env() is not None and settings.normalizer is None:
            raise InputError(
                "the model has a predict() of its own, to which evalkit would not apply its VecNormalize",
                "Save those statistics and give the file as policy.normalizer, or set that to none.",
            )
    return Checkpoint(format="python", build=lambda task: policy_of(copied(model), task, settings))


def read(target: str, settings: PolicySettings) -> Checkpoint:
    """The checkpoint for ``module:factory``, with ``policy.weights`` loaded into what the factory returns."""
    path = require_exists(settings.weights) if settings.weights else None
    factory, sources = _import(target, path)
    weights = _read_weights(path, settings.trust) if path else None

    def build(task: Task) -> Policy:
        model, told, loaded = _make(factory, target, task, settings, weights)
        make = None if model is factory or weights else partial(_call, factory, target, told | settings.kwargs)
        policy = policy_of(model, task, replace(settings, key=None) if loaded.by_key else settings, make)
        kept = defaults_kept(factory, told | settings.kwargs) if weights and inspect.isclass(factory) else {}
        said = {"is given": told | settings.kwargs if weights else told, "keeps its default": kept}
        if parts := [f"{verb} {text}" for verb, arguments in said.items() if (text := worth_saying(arguments))]:
            policy.assumptions.append(f"{target} {', and '.join(parts)} (policy.kwargs.NAME changes that)")
        policy.warnings += other_bound(kept, task) if settings.squash in (None, "clip", "none") else []
        if loaded.prefix:
            policy.assumptions.append(f"the weights under {loaded.prefix} are loaded (policy.key picks others)")
            policy.warnings += chosen_by_name(loaded.prefix, list(loaded.passed_over))
        if weights and path:
            statistics = saved_statistics(weights, loaded.names, settings)
            if statistics and settings.normalizer is None:
                statistics.apply(policy)
            has_own = statistics or saved_statistics(weights, set())
            policy.warnings += doubts(
                path, replace(checkpoint, normalizer="saved" if has_own else None), settings, policy
            )
        return policy

    checkpoint = Checkpoint(
        format="factory",
        build=build,
        path=path,
        env=weights.recorded_env() if weights else {},
        side_files=sources,
        architecture=target,
    )
    return checkpoint


def _import(target: str, weights: Path | None) -> tuple[Any, tuple[Path, ...]]:
    """The factory and its source files. A module that is not in the working directory may lie around the weights."""
    name = target.rpartition(":")[0]
    folder = module_folder(name, weights) if weights and name not in sys.modules and not is_file_name(name) else None
    if folder in (None, Path.cwd()):
        factory, source = import_object(target), getattr(sys.modules[module_name(name)], "__file__", None)
        return factory, (Path(source),) if source and Path(source).is_file() else ()
    before = set(sys.modules)
    try:
        with importable(folder, named=True):
            factory = import_object(target)
    finally:
        new = {each: getattr(sys.modules[each], "__file__", None) for each in sorted(sys.modules.keys() - before)}
        own = {each: file for each, file in new.items() if file and Path(file).is_relative_to(folder)}
        own = {each: file for each, file in own.items() if not is_installed(file)}
        packages = {each.partition(".")[0] for each in own}
        for each in (each for each in new if each.partition(".")[0] in packages):
            del sys.modules[each]  # the next weights may have other modules of these names around them
    return factory, tuple(map(Path, own.values()))


def copied(model: Any) -> Any:
    try:
        return deep_copy(model) if isinstance(model, nn.Module) else model
    except Exception as error:
        hint = "evalkit works on a copy, to leave yours as it is. Give a function that calls the module instead."
        raise InputError(f"cannot copy the module: {describe_exception(error)}", hint) from error


def _make(
    factory: Any, target: str, task: Task, settings: PolicySettings, weights: Weights | None
) -> tuple[Any, dict[str, Any], _Loaded]:
    """What the factory makes, with the weights loaded, and the arguments that it got beyond ``policy.kwargs``."""

    def attempt(told: dict[str, Any]) -> tuple[Any, dict[str, Any], _Loaded]:
        model = _call(factory, target, told | settings.kwargs)
        if weights and not isinstance(model, nn.Module):
            raise InputError(f"policy.weights needs an nn.Module, but {target} returned a {type(model).__name__}")
        return model, told, _load_into(model, weights, settings.key) if weights else _Loaded(set(), False)

    if isinstance(factory, nn.Module) or not callable(factory):
        return attempt({})
    matrices = [part for name, part in weights.tensors.items() if not role_of(name)] if weights else []
    widths = [part.shape[1] for part in matrices if part.dim() == 2 and len(part) * part.shape[1] > 1][1:]
    with calling(f"calling {target}", _HINT):
        groups = list(trials(factory, task, settings.kwargs, widths if weights else None))
    errors = []
    for group in groups:
        fitting = []
        for told in group:
            try:
                fitting.append(attempt(told))
            except InputError as error:
                errors.append(error)
            if len(fitting) > 1:
                names = [name for name, value in told.items() if fitting[0][1][name] != value]
                raise InputError(
                    f"{target} needs {listed(names)}, which neither the spaces nor the weights tell",
                    "Take it from the training code:",
                    [f"policy.kwargs.{name}={one_of(['VALUE'])}" for name in names],
                )
        if fitting:
            return fitting[0]
    if not errors:
        return attempt({})
    raise next((error for error in errors if error.retry_with), errors[0])


def _call(factory: Any, target: str, arguments: dict[str, Any]) -> Any:
    if isinstance(factory, nn.Module) or not callable(factory):
        return copied(factory)
    with calling(f"calling {target}", _HINT):
        wanted = list(inspect.signature(factory).parameters)
        if len(wanted) == 1 and wanted[0] in _OBSERVATION_ARGUMENTS and not arguments:
            return factory  # it is the policy itself
        return factory(**instantiated(arguments))


@contextmanager
def calling(what: str, hint: str) -> Iterator[None]:
    """Around somebody's code that makes a policy. Weights that it leaves random are the same in every process."""
    try:
        with torch.random.fork_rng(devices=[]), importable(Path.cwd()):
            torch.default_generator.manual_seed(_FACTORY_SEED)
            yield
    except EvalkitError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{what} failed: {describe_exception(error)}", hint) from error


def _read_weights(path: Path, trust: bool) -> Weights:
    payload, _ = load_payload(path, trust)
    with archives.reading(path):
        weights = flatten(payload, path)
        for name, model in weights.models.items():
            tensors = {joined(name, key): tensor for key, tensor in tensors_of(model).items()}
            weights.tensors |= tensors
            weights.origins |= dict.fromkeys(tensors, name)
    weights.models.clear()
    return weights


def _load_into(model: nn.Module, weights: Weights, key: str | None) -> _Loaded:
    """Load the model's tensors, strictly except for its critics."""
    state = model.state_dict()
    wanted = {unwrapped(name): name for name, value in state.items() if isinstance(value, Tensor)}
    if not wanted:
        raise InputError("policy.weights is set, but the factory's module has no weights")
    optional = {name for name in wanted if role_of(name) in ("critic", "target")}
    optional = set() if optional == wanted.keys() else optional
    saved = {unwrapped(name): name for name in weights.tensors}
    needed = [name for name in wanted if name not in optional]
    prefix, *others = _find_prefixes(needed, list(saved), weights.source, key)
    found = {name: saved[joined(prefix, name)] for name in wanted if joined(prefix, name) in saved}
    problems = [f"{name} is missing" for name in wanted if name not in found and name not in optional]
    for name in optional:
        # If the action does depend on a "critic" that isn't loaded, it comes out as NaN and never as a score.
        if not nn.parameter.is_lazy(state[wanted[name]]) and state[wanted[name]].is_floating_point():
            state[wanted[name]] = torch.full_like(state[wanted[name]], torch.nan)
    for name, stored in found.items():
        own, tensor = state[wanted[name]], weights.tensors[stored]
        if nn.parameter.is_lazy(own) or own.shape == tensor.shape:
            state[wanted[name]] = tensor
        elif name not in optional:
            problems.append(f"{name} has shape {tuple(tensor.shape)}, not {tuple(own.shape)}")
    origins = {weights.origins[stored] for stored in found.values()}
    statistics = saved_statistics(weights, set(found.values()))
    known = {*found.values(), *(statistics.names if statistics else ())}
    inside = [stored for name, stored in saved.items() if name.startswith(f"{prefix}." if prefix else "")]
    extra = [name for name in inside if name not in known and weights.origins[name] in origins and not role_of(name)]
    problems += [f"{name} has no place in it" for name in extra]
    if problems:
        hint = "Check the factory and its policy.kwargs. policy.key picks one of several networks in the file."
        raise InputError(f"{weights.source} does not fit the factory's module: {listed(problems)}", hint)
    model.load_state_dict(state)
    return _Loaded(set(found.values()), key is not None and contains(prefix, unwrapped(key)), prefix, tuple(others))


def _find_prefixes(wanted: list[str], saved: list[str], source: str, key: str | None) -> list[str]:
    """What the file puts in front of the wanted names: first for the network that acts, then for any like it."""
    matches: dict[str, int] = {}
    names = set(wanted)
    for parts in (name.split(".") for name in saved):
        for cut in range(len(parts)):
            if ".".join(parts[cut:]) in names:
                matches[joined(*parts[:cut])] = matches.get(joined(*parts[:cut]), 0) + 1
    if key is not None and not any(contains(prefix, unwrapped(key)) for prefix in matches):
        if len(matches) > 1 and not key.isdecimal():
            raise InputError(
                f"policy.key={key} names no such network in {source}", f"There are: {listed(list(matches))}."
            )
        key = None  # it may name an output
    allowed = [prefix for prefix in matches if (contains(prefix, unwrapped(key)) if key else not role_of(prefix))]
    fullest = [prefix for prefix in allowed if matches[prefix] == max(map(matches.__getitem__, allowed))]
    best = [prefix for prefix in fullest if sounds_like_actor(prefix)] or fullest
    if len(best) > 1:
        message = f"{source} holds several networks that fit the factory's module: {listed(best, 10)}"
        raise InputError(message, "Say which one acts.", [f"policy.key={one_of(best[:10])}"])
    return [*best, *(prefix for prefix in fullest if prefix and prefix not in best)] or [""]
