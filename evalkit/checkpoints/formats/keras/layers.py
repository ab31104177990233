"""Keras' layers and operations as torch modules, from their options and arrays. Each does what it does in inference."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evalkit.checkpoints.formats.libraries.stages import Apply
from evalkit.policies.network.layers import ACTIVATIONS, linear

Options = dict[str, Any]


class UnknownError(Exception):
    """The model has something that is not implemented here; its argument says what."""


_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    **ACTIVATIONS,
    "swish": nn.SiLU,
    "leaky_relu": partial(nn.LeakyReLU, 0.2),
    "relu6": nn.ReLU6,
    "softsign": nn.Softsign,
    "softmax": partial(nn.Softmax, -1),
    "log_softmax": partial(nn.LogSoftmax, -1),
    "exponential": partial(Apply, torch.exp),
}
_IDLE = (
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "SpatialDropout1D", "SpatialDropout2D"),
    *("Identity", "ActivityRegularization"),
)
_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": operator.add,
    "Average": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Maximum": torch.maximum,
    "Minimum": torch.minimum,
}


def _mean(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return x.mean(axis, keepdim=keepdims)


# What Keras records where a script does arithmetic on a layer's output, by its name in lower case.
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("add", "addv2"), lambda x, y: x + y),
    **dict.fromkeys(("subtract", "sub"), lambda x, y: x - y),
    **dict.fromkeys(("multiply", "mul"), lambda x, y: x * y),
    **dict.fromkeys(("divide", "truedivide", "truediv", "realdiv"), lambda x, y: x / y),
    **dict.fromkeys(("mean", "reduce_mean"), _mean),
    **{name: getattr(torch, name) for name in ("tanh", "exp", "sigmoid", "relu", "negative")},
    "clip": lambda x, x_min, x_max: x.clamp(x_min, x_max),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: x.clamp(clip_value_min, clip_value_max),
}


def modules_of(kind: str, options: Options, arrays: list[Tensor]) -> list[nn.Module]:
    """The modules that do in turn what the layer does. It must have just the arrays that its options call for."""
    if kind in _WITH_ARRAYS:
        return [_WITH_ARRAYS[kind](options, *arrays), *_activation(options.get("activation"))]
    if arrays and (kind in _IDLE or kind in _MERGES or kind in _PLAIN):
        raise ValueError(f"a {kind} layer has weights")
    if kind in _IDLE:
        return []
    if kind == "Activation":
        return _activation(options["activation"])
    if kind in _MERGES:
        return [Apply(lambda *parts: reduce(_MERGES[kind], parts) / (len(parts) if kind == "Average" else 1))]
    if kind not in _PLAIN:
        raise UnknownError("a Lambda layer, which is code" if kind == "Lambda" else f"a layer of the class {kind}")
    made = _PLAIN[kind](options)
    return [made if isinstance(made, nn.Module) else Apply(made)]


def is_stock(layer: Options) -> bool:
    """Whether the class is Keras' own. Files before Keras 2.13 don't say."""
    return str(layer.get("module") or "keras").partition(".")[0] in ("keras", "tf_keras", "tensorflow")


def _activation(given: Any) -> list[nn.Module]:
    if isinstance(given, dict) and given["class_name"] != "function" and is_stock(given):
        return modules_of(given["class_name"], given["config"], [])
    name = given["config"] if isinstance(given, dict) and is_stock(given) else given
    if name in (None, "linear"):
        return []
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        raise UnknownError(f"the activation {name['config'] if isinstance(name, dict) else name}")
    return [_ACTIVATIONS[name]()]


def _bias(options: Options, rest: Sequence[Tensor]) -> list[Tensor]:
    if len(rest) != options.get("use_bias", True):
        raise ValueError(f"{options.get('name')} has the wrong number of weights")
    return list(rest)


def _dense(options: Options, kernel: Tensor, *rest: Tensor) -> nn.Module:
    if options.get("quantization_config") or "_from_" in str(options.get("dtype")):
        raise UnknownError("a quantised layer")
    if kernel.shape[1] != options["units"]:
        raise ValueError(f"{options.get('name')} has weights for {kernel.shape[1]} units, not {options['units']}")
    return linear(kernel.t(), next(iter(_bias(options, rest)), None))


def _channels_first(options: Options, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    if options.get("data_format") == "channels_first":
        return function
    return lambda x, *weights: function(x.movedim(-1, 1).contiguous(), *weights).movedim(1, -1)


def _padded(x: Tensor, padding: str, reach: Sequence[int], strides: Sequence[int], value: float = 0) -> Tensor:
    """With "same", what is odd goes after."""
    widths: list[int] = []
    for length, span, stride in zip(x.shape[2:], reach, strides, strict=True):
        total = max((math.ceil(length / stride) - 1) * stride + span - length, 0)
        widths[:0] = {"valid": (0, 0), "same": (total // 2, total - total // 2), "causal": (span - 1, 0)}[padding]
    return functional.pad(x, widths, value=value) if any(widths) else x


def _convolution(options: Options, kernel: Tensor, *rest: Tensor) -> nn.Module:
    strides, dilation = options["strides"], options.get("dilation_rate") or [1] * (kernel.ndim - 2)
    reach = [(size - 1) * rate + 1 for size, rate in zip(kernel.shape[:-2], dilation, strict=True)]
    convolve = functional.conv1d if kernel.ndim == 3 else functional.conv2d

    def run(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return convolve(
            _padded(x, options["padding"], reach, strides), weight, bias, strides, 0, dilation, options.get("groups", 1)
        )

    return Apply(_channels_first(options, run), kernel.movedim((-1, -2), (0, 1)).contiguous(), *_bias(options, rest))


def _pooling(takes_most: bool, options: Options) -> Callable[..., Tensor]:
    size, strides = options["pool_size"], options["strides"] or options["pool_size"]
    pool = getattr(functional, f"{'max' if takes_most else 'avg'}_pool{len(size)}d")

    def run(x: Tensor) -> Tensor:
        return pool(_padded(x, options["padding"], size, strides, -math.inf if takes_most else 0), size, strides)

    return _channels_first(options, run if takes_most else lambda x: run(x) / run(torch.ones_like(x)))


def _global_pooling(function: Callable[..., Tensor], options: Options) -> Callable[..., Tensor]:
    keep = options.get("keepdims", False)
    return _channels_first(options, lambda x: function(x, tuple(range(2, x.ndim)), keepdim=keep))


def _axes(options: Options, x: Tensor) -> list[int]:
    axis = options.get("axis", -1)
    return sorted(each % x.ndim for each in ([] if axis is None else axis if isinstance(axis, list) else [axis]))


def _along(options: Options, x: Tensor, values: Tensor) -> Tensor:
    axes = _axes(options, x)
    return values.reshape([length if at in axes and values.numel() > 1 else 1 for at, length in enumerate(x.shape)])


def _gain_and_shift(options: Options, arrays: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    has_gain, has_shift = options.get("scale", True), options.get("center", True)
    if options.get("renorm") or options.get("rms_scaling"):
        raise UnknownError("a normalising layer with renorm or rms_scaling")
    if len(arrays) != has_gain + has_shift:
        raise ValueError(f"{options.get('name')} has the wrong number of weights")
    return arrays[0] if has_gain else torch.ones(1), arrays[-1] if has_shift else torch.zeros(1)


def _affine(options: Options, x: Tensor, mean: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return (x - _along(options, x, mean)) * _along(options, x, gain) + _along(options, x, shift)


def _batch_norm(options: Options, *arrays: Tensor) -> nn.Module:
    (gain, shift), (mean, variance) = _gain_and_shift(options, arrays[:-2]), arrays[-2:]
    return Apply(partial(_affine, options), mean, gain / (variance + options.get("epsilon", 1e-3)).sqrt(), shift)


def _layer_norm(options: Options, *arrays: Tensor) -> nn.Module:
    def run(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x, _axes(options, x), correction=0, keepdim=True)
        unit = (x - mean) / (variance + options.get("epsilon", 1e-3)).sqrt()
        return unit * _along(options, x, gain) + _along(options, x, shift)

    return Apply(run, *_gain_and_shift(options, arrays))


def _normalization(options: Options, *arrays: Tensor) -> nn.Module:
    mean, variance = arrays[:2] or (constant(options[name]) for name in ("mean", "variance"))
    spread, zero = variance.sqrt().clamp(min=1e-7), torch.zeros(1)
    return Apply(
        partial(_affine, options), *((zero, spread, mean) if options.get("invert") else (mean, 1 / spread, zero))
    )


def _relu(options: Options) -> Any:
    slope, most, threshold = options.get("negative_slope") or 0, options.get("max_value"), options.get("threshold") or 0
    if (slope, most, threshold) == (0, None, 0):
        return nn.ReLU()
    return lambda x: torch.where(
        x > threshold, x.clamp(max=math.inf if most is None else most), slope * (x - threshold)
    )


def _flatten(options: Options) -> Any:
    return (lambda x: x.movedim(1, -1).flatten(1)) if options.get("data_format") == "channels_first" else nn.Flatten()


def constant(saved: Any) -> Tensor:
    """A number, a list or an array in a config."""
    return torch.tensor(saved["config"]["value"] if isinstance(saved, dict) else saved, dtype=torch.float32)


_WITH_ARRAYS: dict[str, Callable[..., nn.Module]] = {
    "Dense": _dense,
    "Conv1D": _convolution,
    "Conv2D": _convolution,
    "BatchNormalization": _batch_norm,
    "BatchNormalizationV1": _batch_norm,
    "LayerNormalization": _layer_norm,
    "Normalization": _normalization,
    "PReLU": lambda options, slopes: Apply(lambda x, slopes: torch.where(x > 0, x, slopes * x), slopes),
    "Embedding": lambda options, table: Apply(lambda x, table: functional.embedding(x.long(), table), table),
    "Rescaling": lambda options: Apply(
        lambda x, scale, offset: x * scale + offset, constant(options["scale"]), constant(options.get("offset", 0))
    ),
}
_PLAIN: dict[str, Callable[[Options], Any]] = {
    "ReLU": _relu,
    "LeakyReLU": lambda options: nn.LeakyReLU(
        ({"negative_slope": options.get("alpha", 0.3)} | options)["negative_slope"]
    ),
    "ELU": lambda options: nn.ELU(options.get("alpha", 1.0)),
    "Softmax": lambda options: nn.Softmax(operator.index(options.get("axis", -1))),
    "Flatten": _flatten,
    "Reshape": lambda options: lambda x: x.reshape(len(x), *options["target_shape"]),
    "Permute": lambda options: lambda x: x.permute(0, *options["dims"]),
    "Concatenate": lambda options: lambda *parts: torch.cat(parts, options.get("axis", -1)),
    **{f"MaxPooling{rank}D": partial(_pooling, True) for rank in (1, 2)},
    **{f"AveragePooling{rank}D": partial(_pooling, False) for rank in (1, 2)},
    **{f"GlobalMaxPooling{rank}D": partial(_global_pooling, torch.amax) for rank in (1, 2)},
    **{f"GlobalAveragePooling{rank}D": partial(_global_pooling, torch.mean) for rank in (1, 2)},
}
