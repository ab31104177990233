"""Readings of a chain: its layers with the activations between them, and how ``policy.key`` spells one out."""

from itertools import pairwise, product

from torch import nn

from evalkit._util.errors import InputError
from evalkit._util.wording import listed
from evalkit.checkpoints.formats.state_dict.chains import Chain, numbering
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import joined, last_part, natural_order, parent_of, shared_length
from evalkit.policies.network.layers import ACTIVATIONS

# Stands for policy.activation in a reading.
ACT = "act"
SEPARATOR = "+"
# Layer, activation and dropout take three numbers. Four are what a lost layer and its activation leave.
_MAX_NUMBERING_STEP = 3
_OWN_ACTIVATION = ("LSTM", "GRU", "RNN")

Reading = tuple[Layer | str, ...]


def readings_of(chain: Chain, norms: list[Layer], modules: set[str], functional: bool) -> list[Reading]:
    """The ways in which a chain may run, the most usual first. Empty if ``norms`` have no place in it.

    Args:
        norms: Normalising layers that belong somewhere in the chain.
        modules: The names of all modules, those without weights too, if the file kept them.
        functional: Activations may have been called in code, where they leave no trace.
    """
    placed = _with_norms(chain, norms)
    if placed is None:
        return []
    doubts = product((False, True), repeat=2)
    return list(dict.fromkeys(_reading(placed, set(norms), modules, functional, *choice) for choice in doubts))


def spell(reading: Reading, layers: list[Layer]) -> str:
    """The ``policy.key`` for exactly this reading."""
    return SEPARATOR.join(step if isinstance(step, str) else short_name(step, layers) for step in reading)


def short_name(layer: Layer, layers: list[Layer]) -> str:
    """The shortest end of the layer's name that no other layer's has."""
    parts = layer.name.split(".")
    endings = (".".join(parts[cut:]) for cut in reversed(range(len(parts))))
    fitting = (end for end in endings if _named(end, layers) == [layer] and end != ACT and end not in ACTIVATIONS)
    return next((end for end in fitting if not end[:1].isdigit()), layer.name)


def parse(key: str, layers: list[Layer]) -> Reading:
    """The reading that a key such as "fc1+act+fc2+tanh+out" spells."""
    steps: list[Layer | str] = []
    for word in key.split(SEPARATOR):
        named = _named(word, layers)
        if len(named) != 1 and word != ACT and word not in ACTIVATIONS:
            raise InputError(
                f"{word} in policy.key names {len(named) or 'no'} layers",
                f"The layers are: {listed([layer.name for layer in layers], 30)}.",
            )
        steps.append(named[0] if len(named) == 1 else word)
    chain = layers_in(tuple(steps))
    for last, layer in pairwise(chain):
        if last.outputs != layer.inputs:
            raise InputError(
                f"in policy.key, {last.name} gives {last.outputs} values but {layer.name} reads {layer.inputs}"
            )
    if sum(layer.kind in _OWN_ACTIVATION for layer in chain) > 1 or "Convolutions" in [at.kind for at in chain[1:]]:
        raise InputError(f"policy.key={key} may have one recurrent layer, and convolutions only at its start")
    if not chain:
        raise InputError(f"policy.key={key} names no layer")
    return tuple(steps)


def layers_in(reading: Reading) -> Chain:
    """A reading without its activations."""
    return tuple(step for step in reading if isinstance(step, Layer) and step.kind != "PReLU")


def network_of(reading: Reading, activation: str | None) -> nn.Sequential:
    """The reading as new modules."""
    names = {ACT: activation or "none"}
    return nn.Sequential(
        *(
            step.module(names[ACT]) if isinstance(step, Layer) else ACTIVATIONS[names.get(step, step)]()
            for step in reading
        )
    )


def describe(reading: Reading, activation: str | None) -> str:
    """The reading for people: "Linear(4, 64) > tanh > Linear(64, 2)"."""

    def text(step: Layer | str) -> str:
        if isinstance(step, str):
            return (activation or "?") if step == ACT else step
        return step.kind if step.is_norm or step.kind == "PReLU" else f"{step.kind}({step.inputs}, {step.outputs})"

    return " > ".join(map(text, reading))


def gaps_in(chain: Chain, layers: list[Layer]) -> list[str]:
    """Signs that a tensor or a whole layer has been lost. A number that another head has taken is no gap."""
    bare = [
        layer
        for layer, following in pairwise((*chain, None))
        if layer and layer.is_linear and "bias" not in layer.tensors and (following is None or not following.is_norm)
    ]
    some_have_one = any(layer.is_linear and "bias" in layer.tensors for layer in chain)
    gaps = [f"{joined(layer.name, 'bias')} is missing" for layer in bare if some_have_one]
    for last, layer in pairwise(chain):
        before, after = numbering(last), numbering(layer)
        if before and after and before[0] == after[0] and last.kind != "Convolutions":
            step = _MAX_NUMBERING_STEP if last_part(layer.name).isdigit() or ".#." in f".{after[0]}." else 1
            heads = [numbering(other) for other in layers if other.inputs == last.outputs != other.outputs]
            free = [number for number in range(before[1] + 1, after[1])[:99] if (after[0], number) not in heads]
            if len(free) >= step:
                gaps.append(f"a layer between {last.name} and {layer.name} is missing")
    return gaps


def unseen_modules(chain: Chain) -> list[str]:
    """The layers of a Sequential after which its numbering leaves room for more than an activation."""
    pairs = ((last, layer) for last, layer in pairwise(chain) if parent_of(last.name) == parent_of(layer.name))
    indices = ((last, last_part(last.name), last_part(layer.name)) for last, layer in pairs)
    numbered = ((last, own, other) for last, own, other in indices if _is_index(own) and _is_index(other))
    return [last.name for last, own, other in numbered if int(other) - int(own) > 2 and last.kind != "Convolutions"]


def _named(word: str, layers: list[Layer]) -> list[Layer]:
    exact = [layer for layer in layers if layer.name == word]
    return exact or [layer for layer in layers if layer.name.endswith(f".{word}")]


def _with_norms(chain: Chain, norms: list[Layer]) -> Chain | None:
    """Each norm in turn goes after the next hidden layer of its width, or else in front of the first layer."""
    waiting = sorted(norms, key=lambda norm: natural_order(norm.name))
    hidden = {layer.outputs for layer in chain[:-1]}
    placed = [norm for norm in waiting if norm.inputs == chain[0].inputs and norm.inputs not in hidden][:1]
    waiting = [norm for norm in waiting if norm not in placed]
    for layer in chain:
        placed.append(layer)
        fits = waiting and layer is not chain[-1] and waiting[0].inputs == layer.outputs
        if fits and not _belongs_later(waiting, chain[chain.index(layer) + 1 : -1]):
            placed.append(waiting.pop(0))
    return None if waiting else tuple(placed)


def _belongs_later(norms: list[Layer], later: Chain) -> bool:
    """Whether each of the norms has a later layer of its own number and width, as ln2 has fc2."""

    def place(layer: Layer) -> tuple[int, int] | None:
        numbered = numbering(layer)
        return numbered and (numbered[1], layer.outputs)

    return set(map(place, norms)) <= set(map(place, later)) - {None}


def _reading(
    chain: Chain, loose: set[Layer], modules: set[str], functional: bool, norm_last: bool, bare_trunk: bool
) -> Reading:
    """One reading. Where there is doubt, norms follow the activation if ``norm_last``, and a trunk that ends in a
    linear layer has no activation after it if ``bare_trunk``."""
    pairs = [(last, layer) for last, layer in pairwise(chain) if parent_of(last.name) == parent_of(layer.name)]
    spelled_out = {parent_of(last.name) for last, layer in pairs if _module_between(last, layer, modules)}
    positions = [position for position, layer in enumerate(chain) if not layer.is_norm]
    activated = set()
    for start, end in pairwise(positions):
        first, second = chain[start], chain[start + 1]
        if first.kind in _OWN_ACTIVATION:
            continue
        between = first.kind == "Convolutions" or _module_between(first, second, modules)
        if end > start + 1:
            later = _module_between(chain[end - 1], chain[end], modules)
            in_doubt = second in loose or (between and later is not False)
            activated.add(start if (norm_last if in_doubt else between) else end - 1)
            continue
        ends_trunk = parent_of(first.name) != parent_of(second.name)
        left_out = between is False and parent_of(first.name) in spelled_out
        if not left_out or (functional and ends_trunk and not bare_trunk):
            activated.add(start)
    return tuple(step for at, layer in enumerate(chain) for step in ((layer, ACT) if at in activated else (layer,)))


def _module_between(first: Layer, second: Layer, modules: set[str]) -> bool | None:
    """Whether the numbering shows a module without weights between two layers; None if the file can't tell."""
    before, after = first.name.split("."), second.name.split(".")
    fork = shared_length(before, after)
    numbers = [int(parts[fork]) for parts in (before, after) if parts[fork:] and _is_index(parts[fork])]
    if len(numbers) == 2 and numbers[1] - numbers[0] > 1 and fork + 1 == len(before) == len(after):
        return True
    if len(after) > fork + 1 and _is_index(after[-1]) and int(after[-1]) > 0:
        return True
    levels = [level for level in range(fork + 1, len(before)) if _is_index(before[level])]
    if levels and first.name not in modules:
        return None
    following = [joined(*before[:level], int(before[level]) + 1) for level in levels]
    return any(name in modules for name in following) or (len(numbers) == 2 and numbers[1] - numbers[0] > 1)


def _is_index(part: str) -> bool:
    return part.isascii() and part.isdigit() and len(part) < 10
