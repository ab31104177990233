"""Stable-Baselines3's preprocessing and features extractors."""

import copy
from collections.abc import Mapping

import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit.checkpoints.formats.sb3.saved import SavedModel
from evalkit.checkpoints.formats.sb3.weights import ZipWeights, option_name
from evalkit.checkpoints.safe_io.unpickle import UntrustedError
from evalkit.core.spaces import Tree
from evalkit.envs.wrappers.frame_stack import is_image
from evalkit.policies.network.features import FlatFeatures, FloatFeatures

NATURE_CNN, _COMBINED, _FLATTEN = (
    f"stable_baselines3.common.torch_layers.{name}" for name in ("NatureCNN", "CombinedExtractor", "FlattenExtractor")
)
# NatureCNN's convolutions: place in its Sequential, channels out, kernel size and stride.
_CONVOLUTIONS = ((0, 32, 8, 4), (2, 64, 4, 2), (4, 64, 3, 1))


def encoder(saved: SavedModel, space: Space) -> nn.Module:
    """From observations in the environment's ``space`` to the float tensors that the model's extractor reads."""

    def encode(own: Space, given: Space) -> nn.Module:
        if isinstance(own, spaces.Dict):
            return _EachKey({key: encode(part, given[key]) for key, part in own.items()})  # type: ignore[index]
        if _is_flat(own):
            return FlatFeatures(without_start(given))
        scaled = is_image(own) and saved.options.get("normalize_images", True)
        return (
            _Image(given.shape != own.shape, 255.0 if scaled else 1.0) if len(own.shape or ()) == 3 else FloatFeatures()
        )

    return encode(saved.observation_space, space)


def without_start(space: Space) -> Space:
    """SB3 ignores a space's start: it takes a value for an index, and sends an index as the action."""
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n)
    return spaces.MultiDiscrete(space.nvec, space.dtype) if isinstance(space, spaces.MultiDiscrete) else space


def extractor_name(saved: SavedModel) -> str:
    """The dotted name of the model's features extractor."""
    default = (
        NATURE_CNN if "Cnn" in saved.policy_class else _COMBINED if "MultiInput" in saved.policy_class else _FLATTEN
    )
    return option_name(saved.options.get("features_extractor_class", default))


def extractor_layers(weights: ZipWeights, name: str) -> list[nn.Module]:
    """The features extractor whose tensors are under ``name``, from the encoder's output to one vector."""
    saved, kind = weights.saved, extractor_name(weights.saved)
    space = saved.observation_space
    if kind == _FLATTEN:
        return _flattening(space)
    if kind == NATURE_CNN:
        return _nature_cnn(weights, name, space)
    if kind == _COMBINED and isinstance(space, spaces.Dict):
        parts = {}
        for key, part in space.items():
            own = f"{name}.extractors.{key}"
            parts[key] = nn.Sequential(
                *(_nature_cnn(weights, own, part) if weights.has(f"{own}.cnn.") else _flattening(part))
            )
        return [_CombinedExtractor(parts)]
    custom = saved.options.get("features_extractor_class")
    if not callable(custom):
        raise UntrustedError.because(
            saved.name, f"uses the features extractor {kind}, which only its own code can rebuild"
        )
    weights.is_user_module = True
    with torch.random.fork_rng(devices=[]):  # it initialises its layers at random
        module = custom(copy.deepcopy(space), **saved.options.get("features_extractor_kwargs") or {})
    return [weights.fill(module, name)]


def _is_flat(space: Space) -> bool:
    return isinstance(space, spaces.MultiDiscrete) or len(space.shape or ()) <= 1


def _flattening(space: Space) -> list[nn.Module]:
    return [] if _is_flat(space) else [nn.Flatten()]


def _nature_cnn(weights: ZipWeights, name: str, space: Space) -> list[nn.Module]:
    channels, layers = (space.shape or (1,))[0], []
    for position, channels_out, kernel, stride in _CONVOLUTIONS:
        convolution = nn.Conv2d(channels, channels_out, kernel, stride, device="meta")
        layers += [weights.fill(convolution, f"{name}.cnn.{position}"), nn.ReLU(inplace=True)]
        channels = channels_out
    return [*layers, nn.Flatten(), weights.linear(f"{name}.linear.0"), nn.ReLU()]


class _Image(nn.Module):
    def __init__(self, channels_last: bool, divisor: float) -> None:
        super().__init__()
        self.channels_last = channels_last
        self.divisor = divisor

    def forward(self, image: Tensor) -> Tensor:
        return (image.permute(0, 3, 1, 2).contiguous() if self.channels_last else image).float() / self.divisor


class _EachKey(nn.Module):
    """Applies a module to each key of a dict. ModuleDict won't do: it forbids keys with dots, and some others."""

    def __init__(self, by_key: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.keys = list(by_key)
        self.parts = nn.ModuleList(by_key.values())

    def forward(self, inputs: Tree) -> Tree:
        return {key: part(inputs[key]) for key, part in zip(self.keys, self.parts, strict=True)}


class _CombinedExtractor(_EachKey):
    """Joins the results in the order of the model's own keys, which need not be the environment's."""

    def forward(self, inputs: Tree) -> Tensor:
        return torch.cat(list(super().forward(inputs).values()), 1)
