"""Works out from shapes and names which layers run one after another. The order of keys in the file plays no part.

Numbered layers (net.0, net.2, or fc1, fc2) form *strands*. A *chain* is a sequence of strands from the observation to
an output, in which each fits the last and none crosses over into another network.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import natural_order, shared_length, sounds_like_actor, words

Chain = tuple[Layer, ...]

_MAX_STRANDS = 200
_MAX_PATHS = 5000
_LAST_NUMBER = re.compile(r"[0-9]{1,9}(?=\D*$)")


def numbering(layer: Layer) -> tuple[str, int] | None:
    """The name with its last number blanked, and that number: ("net.#", 2)."""
    number = _LAST_NUMBER.search(layer.name, len(layer.origin))
    return (f"{layer.name[: number.start()]}#{layer.name[number.end() :]}", int(number[0])) if number else None


def find_chains(layers: list[Layer], inputs: int | None) -> list[Chain]:
    """Every chain that reads ``inputs`` features and can be neither extended nor filled in.

    Without ``inputs``, chains start where no other layer's output fits. A norm that isn't numbered along with a
    linear layer is in no chain, since nothing says where it runs.
    """
    strands = [strand for strand in _strands(layers) if not all(layer.is_norm for layer in strand)]
    if inputs is None:
        fed = [strand for strand in strands if any(_joins(other, strand) for other in strands if other is not strand)]
        sizes = {strand[0].inputs for strand in [strand for strand in strands if strand not in fed] or strands}
        return _fullest([chain for size in sorted(sizes) for chain in find_chains(layers, size)])
    chains: list[Chain] = []
    for visited, chain in enumerate(_Search(strands, inputs).paths()):
        if visited > _MAX_PATHS or len(strands) > _MAX_STRANDS:
            raise InputError(
                "the file's layers can be put together in too many ways to search",
                "Name them in order, as in policy.key=first+act+second+act+last, or use policy=module:factory.",
            )
        chains += [chain] if chain else []
    used = {layer for chain in chains for layer in chain}
    spare = [strand for strand in strands if strand[0] not in used]
    return [filled for chain in _fullest(chains) for filled in _filled(chain, spare)]


def _filled(chain: Chain, spare: list[Chain]) -> list[Chain]:
    """The chain with a spare strand between two of its numbered layers, as in fc1, hidden, fc2, wherever that fits.

    If several strands are spare they may be another head, so the chain as it is remains a reading.
    """
    own = [strand for strand in spare if strand[0].origin == chain[-1].origin]
    filled = [
        (*chain[:at], *strand, *chain[at:])
        for strand in own
        for at in range(1, len(chain))
        if _joins(chain[:at], strand) and _joins(strand, chain[at:])
    ]
    return filled if filled and len(own) == 1 else [*filled, chain]


def _strands(layers: list[Layer]) -> list[Chain]:
    groups: dict[str, list[Layer]] = {}
    for layer in layers:
        groups.setdefault((numbering(layer) or (layer.name,))[0], []).append(layer)
    strands: list[Chain] = []
    for group in groups.values():
        group.sort(key=lambda layer: natural_order(layer.name))
        strands.append((group[0],))
        for last, layer in pairwise(group):
            if last.outputs == layer.inputs:
                strands[-1] += (layer,)
                continue
            if last.inputs == layer.inputs and len(strands[-1]) > 1:  # two heads on one trunk
                strands[-1:] = [strands[-1][:-1], (last,)]
            strands.append((layer,))
    return strands


def _fullest(chains: list[Chain]) -> list[Chain]:
    sets = {frozenset(chain) for chain in chains}
    full = {layers for layers in sets if not any(layers < other for other in sets)}
    return [chain for chain in chains if frozenset(chain) in full]


def _joins(first: Chain, second: Chain) -> bool:
    return first[-1].outputs == second[0].inputs


class _Search:
    def __init__(self, strands: list[Chain], inputs: int) -> None:
        self.strands = strands
        self.inputs = inputs
        self.words = {strand: tuple(words(strand[0].name)) for strand in strands}

    def paths(self) -> Iterator[Chain]:
        """Each complete chain, and an empty one for each step on the way, so that the caller can count the work."""
        pending = [[strand] for strand in reversed(self.strands) if strand[0].inputs == self.inputs]
        while pending:
            path = pending.pop()
            onward = [strand for strand in self.strands if strand not in path and self._follows(path, strand)]
            pending += [[*path, strand] for strand in reversed(onward)]
            yield () if onward else sum(path, ())

    def _follows(self, path: list[Chain], strand: Chain) -> bool:
        last = path[-1]
        if not _joins(last, strand) or any(_runs_before(strand, earlier) for earlier in path):
            return False
        # A network whose output is as wide as the observation doesn't feed the next network.
        if last[-1].outputs == self.inputs and sum(map(len, path)) > 1 and last[-1].inputs != self.inputs:
            return False
        depth = shared_length(self.words[last], self.words[strand]) + 1
        leaving, entering = (self._branch(each, depth) for each in (last, strand))
        has_own_start = any(other[0].inputs == self.inputs != strand[0].inputs for other in entering)
        has_own_end = any(_joins(last, other) and other[-1].outputs != last[-1].outputs for other in leaving[1:])
        return not (has_own_start and path[0] not in entering) and not (has_own_end and len(entering) > 1)

    def _branch(self, strand: Chain, depth: int) -> list[Chain]:
        """The strand, then the others whose names begin with the same ``depth`` words."""
        start = self.words[strand][:depth]
        return [
            strand,
            *(other for other in self.strands if other is not strand and self.words[other][:depth] == start),
        ]


def _runs_before(strand: Chain, other: Chain) -> bool:
    """Whether the names say so: by a lower number, or because the actor's own layers come after shared ones."""
    own, others = words(strand[0].name), words(other[0].name)
    for word, other_word in zip(own, others, strict=False):
        if word != other_word:
            if re.sub(r"\d+", "#", word) == re.sub(r"\d+", "#", other_word):
                return natural_order(word) < natural_order(other_word)
            is_square = strand[0].inputs == strand[-1].outputs and other[0].inputs == other[-1].outputs
            return is_square and sounds_like_actor(other_word) and not sounds_like_actor(word)
    return False
