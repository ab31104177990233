"""Makes a network of a blueprint's stages, and keeps account of the tensors that it takes."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit._util.wording import listed
from evalkit.checkpoints.formats.libraries.blueprint import OPEN_ACTIVATION, Branches, Layers, Memory, Stage
from evalkit.checkpoints.formats.recipes import OWN_CODE_HINT
from evalkit.checkpoints.names import joined, role_of, unwrapped
from evalkit.policies.network.layers import ACTIVATIONS, linear
from evalkit.policies.network.recurrent import Recurrent, RecurrentNetwork, RecurrentWithInput

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    **ACTIVATIONS,
    "celu": nn.CELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
}
_OTHER_NAMES = {
    "swish": "silu",
    "crelu": "celu",
    **dict.fromkeys(("lrelu", "leakyrelu"), "leaky_relu"),
    **dict.fromkeys(("identity", "linear"), "none"),
}
_RNN_BY_GATES = {3: nn.GRU, 4: nn.LSTM}


class Apply(nn.Module):
    """A function as a layer. It gets the layer's inputs, and then ``constants`` on the layer's device."""

    def __init__(self, function: Callable[..., Tensor], *constants: Tensor) -> None:
        super().__init__()
        self.function = function
        for at, constant in enumerate(constants):
            self.register_buffer(f"constant_{at}", constant)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs, *self._buffers.values())


class _Joined(nn.Module):
    def __init__(self, ways: list[nn.Module], join: str) -> None:
        super().__init__()
        self.ways = nn.ModuleList(ways)
        self.join = join

    def forward(self, features: Tensor) -> Tensor:
        outputs = [way(features) for way in self.ways]
        return torch.cat(outputs, 1) if self.join == "concatenate" else sum(outputs[1:], outputs[0]) / len(outputs)


class Tensors:
    """A file's tensors, by their names without what ``torch.compile`` and ``DataParallel`` add."""

    def __init__(self, source: object, tensors: dict[str, Tensor]) -> None:
        self.source = source
        self.by_name = {unwrapped(name): tensor for name, tensor in tensors.items()}
        self.taken: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.by_name

    def take(self, name: str) -> Tensor:
        if name not in self:
            raise InputError(f"{self.source} is incomplete: {name} is missing", "Save or copy it again.")
        self.taken.add(name)
        return self.by_name[name].detach()

    def get(self, name: str) -> Tensor | None:
        return self.take(name) if name in self else None

    def find(self, pattern: str) -> str | None:
        """The first name, or start of one up to a dot, that matches."""
        return next((found[0] for name in self.by_name if (found := re.match(rf"(?:{pattern})(?=\.|$)", name))), None)

    def numbered(self, prefix: str) -> list[int]:
        """The numbers that follow ``prefix`` in the names, in order."""
        matches = (re.match(rf"{re.escape(prefix)}(\d{{1,9}})\.", name) for name in self.by_name)
        return sorted({int(found[1]) for found in matches if found})

    def leftovers(self, idle: str) -> list[str]:
        left = [name for name in self.by_name if name not in self.taken and not re.match(idle, name)]
        return [name for name in left if role_of(name) not in ("critic", "target")]

    def refuse_leftovers(self, idle: str) -> None:
        if left := self.leftovers(idle):
            problem = f"{self.source} holds {listed(left)}, which may act, and which evalkit cannot place"
            raise InputError(problem, OWN_CODE_HINT)


class Assembly:
    """A network in the making.

    Attributes:
        recorded: The activations that the blueprint has between layers.
        inputs, outputs: The widths that its first layer reads and its last stage gives.
    """

    def __init__(self, tensors: Tensors, activation: str | None, config: object) -> None:
        """``activation`` takes the place of the blueprint's own between layers."""
        self.tensors, self.activation, self.config = tensors, activation, config or tensors.source
        self.recorded: list[str] = []
        self.description: list[str] = []
        self.inputs = self.outputs = 0

    def network(self, stages: Sequence[Stage]) -> nn.Module:
        """Raises InputError if the layers don't fit one another."""
        network = self._chain(stages).eval()
        first = next((each for each in network.modules() if isinstance(each, nn.Linear | nn.RNNBase)), None)
        if first is None:
            raise InputError(f"{self.tensors.source} holds no network that acts", OWN_CODE_HINT)
        self.inputs = first.input_size if isinstance(first, nn.RNNBase) else first.in_features
        features = torch.zeros(2, self.inputs)
        try:
            memory = [network.initial_memory().repeat(2, 1)] if isinstance(network, Recurrent) else []
            self.outputs = (network(features, *memory)[0] if memory else network(features)).shape[1]
        except RuntimeError as error:
            problem = f"the layers in {self.tensors.source} do not fit one another: {' > '.join(self.description)}"
            raise InputError(problem, f"Check that its config is its own. If it is: {OWN_CODE_HINT}") from error
        return network

    def _chain(self, stages: Sequence[Stage]) -> nn.Module:
        layers = [layer for stage in stages for layer in self._stage(stage)]
        for at, layer in enumerate(layers):
            before, after = nn.Sequential(*layers[:at]), nn.Sequential(*layers[at + 1 :])
            if isinstance(layer, nn.RNNBase):
                return RecurrentNetwork(before, layer, after)
            if isinstance(layer, Recurrent):
                return RecurrentWithInput(before, layer, after)
        return nn.Sequential(*layers)

    def _stage(self, stage: Stage) -> list[nn.Module]:
        if isinstance(stage, Layers):
            return self._layers(stage)
        if isinstance(stage, Memory):
            return [self._memory(stage.name)] if f"{stage.name}.weight_ih_l0" in self.tensors else []
        if not isinstance(stage, Branches):
            return [Apply(stage)]
        self.description.append("(")
        ways = [self._chain(way) for way in stage.ways]
        self.description.append("joined)")
        return ways[:1] if isinstance(ways[0], Recurrent) else [_Joined(ways, stage.join)]

    def _layers(self, stage: Layers) -> list[nn.Module]:
        tensors = self.tensors
        numbers = tensors.numbered(f"{stage.name}.")
        names = [joined(stage.name, number) for number in numbers] or [stage.name] * bool(
            tensors.find(re.escape(stage.name))
        )
        blocks: list[list[nn.Module]] = []
        for at, name in enumerate(names):
            layer = self._layer(name, stage.norm_eps)
            is_first_norm = stage.norm_first and not isinstance(layer, nn.Linear)
            if numbers and stage.widths is None and numbers[at] != at + len(blocks) - is_first_norm:
                problem = f"{tensors.source} is incomplete, or has layers that its library doesn't build, before {name}"
                raise InputError(problem, OWN_CODE_HINT)
            if isinstance(layer, nn.Linear) or not blocks:
                blocks.append([])
            blocks[-1].append(layer)
        widths = [block[0].out_features for block in blocks if isinstance(block[0], nn.Linear)]
        told = widths if stage.widths is None else list(stage.widths)
        if len(told) != len(widths) or any(own not in (-1, width) for own, width in zip(told, widths, strict=True)):
            problem = f"{self.config} gives {stage.name} the widths {told}, but in {tensors.source} they are {widths}"
            raise InputError(problem.replace("-1", "any"), "A config must be that of the checkpoint's own run.")
        for block in blocks:
            is_last = block is blocks[-1] and stage.last is not None
            name = self._activation(str(stage.last) if is_last else stage.activation, is_last)
            if name != "none":
                block.insert(len(block) if stage.norm_first else 1, _ACTIVATIONS.get(name, nn.Identity)())
            self.description += map(_described, block)
        return [layer for block in blocks for layer in block]

    def _activation(self, given: str, is_fixed: bool) -> str:
        name = _OTHER_NAMES.get(given.lower(), given.lower())
        if not is_fixed and name != "none":
            self.recorded.append(name)
            name = self.activation or name
        if name not in _ACTIVATIONS and name != OPEN_ACTIVATION:
            raise InputError(f"{self.config} asks for the activation {given[:80]}, which evalkit lacks", OWN_CODE_HINT)
        return name

    def _layer(self, name: str, eps: float) -> nn.Module:
        """Under torch's names, or Flax's."""
        tensors = self.tensors
        kernel, bias = tensors.get(f"{name}.kernel"), tensors.take(f"{name}.bias").float()
        weight = kernel.t() if kernel is not None else tensors.get(f"{name}.scale")
        weight = tensors.take(f"{name}.weight") if weight is None else weight
        if weight.ndim > 2:
            raise InputError(f"{tensors.source} has a convolution, {name}, which evalkit cannot place", OWN_CODE_HINT)
        if weight.ndim == 2:
            return linear(weight, bias)
        state = {"weight": weight.float(), "bias": bias}
        if f"{name}.running_mean" not in tensors:
            return _loaded(nn.LayerNorm(len(weight), eps, device="meta"), state)
        state |= {part: tensors.take(f"{name}.{part}").float() for part in ("running_mean", "running_var")}
        tensors.get(f"{name}.num_batches_tracked")
        return _loaded(
            nn.BatchNorm1d(len(weight), eps, device="meta"), state | {"num_batches_tracked": torch.tensor(0)}
        )

    def _memory(self, name: str) -> nn.Module:
        take = self.tensors.take
        (rows, inputs), units = take(f"{name}.weight_ih_l0").shape, take(f"{name}.weight_hh_l0").shape[1]
        if rows / units not in _RNN_BY_GATES:
            raise InputError(f"{name} in {self.tensors.source} is neither a GRU nor an LSTM", OWN_CODE_HINT)
        depth = sum(each.startswith(f"{name}.weight_ih_l") and each[-1].isdigit() for each in self.tensors.by_name)
        rnn = _RNN_BY_GATES[rows // units](inputs, units, depth, device="meta")
        self.description.append(f"{type(rnn).__name__}({units}{f' x {depth}' * (depth > 1)})")
        return _loaded(rnn, {part: take(f"{name}.{part}").float() for part in rnn.state_dict()})


def _loaded(layer: nn.Module, state: dict[str, Tensor]) -> nn.Module:
    layer.load_state_dict(state, assign=True)
    return layer.requires_grad_(False)


def _described(layer: nn.Module) -> str:
    if isinstance(layer, nn.Linear):
        return f"Linear({layer.out_features})"
    return "?" if isinstance(layer, nn.Identity) else type(layer).__name__
