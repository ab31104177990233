"""Which of a state dict's networks may be the one that acts."""

import re
from contextlib import suppress
from dataclasses import dataclass

from gymnasium import spaces

from evalkit._util.errors import InputError
from evalkit._util.wording import counted, listed
from evalkit.checkpoints.formats.state_dict import layer_orders
from evalkit.checkpoints.formats.state_dict.cells import Cell, with_cell_moved
from evalkit.checkpoints.formats.state_dict.chains import Chain, find_chains
from evalkit.checkpoints.formats.state_dict.layer_orders import Reading
from evalkit.checkpoints.formats.state_dict.layouts import layout_of
from evalkit.checkpoints.formats.state_dict.outputs import beside, beta_heads
from evalkit.checkpoints.formats.state_dict.slopes import Slopes, with_slopes
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import contains, role_of, shared_length, sounds_like_actor, words
from evalkit.checkpoints.weights import Weights
from evalkit.policies.network.features import FlatFeatures
from evalkit.policies.network.heads import usual_head
from evalkit.policies.network.returns import FEWEST_POINTS
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.policy import PolicySettings

# The tensors that show an output to be a distribution of returns: C51's atoms, and QR-DQN's quantile fractions.
ATOMS = r"atoms|support"
QUANTILES = r"tau_hat"


@dataclass(frozen=True)
class Candidates:
    """The readings that remain, each under the ``policy.key`` that would choose it, the most likely first.

    Attributes:
        doubt: Why even a single one needs the user's word.
        rivals: If it was chosen for its name, its key, then those of the separate networks that fit as well.
    """

    by_key: dict[str, Reading]
    doubt: str = ""
    rivals: tuple[str, ...] = ()

    @property
    def settled(self) -> bool:
        return len(self.by_key) == 1 and not self.doubt


def find_candidates(weights: Weights, layers: list[Layer], settings: PolicySettings, task: Task | None) -> Candidates:
    """The readings that suit the settings and the task, if there is one yet.

    Raises:
        MisfitError: None does.
    """
    key, fewest = settings.key, 2 if settings.head else FEWEST_POINTS
    if key is not None and layer_orders.SEPARATOR in key:
        reading = layer_orders.parse(key, layers)
        if not _ending_in_returns([layer_orders.layers_in(reading)], [], task, fewest):
            _fitting([layer_orders.layers_in(reading)], weights, task)
        return Candidates({key: reading})
    if key is not None and not any(contains(layer.name, key) for layer in layers):
        known = listed([layer.name for layer in layers], 30)
        raise InputError(f"policy.key={key} names no network in {weights.source}", f"Its layers are: {known}.")
    named, layers = layers, [layer for layer in layers if not isinstance(layer, Slopes)]
    wanted_roles = {role_of(layer.name) for layer in layers if key is not None and contains(layer.name, key)}
    # A key such as "policy" may cover the critic too.
    wanted_roles = {None} if None in wanted_roles else {None, *wanted_roles}
    acting = [layer for layer in layers if role_of(layer.name) in wanted_roles]
    if not acting and task and isinstance(task.action_space, spaces.Discrete):
        acting = [layer for layer in layers if role_of(layer.name) == "critic"]  # a value for each action is a policy
    doubt = "" if acting else "its names suggest a critic or a target network, not an actor"
    acting = acting or layers
    try:
        chains = _chains_among(acting, weights, key, task)
    except MisfitError:
        if not (task and isinstance(task.action_space, spaces.Discrete)):
            raise
        chains = _ending_in_values(acting, layers, weights, key, task)
        chains = chains or _ending_in_returns(_named(find_chains(acting, None), key), layers, task, fewest)
        if not chains:
            raise
    betas = {beta for chain in chains for beta in beta_heads(chain, layers).values()}
    fitting = _distinct([chain for chain in chains if chain[-1] not in betas])
    chains = _preferred(fitting)
    apart = [chain for chain in fitting if chain not in chains and set(chain).isdisjoint(chains[0])]
    rivals = [_network_name(chain, fitting) or chain[-1].name for chain in (*chains[:1], *apart)] if apart else []
    by_key: dict[str, Reading] = {}
    for chain in (chain for chain in chains if sum(isinstance(layer, Cell) for layer in chain) < 2):
        functional, norms = layout_of(weights, chain).functional, _loose_norms(chain, acting)
        orders = [
            reading
            for order in with_cell_moved(chain)
            for reading in layer_orders.readings_of(order, norms, set(weights.modules), functional)
        ]
        found = list(dict.fromkeys(each for reading in orders for each in with_slopes(reading, named)))
        for reading in found:
            name = _network_name(chain, chains) if len(found) == 1 else None
            # A PReLU that is called "act" spells its readings alike, and that key means the first.
            by_key.setdefault(name or layer_orders.spell(reading, named), reading)
    return Candidates(by_key, doubt, tuple(rivals))


def outputs_per_action(weights: Weights, chain: Chain) -> int:
    """How many atoms or quantiles the output has for each action, as far as the file shows; otherwise 1."""
    points = beside(weights, chain, f"{ATOMS}|{QUANTILES}")
    return 1 if points is None else points.numel()


def _chains_among(layers: list[Layer], weights: Weights, key: str | None, task: Task | None) -> list[Chain]:
    chains = _named(find_chains(layers, FlatFeatures(task.observation_space).size if task else None), key)
    return _fitting(chains or _named(find_chains(layers, None), key), weights, task)


def _ending_in_values(
    acting: list[Layer], layers: list[Layer], weights: Weights, key: str | None, task: Task
) -> list[Chain]:
    """The Q-networks whose head is named like a critic's, on a trunk that isn't."""
    with_critics = [layer for layer in layers if layer in acting or role_of(layer.name) == "critic"]
    with suppress(MisfitError):
        return [chain for chain in _chains_among(with_critics, weights, key, task) if chain[0] in acting]
    return []


def _ending_in_returns(chains: list[Chain], layers: list[Layer], task: Task | None, fewest: int) -> list[Chain]:
    """The chains that give each discrete action at least ``fewest`` outputs, and are no trunk of some other head."""
    if task is None or not isinstance(task.action_space, spaces.Discrete):
        return []
    inputs, actions = FlatFeatures(task.observation_space).size, int(task.action_space.n)
    read = {layer.inputs for layer in layers if not layer.is_norm}
    ends = [chain for chain in chains if chain[0].inputs == inputs and chain[-1].outputs not in read]
    ends = [chain for chain in ends if chain[-1].outputs % actions == 0 and chain[-1].outputs >= fewest * actions]
    return [chain for chain in ends if chain[-1].outputs == max(other[-1].outputs for other in ends)]


def _named(chains: list[Chain], key: str | None) -> list[Chain]:
    if key is None:
        return chains
    by_end = [chain for chain in chains if contains(chain[-1].name, key)]
    at_start = [chain for chain in by_end if f"{chain[-1].name}.".startswith(f"{key}.")]
    inside = [chain for chain in by_end if f"{chain[-1].name}.".startswith(f"{chain[-1].origin}.{key}.")]
    return at_start or inside or by_end or [chain for chain in chains if any(contains(at.name, key) for at in chain)]


def _fitting(chains: list[Chain], weights: Weights, task: Task | None) -> list[Chain]:
    if task is None:
        return [chain for chain in chains if chain[-1].outputs > 1] or chains
    inputs, width = FlatFeatures(task.observation_space).size, usual_head(task.action_space).width
    reading = [chain for chain in chains if chain[0].inputs == inputs]
    fitting = [chain for chain in reading if chain[-1].outputs == width * outputs_per_action(weights, chain)]
    if not fitting and isinstance(task.action_space, spaces.Box):
        fitting = [chain for chain in reading if chain[-1].outputs == 2 * width]
    elif isinstance(task.action_space, spaces.Box) and width == 1:
        # With one action, an unnamed critic fits as well as an actor that gives a mean and a spread.
        fitting = [chain for chain in reading if chain[-1].outputs in (1, 2)]
    if chains and not fitting:
        chain = _preferred(reading or chains)[0]
        raise MisfitError.between(task, chain[0].reads(), counted(chain[-1].outputs, "outputs"))
    return fitting


def _distinct(chains: list[Chain]) -> list[Chain]:
    distinct: list[Chain] = []
    for chain in sorted(chains, key=lambda chain: not sounds_like_actor(chain[-1].name)):
        copies = (other for other in distinct if len(other) == len(chain))
        if not any(all(map(Layer.same_as, chain, other)) for other in copies):
            distinct.append(chain)
    return distinct


def _preferred(chains: list[Chain]) -> list[Chain]:
    """Those whose names sound like an actor's, going by the words in which the chains differ."""
    own = [set(words(chain[-1].name)) for chain in chains]
    shared = set.intersection(*own) if own else set()
    actors = [chain for chain, each in zip(chains, own, strict=True) if sounds_like_actor(" ".join(each - shared))]
    return actors or chains


def _network_name(chain: Chain, chains: list[Chain]) -> str | None:
    """The shortest start of the last layer's name that picks this chain alone, if one does."""
    name = chain[-1].name
    ends = [match.start() for match in re.finditer(r"\.|$", name)]
    in_one_dict = len(chains) > 1 and len({each[-1].origin for each in chains}) == 1
    skipped = len(chain[-1].origin) + 1 if in_one_dict and chain[-1].origin else 0
    starts = (name[skipped:end] for end in ends if end > skipped)
    return next((start for start in starts if _named(chains, start) == [chain]), name if len(chains) == 1 else None)


def _loose_norms(chain: Chain, layers: list[Layer]) -> list[Layer]:
    """The norms outside any chain that are at least as near to this one as to any other linear layer."""
    others = [layer for layer in layers if not layer.is_norm and layer not in chain]
    numbered_along = {layer for each in find_chains(layers, None) for layer in each}

    def nearness(norm: Layer, to: list[Layer] | Chain) -> int:
        return max((norm.name[: shared_length(norm.name, layer.name)].count(".") for layer in to), default=0)

    loose = [layer for layer in layers if layer.is_norm and layer not in numbered_along and layer not in chain]
    same_dict = [norm for norm in loose if norm.origin in {layer.origin for layer in chain}]
    return [norm for norm in same_dict if nearness(norm, chain) >= nearness(norm, others)]
