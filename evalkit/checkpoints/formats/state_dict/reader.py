"""State dicts of feed-forward networks, from any library: layers from the file, the rest from layout or settings."""

import re
from dataclasses import dataclass, replace
from typing import Any, get_args

from gymnasium import spaces
from torch import nn

from evalkit._util.errors import InputError, Notice
from evalkit._util.wording import counted, listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats.state_dict import layer_orders
from evalkit.checkpoints.formats.state_dict.candidates import ATOMS, Candidates, find_candidates, outputs_per_action
from evalkit.checkpoints.formats.state_dict.chains import Chain, find_chains
from evalkit.checkpoints.formats.state_dict.layer_orders import ACT, Reading
from evalkit.checkpoints.formats.state_dict.layouts import Layout, layout_of
from evalkit.checkpoints.formats.state_dict.outputs import ActionsFirst, ExpectedReturn, beside, box_head
from evalkit.checkpoints.formats.stored_layers import Layer, find_layers, incomplete_layers
from evalkit.checkpoints.names import contains, has_word, joined, last_part, parent_of, role_of, shared_length
from evalkit.checkpoints.normalizers.choose import Statistics, saved_statistics
from evalkit.checkpoints.weights import Weights
from evalkit.core.spaces import leaves
from evalkit.policies.network.heads import Head, usual_head
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.policy import Activation, PolicySettings, Squash

_FACTORY_HINT = "Any architecture loads as policy=module:factory with policy.weights set to this file."
# Tensors that play no part in the most likely action, or that the head reads.
_BESIDE_THE_NETWORK = (
    r"atoms|support|tau_hat|action_(scale|bias|low|high)|state_independent_scale|max_action"
    r"|_?(log_?)?(alpha|temperature|ent_coef)\w*|\w*(eps|entropy|noise|steps|count|reward|score|loss)\w*|initialized"
    r"|gamma|_empty_tensor_device"
)
_QUESTIONS = {
    "policy.key": "which layers act, in what order",
    "policy.activation": "the activation between its layers",
    "policy.squash": "how its output becomes an action",
}
_CHOICES = {
    "policy.activation": f"policy.activation is one of {', '.join(get_args(Activation))}.",
    "policy.squash": "policy.squash is tanh (then scaled), clip, clip_scale (to +-1, then scaled) or none.",
}


def read(weights: Weights, settings: PolicySettings) -> Checkpoint:
    """The checkpoint for whichever network in ``weights`` acts."""
    layers = find_layers(weights)
    broken = [problem for problem in incomplete_layers(weights, layers) if _concerns_actor(problem, settings.key)]
    if broken:
        raise InputError(f"{weights.source} is incomplete: {listed(broken)}", "Save or copy it again.")
    if not any(layer.is_linear for layer in layers):
        held = listed([*weights.tensors, *weights.models, *weights.values]) or "no tensors"
        raise InputError(f"{weights.source} holds no network that evalkit can run: it has {held}", _FACTORY_HINT)
    taken = {name for layer in layers for name in layer.names}
    return _StateDict(weights, layers, saved_statistics(weights, taken), taken, settings).checkpoint()


def _concerns_actor(problem: str, key: str | None) -> bool:
    name = re.split(r"[, ]", problem)[0]
    return contains(name, key) if key and layer_orders.SEPARATOR not in key else not role_of(name)


@dataclass(frozen=True)
class _StateDict:
    weights: Weights
    layers: list[Layer]
    statistics: Statistics | None
    in_layers: set[str]
    settings: PolicySettings

    def checkpoint(self) -> Checkpoint:
        """What can be said before the task is known. It goes by the most likely reading."""
        described = Checkpoint(format="state_dict", build=self.build, normalizer=self.normalizer_name())
        try:
            candidates = find_candidates(self.weights, self.layers, self.settings.key, None)
        except InputError:
            return described  # the task narrows the search, and build reports what remains
        if not candidates.by_key:
            return described
        reading = next(iter(candidates.by_key.values()))
        chain = layer_orders.layers_in(reading)
        layout = layout_of(self.weights, chain)
        continuous = any(role_of(name) == "spread" for name in self.weights.tensors.keys() - self.noise_names())
        continuous |= any(last_part(name) == "scale_mapping" for name in self.weights.modules)  # TorchRL's extractor
        unknown = self.unknown(candidates, continuous or chain[-1].outputs == 1)
        return replace(
            described,
            format=layout.format,
            architecture=layer_orders.describe(reading, self.chosen(layout)[0]),
            reads=f"shape ({chain[0].inputs},)",
            gives=counted(chain[-1].outputs // outputs_per_action(self.weights, chain), "outputs"),
            parameters=sum(tensor.numel() for layer in chain for tensor in layer.tensors.values()),
            unknown=unknown | ({"policy.normalizer": "online"} if self.lacks_statistics(layout) else {}),
        )

    def build(self, task: Task) -> NetworkPolicy:
        candidates = self.candidates(task)
        continuous = any(isinstance(leaf, spaces.Box) for leaf in leaves(task.action_space))
        key, reading = next(iter(candidates.by_key.items()))
        chain = layer_orders.layers_in(reading)
        layout = layout_of(self.weights, chain)
        unknown = self.unknown(candidates, continuous)
        self.refuse_incomplete(reading, key, unknown)
        if unknown:
            raise self.question(candidates, unknown)
        if self.lacks_statistics(layout):
            raise InputError(
                f"{self.weights.source} is from CleanRL's continuous PPO, which normalises observations but saves no "
                "statistics, so its training score cannot be recovered",
                "If you kept them, set policy.normalizer=FILE. Otherwise estimate them afresh in each episode, as "
                "CleanRL's own evaluation does; that score is approximate.",
                ["policy.normalizer=online"],
            )
        squash = self.chosen(layout)[1]
        require_bounds(task, squash)
        policy = NetworkPolicy(task, *self.network_and_head(reading, layout, task))
        policy.scaling_unknown = continuous and not layout.fixed and squash in ("clip", "none")
        policy.assumptions += self.assumptions(reading, layout, task, continuous)
        if unexplained := self.unexplained(chain):
            policy.warnings.append(
                Notice("unused_weights", f"Not used, since policy.key chose the network: {listed(unexplained)}.")
            )
        if self.statistics and self.settings.normalizer is None:
            self.statistics.apply(policy)
        return policy

    def normalizer_name(self) -> str | None:
        return self.statistics.description if self.statistics else None

    def noise_names(self) -> set[str]:
        return {name for name in self.in_layers if has_word(last_part(name), "sigma")}

    def lacks_statistics(self, layout: Layout) -> bool:
        return layout.lost_statistics and self.statistics is None and self.settings.normalizer is None

    def chosen(self, layout: Layout) -> tuple[Activation | None, Squash | None]:
        """The activation and the squash: the user's, or else those that the layout fixes."""
        fixed = (layout.activation, layout.squash) if layout.fixed else (None, None)
        return self.settings.activation or fixed[0], self.settings.squash or fixed[1]

    def candidates(self, task: Task) -> Candidates:
        others = self.unexplained(tuple(layer for layer in self.layers if not role_of(layer.name)))
        try:
            candidates = find_candidates(self.weights, self.layers, self.settings.key, task)
        except MisfitError:
            if not any(self.weights.tensors[name].dim() > 1 for name in others):
                raise
            candidates = Candidates({})
        ends = [last_part(layer_orders.layers_in(reading)[-1].name) for reading in candidates.by_key.values()]
        if all(any(has_word(end, word) for end in ends) for word in ("alpha", "beta")):
            raise InputError(f"{self.weights.source} has the two heads of a Beta distribution", _FACTORY_HINT)
        if not candidates.by_key:
            loose = others or [layer.name for layer in self.layers if not layer.is_linear]
            problem = f"{self.weights.source} is no plain chain of linear layers: it holds {listed(loose)}"
            raise InputError(problem, _FACTORY_HINT)
        return candidates

    def unknown(self, candidates: Candidates, continuous: bool) -> dict[str, str]:
        """Each setting that is still needed, with a likely value."""
        key, reading = next(iter(candidates.by_key.items()))
        layout = layout_of(self.weights, layer_orders.layers_in(reading))
        activation, squash = self.chosen(layout)
        noted = (str(value).lower() for name, value in self.weights.values.items() if has_word(name, "activation"))
        likely = next((value for value in noted if value in get_args(Activation)), layout.activation)
        needed = {
            "policy.key": None if candidates.settled else key,
            "policy.activation": likely if ACT in reading and activation is None else None,
            "policy.squash": layout.squash if continuous and squash is None else None,
        }
        return {name: value for name, value in needed.items() if value is not None}

    def question(self, candidates: Candidates, unknown: dict[str, str]) -> InputError:
        lines = [f"{self.weights.source} does not say {', nor '.join(_QUESTIONS[name] for name in unknown)}"]
        if not candidates.settled:
            lines[0] += f": {candidates.doubt}" if candidates.doubt else ". It can be read as:"
            shown = list(candidates.by_key.items())[:12]
            lines += [
                f"  policy.key={key}   {layer_orders.describe(each, self.settings.activation)}" for key, each in shown
            ]
        hint = [_CHOICES[name] for name in unknown if name in _CHOICES]
        hint.append("The values below are only common ones: use what the training code does, or the score is wrong.")
        return InputError("\n".join(lines), "\n".join(hint), _as_settings(unknown))

    def unexplained(self, chain: Chain) -> list[str]:
        """Tensors in the chain's state dict that belong to no layer and have no known purpose."""
        origins = {layer.origin for layer in chain}
        known = self.in_layers | (self.statistics.names if self.statistics else set())
        return [
            name
            for name, tensor in self.weights.tensors.items()
            if name not in known and self.weights.origins[name] in origins and tensor.is_floating_point()
            if not role_of(name) and not re.fullmatch(_BESIDE_THE_NETWORK, last_part(name))
            if joined(parent_of(name), "sigma_init") not in self.weights.tensors  # TorchRL's exploration noise
        ]

    def refuse_incomplete(self, reading: Reading, key: str, unknown: dict[str, str]) -> None:
        """Refuse a network that may have lost a part or may need another, unless the user has vouched for it."""
        chain, typed = layer_orders.layers_in(reading), self.settings.key
        if (gaps := layer_orders.gaps_in(chain, self.layers)) and layer_orders.SEPARATOR not in (typed or ""):
            raise InputError(
                f"{self.weights.source} seems incomplete: {listed(gaps)}",
                "Save or copy it again. Only if the network really is built that way, spell it out:",
                _as_settings(unknown | {"policy.key": layer_orders.spell(reading, self.layers)}),
            )
        if (others := self.unexplained(chain)) and typed is None:
            raise InputError(
                f"{self.weights.source} holds {listed(others)}, for which a chain of linear layers has no place",
                f"{_FACTORY_HINT} Only if the action doesn't depend on that, name the network:",
                _as_settings(unknown | {"policy.key": key}),
            )

    def network_and_head(self, reading: Reading, layout: Layout, task: Task) -> tuple[nn.Module, Head]:
        activation, squash = self.chosen(layout)
        chain, network = layer_orders.layers_in(reading), layer_orders.network_of(reading, activation)
        if isinstance(task.action_space, spaces.Box) and squash is not None:
            return network, box_head(network, chain, self.weights, self.layers, layout, task, squash)
        head = usual_head(task.action_space, squash or "clip")
        points = outputs_per_action(self.weights, chain)
        if points == 1:
            return network, head
        if layout.atoms_first:
            network.append(ActionsFirst(head.width))
        atoms = beside(self.weights, chain, ATOMS)
        return ExpectedReturn(network, head.width, atoms, self.dueling_value(chain, points, activation)), head

    def dueling_value(self, chain: Chain, points: int, activation: str | None) -> nn.Module | None:
        """The value stream on the chain's trunk. It only matters where a softmax follows the sum of the streams."""
        heads = [layer for layer in self.layers if role_of(layer.name) == "critic" and layer.origin == chain[-1].origin]
        fork = max((shared_length(layer.name, chain[-1].name) for layer in heads), default=0)
        trunk = [layer for layer in chain[:-1] if shared_length(layer.name, chain[-1].name) <= fork]
        for stream in find_chains(trunk + heads, chain[0].inputs):
            if stream[-1] in heads and stream[-1].outputs == points:
                reading = layer_orders.readings_of(stream, [], set(self.weights.modules), functional=True)[0]
                return layer_orders.network_of(reading, activation)
        return None

    def assumptions(self, reading: Reading, layout: Layout, task: Task, continuous: bool) -> list[str]:
        chain, (activation, squash) = layer_orders.layers_in(reading), self.chosen(layout)
        found = []
        if layout.fixed:
            parts = [f"{activation} activations"] * (self.settings.activation is None)
            parts += [f"squash {squash}"] * (continuous and self.settings.squash is None)
            found += [f"{' and '.join(parts)}, as in CleanRL's script with this layout"] if parts else []
        elif self.settings.key is None or layer_orders.SEPARATOR not in self.settings.key:
            names = ", ".join(layer_orders.short_name(layer, self.layers) for layer in chain)
            found.append(f"these layers run in turn, with no skip connections: {names}")
        if any(not layer.is_linear for layer in chain):
            found.append("normalising layers use torch's default epsilon")
        if isinstance(task.action_space, spaces.Box) and chain[-1].outputs > spaces.flatdim(task.action_space):
            found.append("the first half of the output is the mean action")
        if outputs_per_action(self.weights, chain) > 1:
            found.append("the output is a distribution of returns for each action, and the best mean is played")
        if isinstance(task.observation_space, spaces.Dict | spaces.Tuple | spaces.Discrete | spaces.MultiDiscrete):
            found.append("the observation is flattened in the space's order, discrete parts one-hot")
        if not task.deterministic and not continuous:
            found.append("actions are sampled from the softmax of the output")
        return found


def _as_settings(values: dict[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]
