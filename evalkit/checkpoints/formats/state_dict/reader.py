"""State dicts, from any library: the layers come from the file, and the rest from its layout or the settings."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from gymnasium import spaces
from torch import nn

from evalkit._util.errors import InputError, one_of
from evalkit._util.wording import counted, listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats.sb3.zoo import FRAME_STACK
from evalkit.checkpoints.formats.state_dict import doubts, layer_orders, leftovers, refusals
from evalkit.checkpoints.formats.state_dict.candidates import ATOMS, Candidates, find_candidates, outputs_per_action
from evalkit.checkpoints.formats.state_dict.cells import Cell, find_cells
from evalkit.checkpoints.formats.state_dict.chains import Chain
from evalkit.checkpoints.formats.state_dict.convolutions import Convolutions, Frames, find_convolutions
from evalkit.checkpoints.formats.state_dict.layer_orders import ACT, Reading, layers_in
from evalkit.checkpoints.formats.state_dict.layouts import Layout, layout_of
from evalkit.checkpoints.formats.state_dict.outputs import (
    ActionsFirst,
    beside,
    beta_heads,
    box_head,
    forked,
    unused_scale,
    value_stream,
)
from evalkit.checkpoints.formats.state_dict.slopes import Slopes, find_slopes
from evalkit.checkpoints.formats.stored_layers import Layer, find_layers, incomplete_layers
from evalkit.checkpoints.names import contains, has_word, last_part, role_of
from evalkit.checkpoints.normalizers.choose import Statistics, saved_statistics
from evalkit.checkpoints.normalizers.files import statistics_beside
from evalkit.checkpoints.questions import OPEN, chosen_by_name, unused_weights
from evalkit.checkpoints.weights import Weights
from evalkit.core.spaces import leaves
from evalkit.policies.network import returns
from evalkit.policies.network.heads import BETA_MEANING, EpsilonGreedy, Head, usual_head
from evalkit.policies.network.layers import around_one_rnn
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.files import read_settings
from evalkit.settings.policy import Activation, PolicySettings, Squash
from evalkit.settings.presets import PRESETS

_LOST_STATISTICS = one_of(["FILE", "online"])


def read(weights: Weights, settings: PolicySettings) -> Checkpoint:
    """The checkpoint for whichever network in ``weights`` acts."""
    layers = find_layers(weights)
    broken = [problem for problem in incomplete_layers(weights, layers) if _concerns_actor(problem, settings.key)]
    if broken:
        raise InputError(f"{weights.source} is incomplete: {listed(broken)}", "Save or copy it again.")
    if not any(layer.is_linear for layer in layers):
        held = listed([*weights.tensors, *weights.models, *weights.values]) or "no tensors"
        problem = f"{weights.source} holds no network that evalkit can run: it has {held}"
        raise InputError(problem, refusals.FACTORY_HINT)
    layers += [*find_cells(weights), *find_slopes(weights)]
    statistics = saved_statistics(weights, {name for layer in layers for name in layer.names}, settings)
    return _StateDict(weights, layers, statistics, settings, None).checkpoint()


def _concerns_actor(problem: str, key: str | None) -> bool:
    name = re.split(r"[, ]", problem)[0]
    return contains(name, key) if key and layer_orders.SEPARATOR not in key else not role_of(name)


@dataclass(frozen=True)
class _StateDict:
    """``found`` are its layers but for the convolutions, which depend on the task's frames."""

    weights: Weights
    found: list[Layer]
    statistics: Statistics | None
    settings: PolicySettings
    task: Task | None

    @cached_property
    def layers(self) -> list[Layer]:
        space, widths = self.task.observation_space if self.task else None, {layer.inputs for layer in self.found}
        return [*find_convolutions(self.weights, widths, space), *self.found]

    def checkpoint(self) -> Checkpoint:
        """What can be said before the task is known. It goes by the most likely reading."""
        described = Checkpoint(
            format="state_dict",
            build=lambda task: replace(self, task=task).build(task),
            normalizer=self.statistics.description if self.statistics else None,
        )
        try:
            candidates = find_candidates(self.weights, self.layers, self.settings, None)
        except InputError:
            return described  # the task narrows the search, and build reports what remains
        if not candidates.by_key:
            return described
        reading = next(iter(candidates.by_key.values()))
        chain = layers_in(reading)
        layout = layout_of(self.weights, chain)
        noise = {name for layer in self.layers for name in layer.names if has_word(last_part(name), "sigma")}
        continuous = any(role_of(name) == "spread" for name in self.weights.tensors.keys() - noise)
        continuous |= any(last_part(name) == "scale_mapping" for name in self.weights.modules)  # TorchRL's extractor
        unknown = self.unknown(candidates, continuous or chain[-1].outputs == 1 or bool(beta_heads(chain, self.layers)))
        env = self.atari_env(chain[0], layout)
        return replace(
            described,
            format=layout.format,
            env=env,
            architecture=layer_orders.describe(reading, self.chosen(layout)[0]),
            reads=chain[0].reads(),
            gives=counted(chain[-1].outputs // outputs_per_action(self.weights, chain), "outputs"),
            parameters=sum(
                part.numel() for at in set(reading) if isinstance(at, Layer) for part in at.tensors.values()
            ),
            unknown=({"env": "atari", "env.id": one_of(["GAME"])} if layout.is_atari and not env else {})
            | unknown
            | ({"policy.normalizer": _LOST_STATISTICS} if self.lacks_statistics(layout) else {})
            | self.statistics_choice(unknown, chain),
        )

    def atari_env(self, first: Layer, layout: Layout) -> dict[str, Any]:
        """CleanRL's preprocessing, if the file is from one of its Atari scripts and records the game."""
        if not (layout.is_atari and isinstance(first, Convolutions) and (recorded := self.weights.recorded_env())):
            return {}
        preset, frames = read_settings(PRESETS / "env" / "atari.yaml"), {"frames": first.shape[0]}
        wrappers = [each | frames if each["_target_"] == FRAME_STACK else each for each in preset["wrappers"]]
        return preset | {"wrappers": wrappers} | recorded

    def build(self, task: Task) -> NetworkPolicy:
        candidates = self.candidates(task)
        continuous = any(isinstance(leaf, spaces.Box) for leaf in leaves(task.action_space))
        reading = next(iter(candidates.by_key.values()))
        chain = layers_in(reading)
        layout = layout_of(self.weights, chain)
        if isinstance(chain[0], Convolutions) and not chain[0].fits(task.observation_space):
            raise refusals.misfit(self.weights, self.layers, task, MisfitError.between(task, chain[0].reads(), "any"))
        self.refuse_incomplete(reading, task)
        if unknown := self.unknown(candidates, continuous):
            unknown |= self.statistics_choice(unknown, chain)
            raise refusals.unsaid(self.weights, candidates, unknown, task, self.settings)
        if self.lacks_statistics(layout):
            raise InputError(
                f"{self.weights.source} is from CleanRL's continuous PPO, which normalises observations but saves no "
                "statistics, so its training score cannot be recovered",
                "If you kept them, give their file. Otherwise policy.normalizer=online estimates them afresh in each "
                "episode, as CleanRL's own evaluation does; that score is approximate.",
                [f"policy.normalizer={_LOST_STATISTICS}"],
            )
        squash = self.chosen(layout)[1]
        require_bounds(task, squash)
        network, head = self.network_and_head(reading, layout, task)
        policy = NetworkPolicy(task, around_one_rnn(list(network)) or network, head)
        policy.scaling_unknown = continuous and not layout.activation and squash in ("clip", "none")
        policy.assumptions += self.assumptions(reading, layout, task, continuous)
        if isinstance(chain[0], Convolutions):
            self.feed_frames(policy, chain[0], layout)
        if unexplained := self.unexplained(reading):
            policy.warnings.append(unused_weights(unexplained))
        if candidates.rivals:
            policy.warnings += chosen_by_name(candidates.rivals[0], list(candidates.rivals[1:]))
        if layer_orders.SEPARATOR not in (self.settings.key or ""):
            policy.warnings += doubts.side_branch(reading, self.layers) + doubts.hand_written_memory(reading)
        policy.warnings += unused_scale(self.weights, chain, squash) if continuous else []
        if self.statistics and self.settings.normalizer is None:
            self.statistics.apply(policy)
        return policy

    def feed_frames(self, policy: NetworkPolicy, stack: Convolutions, layout: Layout) -> None:
        """Bytes are scaled to [0, 1], unless statistics or the settings say how the frames are to be scaled."""
        space: Any = policy.task.observation_space
        is_said = not layout.is_atari and (self.statistics or self.settings.normalizer)
        scales = space.high.max() == 255 and not is_said
        policy.encoder = Frames(stack.shape, 255.0 if scales else 1.0)
        if not layout.is_atari:
            policy.assumptions.append("the convolutions have DQN's strides of 4, 2 and 1, and no padding")
        if scales:
            policy.assumptions.append("pixels / 255" + " (policy.normalizer=none keeps them)" * (not layout.is_atari))
        if layout.is_atari and space.shape[0] != stack.shape[0] > 1:
            policy.assumptions.append("frames are stacked as the environment does it; CleanRL repeats the first one")

    def lacks_statistics(self, layout: Layout) -> bool:
        return layout.lost_statistics and self.statistics is None and self.settings.normalizer is None

    def statistics_choice(self, unknown: dict[str, str], chain: Chain) -> dict[str, str]:
        """A command that is suggested for other reasons must not pass over statistics that lie beside the file."""
        is_open = unknown and self.statistics is None and self.settings.normalizer is None
        files = statistics_beside(Path(self.weights.source), chain[0].inputs)[:3] if is_open else []
        return {"policy.normalizer": one_of([*files, "none"])} if files else {}

    def chosen(self, layout: Layout) -> tuple[Activation | None, Squash | None]:
        """The activation and the squash: the user's, or else those that the layout fixes."""
        return self.settings.activation or layout.activation, self.settings.squash or layout.squash

    def candidates(self, task: Task) -> Candidates:
        others = self.unexplained(tuple(layer for layer in self.layers if not role_of(layer.name)))
        try:
            candidates = find_candidates(self.weights, self.layers, self.settings, task)
        except MisfitError as error:
            if not any(self.weights.tensors[name].dim() > 1 for name in others):
                raise refusals.misfit(self.weights, self.layers, task, error) from None
            candidates = Candidates({})
        if not candidates.by_key:
            loose = others or [layer.name for layer in self.layers if not layer.is_linear]
            problem = f"{self.weights.source} is no plain chain of layers: it holds {listed(loose)}"
            raise refusals.needs_class(
                InputError(problem, refusals.FACTORY_HINT), self.weights, loose, task, self.settings
            )
        return candidates

    def points(self, chain: Chain) -> int:
        """How many outputs there are for each discrete action."""
        space = self.task and self.task.action_space
        return chain[-1].outputs // int(space.n) if isinstance(space, spaces.Discrete) else 1

    def unknown(self, candidates: Candidates, continuous: bool) -> dict[str, str]:
        """Each setting that is still needed, with the value that the file notes, or else with the choices."""
        readings = list(candidates.by_key.values())
        chain = layers_in(readings[0])
        activation, squash = self.chosen(layout_of(self.weights, chain))
        is_beta = continuous and bool(beta_heads(chain, self.layers))
        needed = {
            "policy.key": not candidates.settled and one_of(list(candidates.by_key)[: refusals.MOST_KEYS]),
            "policy.activation": activation is None and ACT in readings[0] and refusals.noted_activation(self.weights),
            "policy.squash": (squash != "beta" and one_of(["beta"]) if is_beta else False)
            or (continuous and squash is None and OPEN["policy.squash"]),
            "policy.head": self.points(chain) > outputs_per_action(self.weights, chain)
            and self.settings.head is None
            and OPEN["policy.head"],
        }
        return {name: value for name, value in needed.items() if isinstance(value, str)}

    def unexplained(self, reading: Reading) -> list[str]:
        names = self.statistics.names if self.statistics else frozenset()
        return leftovers.unexplained(self.weights, self.layers, reading, names)

    def refuse_incomplete(self, reading: Reading, task: Task) -> None:
        """Refuse a network that may have lost a part or may need another, unless the user has vouched for it."""
        chain, typed = layers_in(reading), self.settings.key
        if (gaps := layer_orders.gaps_in(chain, self.layers)) and layer_orders.SEPARATOR not in (typed or ""):
            spelled = layer_orders.spell(reading, self.layers)
            error = InputError(
                f"{self.weights.source} seems incomplete: {listed(gaps)}",
                f"Save or copy it again. If the network really is built that way, policy.key says so: {spelled}.",
            )
            raise refusals.needs_class(error, self.weights, [layer.name for layer in chain], task, self.settings)
        if (others := self.unexplained(reading)) and typed is None:
            error = InputError(
                f"{self.weights.source} holds {listed(others)}, for which a chain of layers has no place",
                f"{refusals.FACTORY_HINT} Only if the action doesn't depend on that, name the network in policy.key.",
            )
            raise refusals.needs_class(error, self.weights, [*others, chain[-1].name], task, self.settings)

    def network_and_head(self, reading: Reading, layout: Layout, task: Task) -> tuple[nn.Sequential, Head]:
        (activation, squash), chain = self.chosen(layout), layers_in(reading)
        network, points = layer_orders.network_of(reading, activation), self.points(chain)
        if self.settings.head and points == 1:
            raise returns.needless_head(self.settings.head)
        if isinstance(task.action_space, spaces.Box) and squash is not None:
            if squash == "beta" and (betas := beta_heads(chain, self.layers)):
                network = forked(reading, tuple(betas.get(step, step) for step in reading), activation)  # type: ignore[arg-type]
            elif squash == "beta" and chain[-1].outputs == spaces.flatdim(task.action_space):
                raise InputError(f"policy.squash=beta needs an alpha and a beta for each action from {chain[-1].name}")
            return network, box_head(network, chain, self.weights, self.layers, layout, task, squash)
        head = EpsilonGreedy(task.action_space) if layout.is_greedy else usual_head(task.action_space, squash or "clip")
        points = max(points, outputs_per_action(self.weights, chain))
        if points == 1:
            return network, head
        atoms = None if self.settings.head == "quantiles" else beside(self.weights, chain, ATOMS)
        atoms = returns.atoms_for(self.settings.head, points) if atoms is None else atoms
        if layout.atoms_first:
            network.append(ActionsFirst(head.width))
        elif atoms is not None and (value := value_stream(reading, self.layers, points, set(self.weights.modules))):
            return forked(reading, value, activation).append(returns.ExpectedReturn(points, atoms, dueling=True)), head
        return network.append(returns.ExpectedReturn(points, atoms)), head

    def assumptions(self, reading: Reading, layout: Layout, task: Task, continuous: bool) -> list[str]:
        chain, (activation, squash) = layers_in(reading), self.chosen(layout)
        found, betas = [], beta_heads(chain, self.layers) if squash == "beta" else {}
        if layout.activation:
            parts = [f"{activation} activations"] * (self.settings.activation is None)
            parts += [f"squash {squash}"] * (continuous and self.settings.squash is None)
            found += [f"{' and '.join(parts)}, as in CleanRL's script with this layout"] if parts else []
        elif self.settings.key is None or layer_orders.SEPARATOR not in self.settings.key:
            names = ", ".join(layer_orders.short_name(at, self.layers) for at in reading if isinstance(at, Layer))
            found.append(f"these layers run in turn, with no skip connections: {names}")
        unused = [layer.name for layer in leftovers.left_out(self.layers, reading) if layer not in betas.values()]
        if unused and self.settings.key is None:
            found.append(f"these layers play no part in the action: {listed(unused, 8)}")
        if self.settings.activation and ACT not in reading and any(isinstance(step, Slopes) for step in reading):
            found.append("the saved PReLU is the activation, in place of policy.activation")
        if any(layer.is_norm for layer in chain):
            found.append("normalising layers use torch's default epsilon")
        if any(layer.kind == "LayerNorm" for layer in chain):
            found.append("a weight and a bias of one axis are a LayerNorm, and no GroupNorm")
        if unseen := layer_orders.unseen_modules(chain):
            found.append(f"of the modules without weights after {listed(unseen)}, only an activation does anything")
        if continuous and layout.mean_clip and squash != "beta":
            found.append(f"the mean is clipped to +-{layout.mean_clip:g}, as by the default of SB3's SAC with gSDE")
        if (
            continuous
            and squash == "tanh"
            and not layout.activation
            and beside(self.weights, chain, "action_scale") is not None
        ):
            found.append("tanh is stretched by the saved action_scale")
        for cell in (layer for layer in chain if isinstance(layer, Cell)):
            spelled = layer_orders.spell(reading, self.layers)
            kind = "RNN, with tanh," if cell.kind == "RNN" else cell.kind
            found.append(f"the {kind} takes one step at a time, from a zero state in each episode: {spelled}")
        if continuous and squash == "beta":
            found.append(BETA_MEANING)
        elif isinstance(task.action_space, spaces.Box) and chain[-1].outputs > spaces.flatdim(task.action_space):
            found.append("the first half of the output is the mean action")
        if outputs_per_action(self.weights, chain) > 1:
            found.append("the output is a distribution of returns for each action, and the best mean is played")
        elif self.settings.head:
            found.append(f"each action in turn has {self.points(chain)} {returns.MEANINGS[self.settings.head]}")
        if isinstance(task.observation_space, spaces.Dict | spaces.Tuple | spaces.Discrete | spaces.MultiDiscrete):
            found.append("the observation is flattened in the space's order, discrete parts one-hot")
        if not task.deterministic and not continuous and not layout.is_greedy:
            found.append("actions are sampled from the softmax of the output")
        return found
