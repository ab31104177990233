"""The networks that are trained, and running one over whole episodes."""

import math

import torch
from torch import Tensor, nn
from torchrl.modules import MLP

from evalkit.policies.network.layers import ACTIVATIONS
from evalkit.policies.network.recurrent import RecurrentNetwork
from evalkit.settings.train import NetworkSettings


def make_network(settings: NetworkSettings, inputs: int, outputs: int) -> nn.Module:
    """A new network on the CPU, initialised from torch's global generator."""
    if settings.name == "mlp":
        return _mlp(settings, inputs, outputs)
    gru = nn.GRU(inputs, settings.gru_size, batch_first=True)
    nn.init.xavier_uniform_(gru.get_parameter("weight_ih_l0"))
    nn.init.orthogonal_(gru.get_parameter("weight_hh_l0"))
    nn.init.zeros_(gru.get_parameter("bias_ih_l0"))
    nn.init.zeros_(gru.get_parameter("bias_hh_l0"))
    after = nn.Sequential(nn.ReLU(), *_mlp(settings, settings.gru_size, outputs))
    return RecurrentNetwork(nn.Sequential(), gru, after)


def run_episodes(network: nn.Module, features: Tensor, lengths: Tensor) -> Tensor:
    """The output at each step of episodes that stand one after another in ``features``, each from a zero state."""
    if not isinstance(network, RecurrentNetwork):
        return network(features)
    # Padded, because the backward pass through a packed sequence takes time quadratic in its length on the CPU.
    real = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
    padded = features.new_zeros(*real.shape, features.shape[1])
    padded[real] = features
    return network.after(network.rnn(padded)[0][real])


def _mlp(settings: NetworkSettings, inputs: int, outputs: int) -> nn.Sequential:
    layers = list(MLP(inputs, outputs, num_cells=settings.hidden, activation_class=ACTIVATIONS[settings.activation]))
    for layer in layers:
        if isinstance(layer, nn.Linear):
            # The biases are random too: with zeros, a ReLU layer is dead on an input of zeros.
            bound = math.sqrt(6 / (layer.in_features + 1 + layer.out_features))
            nn.init.uniform_(layer.weight, -bound, bound)
            nn.init.uniform_(layer.bias, -bound, bound)
    return nn.Sequential(*layers)
