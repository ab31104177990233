"""What people's own training scripts save with torch: whole pickled modules, and state dicts however nested."""

from dataclasses import replace
from typing import Any

from evalkit._util.errors import InputError, one_of
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats.state_dict import reader
from evalkit.checkpoints.names import contains, last_part, role_of, sounds_like_actor
from evalkit.checkpoints.normalizers.choose import saved_statistics
from evalkit.checkpoints.questions import as_settings, chosen_by_name, named_as_critic
from evalkit.checkpoints.safe_io.pickle_allowlist import StandIn
from evalkit.checkpoints.safe_io.stock_modules import rebuilt, tensors_of
from evalkit.checkpoints.weights import Weights
from evalkit.checkpoints.whole_models import model_checkpoint
from evalkit.policies.policy import Policy
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings


def read(weights: Weights, settings: PolicySettings) -> Checkpoint:
    """The checkpoint for whichever module or state dict acts."""
    models, passed_over = _acting_models(weights, settings.key)
    if models:
        return _read_model(weights, models, passed_over, settings)
    return reader.read(weights, settings)


def _acting_models(weights: Weights, key: str | None) -> tuple[list[str], list[str]]:
    """The whole modules that may be the policy, and those that only sound less like it.

    A loss has no weights, and ``key`` may pick a state dict instead.
    """
    models = [name for name, model in weights.models.items() if not name or tensors_of(model)]
    if key is not None and any(contains(name, key) for name in (*models, *weights.tensors)):
        return [name for name in models if contains(name, key)], []
    acting = [name for name in models if not role_of(name)]
    named = [name for name in acting if sounds_like_actor(name)] or acting
    others = [name for name in acting if name not in named and not _is_critic(weights.models[name])]
    return [name for name in named if not _is_critic(weights.models[name])] or named, others


def _is_critic(model: Any) -> bool:
    """In a tuple a module has no name, but its class and its last layer do."""
    kind = model.name if isinstance(model, StandIn) else type(model).__name__
    tensors = tensors_of(model)
    last = next((name for name in reversed(tensors) if name.endswith("weight")), "")
    only_values = role_of(last) == "critic" and not any(
        sounds_like_actor(name) or role_of(name) == "spread" for name in tensors
    )
    return bool(last) and len(tensors[last]) == 1 and (named_as_critic(last_part(kind), False) or only_values)


def _read_model(weights: Weights, names: list[str], passed_over: list[str], settings: PolicySettings) -> Checkpoint:
    name = names[0]
    if settings.key is not None and contains(name, settings.key):
        settings = replace(settings, key=None)  # it chose the module, so it names no output
    checkpoint = model_checkpoint("module", rebuilt(weights.models[name]).eval(), settings)
    statistics = saved_statistics(weights, {name}, settings)
    unknown = {"policy.key": one_of(names[:10])} if len(names) > 1 else {}

    def build(task: Task) -> Policy:
        if len(names) > 1:
            message = f"{weights.source} holds several modules: {listed(names, 10)}"
            raise InputError(message, "Say which one acts.", as_settings(unknown))
        policy = checkpoint.build(task)
        if name:
            policy.assumptions.append(f"the module {name} acts (policy.key picks another network)")
        policy.warnings += chosen_by_name(name, passed_over)
        if statistics and settings.normalizer is None:
            statistics.apply(policy)
        return policy

    return replace(checkpoint, build=build, normalizer=statistics.description if statistics else None, unknown=unknown)
