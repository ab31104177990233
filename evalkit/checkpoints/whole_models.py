"""What the formats that hold a whole computation share."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, cast

from tensordict.nn import TensorDictModuleBase
from torch import nn

from evalkit._util.errors import InputError, Notice
from evalkit._util.wording import counted, listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.normalizers.attached import unused_statistics
from evalkit.checkpoints.traced import Graph
from evalkit.policies.function import function_policy, protocol_of
from evalkit.policies.network.actors import actor_policy
from evalkit.policies.network.carrying import carrying
from evalkit.policies.network.layers import flat_layers
from evalkit.policies.network.models import model_policy
from evalkit.policies.network.probing import leftover_state
from evalkit.policies.policy import Policy
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings

_MAX_DESCRIBED_LAYERS = 24
_LEFTOVER = (
    "Each episode starts from the state that the module came with in {}, which is not zeros. If that is left over "
    "from an earlier episode, give its class a reset() that clears it."
)


def policy_of(model: Any, task: Task, settings: PolicySettings, make: Callable[[], Any] | None = None) -> Policy:
    """The policy for a module, which it takes over, or for a function or the like. ``make`` gives another model."""
    if isinstance(model, Policy):
        return model
    # A module is tried out on the CPU, wherever its maker put it.
    if isinstance(model, TensorDictModuleBase):
        return actor_policy(model.cpu(), task, settings.squash)
    if isinstance(model, nn.Module):
        has_predict = inspect.ismethod(getattr(model, "predict", None))
        if has_predict and (_lacks_forward(model) or protocol_of(cast(Any, model).predict)):
            return function_policy(model.eval(), task, settings.squash)
        key = model.output_at(settings.key) if isinstance(model, Graph) else settings.key
        called, doubts = _as_called(model.cpu(), task, key)
        policy = model_policy(called, task, settings.squash, None, key, settings.head)
        policy.assumptions += ["the module's forward() acts, and not its predict()"] * has_predict
        policy.warnings += doubts
        if not isinstance(model, Graph):
            policy.warnings += unused_statistics(policy, model)
            if policy.is_user_module and (left := leftover_state(policy, model)):
                policy.warnings.append(Notice("doubtful_reading", _LEFTOVER.format(listed(left))))
        return policy
    if callable(model) or hasattr(model, "predict"):
        return function_policy(model, task, settings.squash, make)
    raise InputError(
        f"a {type(model).__name__} is no policy",
        "Give an nn.Module, a TorchRL actor, a function from an observation to an action, or an object with predict().",
    )


def _as_called(model: nn.Module, task: Task, key: str | None) -> tuple[nn.Module, list[Notice]]:
    """The module, with whatever else than the observation it takes: ``deterministic``, or its recurrent state."""
    if isinstance(model, Graph):
        return model.carrying(task.observation_space, key) or model, []
    if inspect.ismethod(model.forward) and "deterministic" in inspect.signature(model.forward).parameters:
        told = {"deterministic": task.deterministic}
        model.register_forward_pre_hook(lambda _, given, named: (given, told | named), with_kwargs=True)
    return carrying(model.eval(), task.observation_space, key)


def _lacks_forward(model: nn.Module) -> bool:
    return getattr(getattr(model, "forward", None), "__func__", None) is nn.Module.forward


def model_checkpoint(format: str, model: nn.Module, settings: PolicySettings, shared: bool = False) -> Checkpoint:
    """The checkpoint of a whole model. Each policy gets its twin, unless it has to be ``shared``."""
    reads: str | None
    gives: str | None
    if isinstance(model, Graph):
        architecture, reads, gives = model.describe(), " and ".join(map(str, model.inputs)), model.gives
    else:
        shapes = [part.shape for name, part in model.named_parameters() if name.endswith("weight") and part.dim() > 1]
        is_chain = _class_name(model) == "Sequential" and bool(shapes)
        reads = f"shape ({shapes[0][1]},)" if is_chain and len(shapes[0]) == 2 else None
        architecture, gives = describe_model(model), counted(shapes[-1][0], "outputs") if is_chain else None
    return Checkpoint(
        format=format,
        build=lambda task: policy_of(model if shared else twin(model), task, settings),
        architecture=architecture,
        parameters=parameter_count(model),
        reads=reads,
        gives=gives,
    )


def twin(model: nn.Module) -> nn.Module:
    """A copy that can be moved and changed on its own, but that takes no memory for its parameters."""
    shared = {id(part): nn.Parameter(part.data, False) for part in model.parameters() if type(part) is nn.Parameter}
    return copy.deepcopy(model, shared)


def parameter_count(model: nn.Module) -> int:
    """How many numbers its parameters hold."""
    return sum(part.numel() for part in model.parameters() if not nn.parameter.is_lazy(part))


def describe_model(model: nn.Module) -> str:
    """The layers of a chain in order, or else the class's name and the layers in it."""
    layers = list(flat_layers(model))
    if layers == [model] and list(model.children()):
        layers = [part for part in model.modules() if not list(part.children())]
        return f"{_class_name(model)} of {', '.join(map(_describe_layer, layers[:_MAX_DESCRIBED_LAYERS]))}"
    return " > ".join(map(_describe_layer, layers[:_MAX_DESCRIBED_LAYERS]))


def _class_name(module: nn.Module) -> str:
    return getattr(module, "original_name", type(module).__name__).lstrip("_")  # TorchScript keeps it there


def _describe_layer(layer: nn.Module) -> str:
    shape: tuple[int, ...] = getattr(getattr(layer, "weight", None), "shape", ())
    width = shape[0] if len(shape) > 1 else getattr(layer, "hidden_size", None)
    return _class_name(layer) + (f"({width})" if width else "")
