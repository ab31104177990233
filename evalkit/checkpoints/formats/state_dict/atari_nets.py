"""CleanRL's Atari networks: the Nature CNN on four stacked frames, scaled to [0, 1]."""

import torch
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats.sb3 import zoo
from evalkit.checkpoints.formats.state_dict.outputs import ExpectedReturn
from evalkit.checkpoints.names import contains, joined, parent_of, role_of, unwrapped
from evalkit.checkpoints.weights import Weights
from evalkit.checkpoints.whole_models import describe_model, parameter_count, twin
from evalkit.policies.network.heads import Categorical, EpsilonGreedy, usual_head
from evalkit.policies.network.layers import ACTIVATIONS, linear
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.recurrent import RecurrentNetwork
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.files import read_settings
from evalkit.settings.policy import PolicySettings
from evalkit.settings.presets import PRESETS

_SIDE = 84
_STRIDES = (4, 2, 1)
_FIRST_KERNELS = (32, 8, 8)
# For each script: the Sequential that holds the convolutions, the hidden layer, and the head.
_SCRIPTS = {
    "dqn": ("network", "network.7", "network.9"),
    "ppo": ("network", "network.7", "actor"),
    "sac": ("conv", "fc1", "fc_logits"),
}


class _Frames(nn.Module):
    """Frames as [batch, frames, 84, 84] in [0, 1], whether the environment stacks them first or last."""

    def forward(self, observation: Tensor) -> Tensor:
        frames = observation.permute(0, 3, 1, 2) if observation.shape[1] == _SIDE else observation
        return frames.reshape(len(frames), -1, _SIDE, _SIDE).contiguous() / 255.0


def read(weights: Weights, settings: PolicySettings) -> Checkpoint | None:
    """The checkpoint, or None if the weights have none of these layouts."""
    stored = {unwrapped(name): tensor for name, tensor in weights.tensors.items()}
    found = [(root, script) for script in _SCRIPTS for root in _roots(stored, script, settings.key)]
    if len(found) != 1:
        return None
    root, script = found[0]
    tensors = {name[len(root) :].lstrip("."): part for name, part in stored.items() if contains(name, root) or not root}
    try:
        network = _network(tensors, script, settings.activation or "relu")
    except KeyError as error:
        raise InputError(f"{weights.source} is incomplete: {error.args[0]} is missing", "Copy it again.") from error
    frames, outputs = tensors[f"{_SCRIPTS[script][0]}.0.weight"].shape[1], len(tensors[f"{_SCRIPTS[script][2]}.bias"])
    atoms = tensors.get("atoms")
    actions = outputs if atoms is None else outputs // atoms.numel()
    reads = f"{frames} frames of {_SIDE} x {_SIDE}"

    def build(task: Task) -> NetworkPolicy:
        shape = sorted(length for length in task.observation_space.shape or () if length > 1)
        fits = shape == [frames, _SIDE, _SIDE][frames == 1 :] and isinstance(usual_head(task.action_space), Categorical)
        if not fits or usual_head(task.action_space).width != actions:
            error = MisfitError.between(task, reads, f"{actions} discrete")
            raise MisfitError(error.message, "The atari preset makes such frames; env.id picks the game.")
        own = twin(network) if atoms is None else ExpectedReturn(twin(network), actions, atoms)
        head = EpsilonGreedy(task.action_space) if script == "dqn" else Categorical(task.action_space)
        policy = NetworkPolicy(task, own, head, encoder=_Frames())
        policy.assumptions.append(f"{settings.activation or 'relu'} activations and pixels / 255, as in CleanRL")
        if task.observation_space.shape[0] == _SIDE and frames > 1:  # type: ignore[index]
            policy.assumptions.append("frames are stacked as the environment does it; CleanRL repeats the first one")
        return policy

    preset = read_settings(PRESETS / "env" / "atari.yaml")
    wrappers = [
        each | {"frames": frames} if each["_target_"] == zoo.FRAME_STACK else each for each in preset["wrappers"]
    ]
    recorded = weights.recorded_env()
    return Checkpoint(
        format=f"cleanrl_{script if atoms is None else 'c51'}_atari",
        build=build,
        env=preset | {"wrappers": wrappers} | recorded if recorded else {},
        architecture=describe_model(network),
        reads=reads,
        gives=f"{actions} discrete",
        parameters=parameter_count(network),
        unknown={} if recorded else {"env": "atari"},
    )


def _roots(stored: dict[str, Tensor], script: str, key: str | None) -> list[str]:
    """The start of the names of each network with this script's layout."""
    stem, _, head = _SCRIPTS[script]
    roots = []
    for name, tensor in stored.items():
        if f".{name}".endswith(f".{stem}.0.weight") and (*tensor.shape[:1], *tensor.shape[2:]) == _FIRST_KERNELS:
            root = parent_of(name.removesuffix(".0.weight"))
            if joined(root, head, "weight") in stored and (contains(root, key) if key else not role_of(root)):
                roots.append(root)
    return roots


def _network(tensors: dict[str, Tensor], script: str, activation: str) -> nn.Module:
    stem, hidden, head = _SCRIPTS[script]

    def own(layer: str) -> dict[str, Tensor]:
        return {field: tensors[f"{layer}.{field}"].float() for field in ("weight", "bias")}

    layers: list[nn.Module] = []
    for position, stride in enumerate(_STRIDES):
        state = own(f"{stem}.{2 * position}")
        outputs, inputs, kernel, _ = state["weight"].shape
        layers += [nn.Conv2d(inputs, outputs, kernel, stride, device="meta"), ACTIVATIONS[activation]()]
        layers[-2].load_state_dict(state, assign=True)
    layers += [nn.Flatten(), linear(**own(hidden)), ACTIVATIONS[activation]()]
    if not any(name.startswith("lstm.") for name in tensors):
        return nn.Sequential(*layers, linear(**own(head)))
    lstm = nn.LSTM(*(tensors[f"lstm.weight_{part}_l0"].shape[1] for part in ("ih", "hh")), device=torch.device("meta"))
    lstm.load_state_dict({name: tensors[f"lstm.{name}"].float() for name in lstm.state_dict()}, assign=True)
    return RecurrentNetwork(nn.Sequential(*layers), lstm, linear(**own(head)))
