"""The policy that every checkpoint becomes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Unbounded
from torchrl.envs import TensorDictPrimer

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, InputError, Notice, describe_exception
from evalkit.core.spaces import Array, Tree, leaves, map_tree, take_rows
from evalkit.policies.network import batching
from evalkit.policies.network.features import FlatFeatures
from evalkit.policies.network.fuse_layers import rewrite
from evalkit.policies.network.heads import Head
from evalkit.policies.network.recurrent import Recurrent
from evalkit.policies.policy import Decision, Memory, Policy
from evalkit.policies.state.hidden import HiddenState
from evalkit.policies.task import MisfitError, Task, sample_observations
from evalkit.tensors.global_rng import CPU, GeneratorStates, seed_generators
from evalkit.tensors.tensordicts import action_keys, key_list, observation_keys, read_tree, write_tree

_LARGE_WEIGHT_COUNT = 1_000_000
_LARGE_OBSERVATION_SIZE = 1024
_FEW_ROWS, _SOME_ROWS = 2, 16
_USES_GLOBAL_RNG = Notice(
    "policy_samples",
    "The policy draws random numbers itself, so its actions may be random despite deterministic=true. "
    "To score its most likely actions, have it give the mean or argmax, or pick such an output with policy.key.",
)
_SAMPLES_HINT = (
    "It is first tried on random samples of the observation space, and always gets observations in that space's types "
    "and with its keys. Check the space, and that the environment is the policy's."
)
_UNREPEATABLE = Notice(
    "unrepeatable",
    "The policy answers the same observation differently each time: it samples in a way that evalkit cannot seed. "
    "Episodes will not repeat, and may depend on num_envs and workers.",
)


class UserPolicy(NamedTuple):
    """The user's own object, how to put a new one in its place, and what holds it if the network does not."""

    policy: Any
    renew: Callable[[], None] | None = None
    holder: Any = None


class NetworkPolicy(Policy, TensorDictModuleBase):
    """observation -> normalizer -> encoder -> network -> head -> action.

    The loop calls ``act``; TorchRL calls the module on a TensorDict. Either way, ``prepare`` comes first.

    Args:
        network: Maps the encoder's features to the head's [batch, width] input. May be ``Recurrent``. If it runs
            only at certain batch sizes, it lists them in an attribute ``batch_sizes``.
        encoder: Defaults to ``FlatFeatures``.
        normalizer: May be ``Recurrent``.
        is_user_module: The network holds somebody else's module, whose layers must stay as they are.
    """

    def __init__(
        self,
        task: Task,
        network: nn.Module,
        head: Head,
        *,
        encoder: nn.Module | None = None,
        normalizer: nn.Module | None = None,
        is_user_module: bool = False,
    ) -> None:
        TensorDictModuleBase.__init__(self)
        Policy.__init__(self, task)
        self.normalizer = normalizer
        self.encoder = encoder or FlatFeatures(task.observation_space)
        self.network = network
        self.head = head
        self.is_user_module = is_user_module
        self.in_keys = key_list(observation_keys(task.observation_space))
        self.out_keys = key_list(action_keys(task.action_space))
        self.compute_device = CPU
        self.batch_sizes: tuple[int, ...] | None = None
        self.uses_global_rng = self._differentiates = False
        self.source = UserPolicy(network)
        self.hidden: HiddenState | None = None

    @property
    def keeps_state(self) -> bool:  # type: ignore[override]
        return self.hidden is not None and self.hidden.is_seen

    @property
    def one_at_a_time(self) -> bool:  # type: ignore[override]
        return self.hidden is not None and self.hidden.one_at_a_time

    def noticed(self) -> set[str]:
        return self.hidden.warnings if self.hidden else set()

    @cached_property
    def samples(self) -> bool:
        """Whether the head draws its actions."""
        return self.head.noise_size > 0 and (self.head.always_samples or not self.task.deterministic)

    @property
    def noise_size(self) -> int:  # type: ignore[override]
        return (self.head.noise_size if self.samples else 0) + self.uses_global_rng

    def prepare(self, device: torch.device = CPU, most_rows: int = 2048) -> Self:
        """Check that the parts fit the task, move to ``device``, and find the batch sizes that agree bit for bit."""
        self.eval()
        if not self.is_user_module:
            self.network = rewrite(self.network, fold_tanh=device == CPU)
        if device.type == "mps":
            self.float()  # Metal has no float64
        self.to(device)
        self.compute_device = device
        if self.is_user_module:
            self.hidden = HiddenState(self.source.holder or self.network, self.source.policy, self.source.renew)
            self.hidden.is_seen |= self.hidden.has_reset and not isinstance(self.source.policy, nn.Module)
        with torch.no_grad():
            self._choose_batch_sizes(most_rows)
        widths = [len(weight) for weight in (*self.network.parameters(), *self.network.buffers()) if weight.ndim > 1]
        self.width = max([2 * self.noise_size, *widths])  # noise is float64
        self.runs_on_device = self.batch_sizes is None
        return self

    def initial_memory(self, slots: int) -> Memory:
        stages = {"normalizer": self.normalizer, "network": self.network}
        own = {"hidden": np.full(slots, None)} if self.hidden else {}
        return own | {
            name: stage.initial_memory().to(self.compute_device).repeat(slots, 1)
            for name, stage in stages.items()
            if isinstance(stage, Recurrent)
        }

    def act(self, observation: Tree, memory: Memory, noise: Array | None = None, mask: Array | None = None) -> Decision:
        hidden = self.hidden
        if hidden is None:
            return self._act(observation, memory, noise, mask)
        hidden.catch_up()
        if not hidden.is_seen:
            hidden.current = None
            decision = self._act(observation, memory, noise, mask)
            if not hidden.is_seen:
                return decision
            self.batch_sizes = getattr(self.network, "batch_sizes", ())[:1] or (1,)  # and this step is taken again
        own, rows = memory["hidden"].copy(), []
        for row in range(len(own)):
            hidden.current, one = own[row], slice(row, row + 1)
            given = (part if part is None else part[one] for part in (noise, mask))
            rows.append(self._act(take_rows(observation, one), take_rows(memory, one), *given))
            own[row] = hidden.current
        joined = Decision(*map_tree(_joined, *rows))
        return joined._replace(memory=joined.memory | {"hidden": own})

    def _act(self, observation: Tree, memory: Memory, noise: Array | None, mask: Array | None) -> Decision:
        inputs, memory = self._network_inputs(map_tree(self._tensor, observation), memory)
        if self.uses_global_rng:
            assert noise is not None
            inputs["seed"], noise = self._tensor(noise[:, -1]), noise[:, :-1]
        output, *state = self._run_rows(inputs)
        if state:
            memory = {**memory, "network": state[0]}
        head_noise = self._tensor(noise) if self.samples else None
        if head_noise is not None and head_noise.dtype == torch.float32:  # on Metal, where it may have rounded to 1
            head_noise = head_noise.clamp(max=1 - 2**-24)
        action = self.head.forward(output, head_noise, None if mask is None else self._tensor(mask))
        if isinstance(next(leaves(observation)), np.ndarray):
            action = map_tree(lambda values: values.cpu().numpy(), action)
        return Decision(action, memory, output, self.head.illegal(output))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Act on a TensorDict with one batch axis. Memory needs ``make_tensordict_primer``'s transform."""
        rows = len(tensordict)
        if self.keeps_state:
            raise InputError("a TensorDict cannot carry the state that this policy keeps in its own objects")
        memory = self.initial_memory(rows)
        if "memory" in tensordict:
            starting = tensordict.get("is_init", torch.zeros(rows, 1, dtype=torch.bool))
            memory |= {name: torch.where(starting, memory[name], kept) for name, kept in tensordict["memory"].items()}
        observation = read_tree(tensordict, observation_keys(self.task.observation_space))
        noise = torch.rand(rows, self.noise_size, dtype=torch.float64)
        with torch.no_grad():
            decision = self.act(observation, memory, noise, tensordict.get("action_mask") if self.needs_mask else None)
        write_tree(tensordict, action_keys(self.task.action_space), decision.action)
        return tensordict.update({("next", "memory", name): state for name, state in _tensors(decision.memory)})

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform with which a TorchRL env carries this policy's memory; add ``InitTracker`` too."""
        specs = {
            ("memory", name): Unbounded(row.shape[1:], dtype=row.dtype)
            for name, row in _tensors(self.initial_memory(1))
        }
        return TensorDictPrimer(specs, expand_specs=True)

    def _tensor(self, values: Any) -> Tensor:
        tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
        if self.compute_device == CPU:
            return tensor
        narrow = self.compute_device.type == "mps" and tensor.dtype == torch.float64
        return (tensor.float() if narrow else tensor).to(self.compute_device)

    def _network_inputs(self, observation: Tree, memory: Memory) -> tuple[dict[str, Tree], Memory]:
        normalizer = self.normalizer
        if isinstance(normalizer, Recurrent):
            observation, statistics = normalizer(observation, memory["normalizer"])
            memory = {**memory, "normalizer": statistics}
        elif normalizer is not None:
            observation = normalizer.forward(observation)
        inputs = {"features": self.encoder.forward(observation)}
        if "network" in memory:
            inputs["memory"] = memory["network"]
        return inputs, memory

    def _run_rows(self, inputs: dict[str, Tree]) -> tuple[Tensor, ...]:
        if self.batch_sizes is None:
            return self._run_network(inputs)
        return batching.run_batched(self._run_network, inputs, self.batch_sizes)

    def _run_network(self, inputs: dict[str, Tree]) -> tuple[Tensor, ...]:
        heartbeat.alive()
        if "seed" in inputs:
            seed_generators(int(inputs["seed"][0] * 2**53), self.compute_device)
        if self.hidden is None:
            return self._call(inputs)
        with self._users_turn(self.hidden):
            return tuple(output.detach().clone() for output in self._call(map_tree(torch.clone, inputs)))

    @contextmanager
    def _users_turn(self, hidden: HiddenState) -> Iterator[None]:
        """Around the user's code. It may differentiate, and in inference mode some of that gives zeros silently."""
        with torch.inference_mode(False), torch.set_grad_enabled(self._differentiates), hidden.lent():
            yield

    def _call(self, inputs: dict[str, Tree]) -> tuple[Tensor, ...]:
        if "memory" in inputs:
            return self.network(inputs["features"], inputs["memory"])
        return (self.network(inputs["features"]),)

    def _choose_batch_sizes(self, most_rows: int) -> None:
        fixed: tuple[int, ...] = getattr(self.network, "batch_sizes", ())
        candidates = fixed or batching.candidate_sizes(self._is_large(), most_rows)
        fallback = fixed[:1] or (1,)
        generators = GeneratorStates.now(self.compute_device)
        samples = self._try_out(batching.sample_count(candidates), fallback)
        if self.hidden:  # only now are the generators of its own known
            self.hidden.look_for_opaque_state(
                lambda: batching.run_batched(self._run_network, take_rows(samples, slice(1)), fallback)
            )
        # All that can be done for a network that draws its own random numbers is to seed them for each row.
        self.uses_global_rng = generators != GeneratorStates.now(self.compute_device)
        if self.uses_global_rng:
            candidates = fallback
            samples["seed"] = torch.linspace(0.1, 0.9, len(next(leaves(samples))))
            if self.task.deterministic:
                self.warnings.append(_USES_GLOBAL_RNG)
        elif self.compute_device != CPU and not fixed and not self.keeps_state:
            # A GPU takes any batch whole, unless somebody else's module fails on batches or mixes their rows.
            if not self.is_user_module or batching.treats_rows_apart(self._run_network, samples):
                return
            candidates = fallback
        sizes = () if self.keeps_state else batching.consistent_sizes(self._run_network, samples, candidates)
        self.batch_sizes = fallback if self.keeps_state or not sizes else sizes
        if not sizes:
            few = take_rows(samples, slice(_FEW_ROWS if self.keeps_state else _SOME_ROWS))
            while not batching.repeats(self._run_network, few, fallback):
                if not (self.hidden and self.hidden.expect_opaque_state()):
                    self.warnings.append(_UNREPEATABLE)
                    break
                few = take_rows(samples, slice(_FEW_ROWS))

    def _is_large(self) -> bool:
        observation_size = spaces.flatdim(self.task.observation_space)
        weights = sum(tensor.numel() for tensor in (*self.network.parameters(), *self.network.buffers()))
        return observation_size > _LARGE_OBSERVATION_SIZE or weights > _LARGE_WEIGHT_COUNT

    def _try_out(self, rows: int, sizes: tuple[int, ...], first_failure: str = "") -> dict[str, Tree]:
        """Sample inputs for the network, which has been shown to turn them into outputs that suit the head."""
        observations = map_tree(self._tensor, sample_observations(self.task.observation_space, rows))
        try:
            samples, _ = self._network_inputs(observations, self.initial_memory(rows))
            output = batching.run_batched(self._run_network, take_rows(samples, slice(1)), sizes)[0]
        except EvalkitError:
            raise
        except Exception as error:
            failure = describe_exception(error)
            if self.hidden and not self._differentiates:  # it may need gradients
                self._differentiates = True
                return self._try_out(rows, sizes, failure)
            if first_failure not in ("", failure):
                failure = f"{first_failure}; with gradients on, {failure}"
            message = f"  it fails on the environment's observations: {failure}"
            raise MisfitError(message, _SAMPLES_HINT if self.is_function else "") from error
        if output.shape[1:] != (self.head.width,):
            raise MisfitError.between(self.task, "the same", f"outputs of shape {tuple(output.shape[1:])}")
        return samples


def _joined(*parts: Any) -> Any:
    return None if parts[0] is None else torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)


def _tensors(memory: Memory) -> list[tuple[str, Tensor]]:
    return [(name, state) for name, state in memory.items() if name != "hidden"]
