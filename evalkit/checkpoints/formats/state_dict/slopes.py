"""PReLU: an activation with weights, which takes the place of ``policy.activation`` in a reading."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations, islice, permutations

from torch import nn

from evalkit.checkpoints.formats.state_dict.chains import numbering
from evalkit.checkpoints.formats.state_dict.layer_orders import ACT, Reading, layers_in
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import has_word, joined, last_part, natural_order, parent_of, role_of
from evalkit.checkpoints.weights import Weights

_MAX_PLACINGS = 24


@dataclass(frozen=True, eq=False)
class Slopes(Layer):
    """One slope for all units, or one for each."""

    def module(self, activation: str = "none") -> nn.Module:
        prelu = nn.PReLU(self.inputs, device="meta")
        prelu.load_state_dict({"weight": self.tensors["weight"].float()}, assign=True)
        return prelu


def find_slopes(weights: Weights) -> list[Slopes]:
    """The modules whose only tensor is a vector called weight, unless that may as well be an RMSNorm's."""
    owners = [parent_of(name) for name in weights.tensors]
    counts, modules = Counter(owners), set(weights.modules)

    def is_the_activation(owner: str) -> bool:
        if not last_part(owner).isdecimal():
            return has_word(last_part(owner), r"(p?relu|act(ivation|iv)?|nonlin\w*)\d*")
        following = joined(parent_of(owner), int(last_part(owner)) + 1)
        return following in counts or (owner in modules and following not in modules)

    return [
        Slopes(owner, "PReLU", {"weight": tensor}, len(tensor), len(tensor), (name,), weights.origins[name])
        for owner, (name, tensor) in zip(owners, weights.tensors.items(), strict=True)
        if last_part(name) == "weight" and tensor.dim() == 1 and tensor.is_floating_point() and counts[owner] == 1
        if len(tensor) == 1 or (len(tensor) > 1 and is_the_activation(owner))
    ]


def with_slopes(reading: Reading, layers: list[Layer]) -> list[Reading]:
    """The ways in which the network's own slopes have a place in the reading. Those that have none stay out."""
    chain = layers_in(reading)
    if chain[0].kind == "Convolutions":
        return [reading]
    parents = {parent_of(layer.name) for layer in chain}
    roles = {None, *(role_of(layer.name) for layer in chain)}
    own = [each for each in layers if isinstance(each, Slopes) and each.origin == chain[-1].origin]
    own = sorted((each for each in own if role_of(each.name) in roles), key=lambda each: natural_order(each.name))
    in_sequences = [each for each in own if last_part(each.name).isdigit() and parent_of(each.name) in parents]
    for slopes in in_sequences:
        reading = _in_sequence(reading, slopes)
    others = {parent_of(layer.name) for layer in layers if layer.is_linear} - parents
    homes = parents | set(map(parent_of, parents))
    named = [
        each
        for each in own
        if each not in in_sequences and parent_of(each.name) not in others
        if parent_of(each.name.rstrip("0123456789").rstrip(".")) in homes
    ]
    return [each for each in _in_place_of_activations(reading, named) if _widths_fit(each)] or [
        reading if _widths_fit(reading) else tuple(ACT if isinstance(step, Slopes) else step for step in reading)
    ]


def _in_sequence(reading: Reading, slopes: Slopes) -> Reading:
    """Its number in a Sequential says where it runs. No other activation runs between the same two layers."""
    siblings = [
        (at, natural_order(step.name) < natural_order(slopes.name))
        for at, step in enumerate(reading)
        if isinstance(step, Layer) and parent_of(step.name) == parent_of(slopes.name)
    ]
    place = max((at + 1 for at, is_before in siblings if is_before), default=siblings[0][0])
    weighted = [at for at, step in enumerate(reading) if isinstance(step, Layer) and step.is_linear]
    start = max((at for at in weighted if at < place), default=0)
    end = min((at for at in weighted if at >= place), default=len(reading))
    steps = [() if step == ACT and start < at < end else (step,) for at, step in enumerate(reading)]
    return sum([*steps[:place], (slopes,), *steps[place:]], ())


def _in_place_of_activations(reading: Reading, named: list[Slopes]) -> list[Reading]:
    """Numbered ones keep their order, and a single one may serve every layer."""
    places = [at for at, step in enumerate(reading) if step == ACT]
    in_order = len({(numbering(each) or (each.name,))[0] for each in named}) == 1
    choose = combinations if in_order else permutations
    placings = [dict(zip(each, named, strict=True)) for each in islice(choose(places, len(named)), _MAX_PLACINGS)]
    placings = [dict.fromkeys(places, named[0]), *placings] if len(named) == 1 else placings
    return list(dict.fromkeys(tuple(each.get(at, step) for at, step in enumerate(reading)) for each in placings))


def _widths_fit(reading: Reading) -> bool:
    width = layers_in(reading)[0].inputs
    for step in reading:
        if isinstance(step, Slopes) and step.inputs not in (1, width):
            return False
        width = step.outputs if isinstance(step, Layer) and not isinstance(step, Slopes) else width
    return True
