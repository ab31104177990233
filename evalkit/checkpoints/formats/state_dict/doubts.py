"""Warnings for a reading that is the likeliest, where the file shows that another is possible."""

from evalkit._util.errors import Notice
from evalkit.checkpoints.formats.state_dict.layer_orders import ACT, Reading, layers_in, spell
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import has_word, last_part, sounds_like_actor


def side_branch(reading: Reading, layers: list[Layer]) -> list[Notice]:
    """If two square layers come before the head, and another head has none, each head may have one of them."""
    *hidden, head = [layer for layer in layers_in(reading) if layer.is_linear] or layers_in(reading)
    spare = [layer for layer in layers if layer.is_linear and layer.origin == head.origin and layer not in reading]
    others = [layer for layer in spare if layer.inputs == head.inputs]
    square = [layer for layer in hidden[1:][-2:] if layer.inputs == layer.outputs]
    names = [layer.name.removeprefix(head.origin) for layer in square]
    if len(square) < 2 or not others or any(layer.outputs == head.inputs for layer in spare):
        return []
    if any(last_part(name).isdigit() for name in names) or sum(map(sounds_like_actor, names)) == 2:
        return []  # a Sequential runs in turn
    keys = [spell(each, layers) for each in (reading, *(_without(layer, reading) for layer in square))]
    text = (
        f"{square[0].name} and {square[1].name} both act, though either may be a hidden layer of {others[0].name} "
        f"alone. Say which layers act, with policy.key={keys[0]} (as now), {keys[1]} or {keys[2]}."
    )
    return [Notice("doubtful_reading", text)]


def hand_written_memory(reading: Reading) -> list[Notice]:
    """For a linear layer that is named as those from one hidden state to the next are."""
    text = (
        "{} is named like a recurrent layer, but is played as a plain one, with no memory. If it is recurrent, play "
        "the class: policy=module:Class, with policy.weights set to this file."
    )
    square = [layer for layer in layers_in(reading) if layer.is_linear and layer.inputs == layer.outputs]
    return [
        Notice("doubtful_reading", text.format(at.name))
        for at in square
        if has_word(last_part(at.name), "h2h|w?hh|recurrent")
    ]


def _without(layer: Layer, reading: Reading) -> Reading:
    at = reading.index(layer)
    return (*reading[:at], *reading[at + 1 + (reading[at + 1] == ACT) :])
