"""Turns a policy's tensors into layers, and notices any that are missing or left over."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats.sb3.saved import SavedModel
from evalkit.checkpoints.safe_io.unpickle import UntrustedError
from evalkit.policies.network.layers import ACTIVATIONS, linear
from evalkit.settings.policy import Activation

_STOCK_ACTIVATIONS: dict[str, Any] = {
    f"{cls.__module__}.{cls.__name__}": cls
    for cls in (nn.Identity, *(getattr(nn, name) for name in nn.modules.activation.__all__))
}


def option_name(value: Any) -> str:
    """The dotted name of a class in ``policy_kwargs``, given the class or its repr. Anything else keeps its text."""
    return re.sub(r"^<class '(.*)'>$", r"\1", str(value))


class ZipWeights:
    """The tensors of one model, handed out as layers.

    Args:
        default_activation: What the policy's class uses when ``policy_kwargs`` name none.
        chosen_activation: ``policy.activation``.

    Attributes:
        is_user_module: Some layer that was handed out runs the user's own code.
    """

    def __init__(
        self, saved: SavedModel, default_activation: type[nn.Module], chosen_activation: Activation | None
    ) -> None:
        self.saved = saved
        self.is_user_module = False
        self.used: set[str] = set()
        self._activation = self._find_activation(default_activation, chosen_activation)

    def has(self, prefix: str) -> bool:
        """Whether any tensor's name starts with ``prefix``."""
        return any(key.startswith(prefix) for key in self.saved.weights)

    def tensor(self, key: str) -> Tensor:
        """A tensor that must be there, as float32."""
        if key not in self.saved.weights:
            raise self.damaged(f"lacks the tensor {key}")
        self.used.add(key)
        return self.saved.weights[key].detach().float()

    def linear(self, name: str, bias: bool = True) -> nn.Linear:
        """The linear layer called ``name``."""
        return linear(self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias") if bias else None)

    def fill(self, module: nn.Module, name: str) -> nn.Module:
        """``module``, with each of its tensors replaced by the saved one."""
        state = {key: self.tensor(f"{name}.{key}").to(own.dtype) for key, own in module.state_dict().items()}
        module.load_state_dict(state, assign=True)
        return module.requires_grad_(False)

    def mlp(self, name: str, *, has_output: bool = False, bias: bool = True) -> list[nn.Module]:
        """The layers of the Sequential called ``name``. An activation follows each linear one but the output."""
        numbered = (re.match(rf"{re.escape(name)}\.(\d+)\.", key) for key in self.saved.weights)
        last = max((int(match[1]) for match in numbered if match), default=0 if has_output else -1)
        layers: list[nn.Module] = []
        while len(layers) <= last:
            layer = f"{name}.{len(layers)}"
            if self.has(f"{layer}.ra_mean"):
                layers.append(self._batch_renorm(layer))
                continue
            layers.append(self.linear(layer, bias))
            if not has_output or len(layers) <= last:
                layers.append(self.fill(self._activation(), f"{name}.{len(layers)}"))
        return layers

    def damaged(self, problem: str) -> InputError:
        """The error for tensors that don't make up the policy; ``problem`` completes "<file> ..."."""
        return InputError(f"{self.saved.name} {problem}", "The file is damaged or was edited. Save the model again.")

    def _batch_renorm(self, name: str) -> nn.Module:
        """CrossQ's normalisation, which outside training is an ordinary batch norm."""
        names = {"weight": "scale", "bias": "bias", "running_mean": "ra_mean", "running_var": "ra_var"}
        state = {ours: self.tensor(f"{name}.{theirs}") for ours, theirs in names.items()}
        layer = nn.BatchNorm1d(len(state["bias"]), self.saved.options.get("batch_norm_eps", 0.001))
        layer.load_state_dict({**state, "num_batches_tracked": self.tensor(f"{name}.steps").to(torch.int64)})
        return layer.requires_grad_(False)

    def _find_activation(self, default: type[nn.Module], chosen: Activation | None) -> Any:
        recorded = self.saved.options.get("activation_fn", default)
        name = option_name(recorded)
        stock = _STOCK_ACTIVATIONS.get(name)
        if stock and chosen and ACTIVATIONS[chosen] is not stock:
            raise InputError(
                f"policy.activation={chosen}, but {self.saved.name} records that it uses {stock.__name__}",
                "Leave the setting out: the model says all that is needed.",
                ["policy.activation=null"],
            )
        if stock or chosen:
            return stock or ACTIVATIONS[str(chosen)]
        if not callable(recorded):
            raise UntrustedError.because(
                self.saved.name, f"uses the activation {name}, which only its own code can rebuild"
            )
        self.is_user_module = True
        return recorded
