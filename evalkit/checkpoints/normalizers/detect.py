"""Finds saved observation statistics among a checkpoint's tensors, each with its own library's formula."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from evalkit.checkpoints.names import has_word, joined, last_part, parent_of, role_of
from evalkit.checkpoints.safe_io.stock_modules import tensors_of
from evalkit.checkpoints.weights import Weights

_NOT_OBSERVATIONS = r"rew(ards?)?|ret(urns?)?|scores?|loss(es)?|adv(antages?)?|act(ions?)?|grad|eval|episodes?|amp"
_OBSERVATIONS = r"obs|ob|observations?|states?|inputs?"
_NORMALISERS = r"rms|normali[sz](er|ation)|scaler|preprocessor|vecnorm\w*"
_STATISTICS = r"norm(ali[sz]ed?)?|mean|std|var|scale|shift|offset|stats|statistics|filter"
# These only suggest statistics on a vector as wide as a layer's input.
_VAGUE = r"norms?|means?|mu|avg|shift|cent(er|re)|running|moments|stats|statistics|z?filter|whiten\w*|standardi[sz]\w+"
_BOUNDS = r"min|max|low|high"
_TORCHRL_SEPARATOR = ".-|-."
_TORCHRL_EPSILON = 1e-4
_TORCHRL_DECAY = 0.9999
_USUAL_EPSILON = 1e-8
_SKRL_CLIP = 5.0
_SB3_CLIP = 10.0


@dataclass(frozen=True)
class Moments:
    """``clip((x - mean) / scale)`` for the observation, or for one key of it.

    Attributes:
        owner: The start of its entries' names.
        names: The tensors that it was read from.
        assumed: What the formula takes for granted, if anything.
    """

    owner: str
    names: tuple[str, ...]
    mean: Tensor
    scale: Tensor
    clip: float = math.inf
    assumed: str = ""


def find_moments(weights: Weights, taken: set[str]) -> list[Moments]:
    """Every set of statistics that may be for the actor's observations, apart from the ``taken`` tensors."""
    readers = (_observation_norm, _vecnorm, _vecnorm_v2, _running_moments)
    free = [name for name in weights.tensors if name not in taken]
    found = [moments for name in free for reader in readers for moments in reader(weights, name)]
    return [moments for moments in found if _may_be_for_observations(moments.owner)]


def unread_normalizers(weights: Weights, taken: set[str]) -> list[str]:
    """Entries outside ``taken`` whose names suggest observation statistics, or that training used some."""

    def speaks_of(name: str, words: str) -> bool:
        parts = re.sub(r"state_?dict|extra_state|state_independent", "", name).split(".")
        return any(has_word(part, _OBSERVATIONS) and has_word(part, words) for part in parts)

    def holds_some(name: str) -> bool:
        is_field = re.fullmatch(r"running_(mean|var\w*)|standard_normal", last_part(name)) is not None
        return is_field or has_word(name, _NORMALISERS) or speaks_of(name, f"{_STATISTICS}|{_BOUNDS}")

    def is_input_vector(name: str) -> bool:
        tensor = weights.tensors[name]
        return tensor.is_floating_point() and tensor.squeeze().dim() == 1 and tensor.numel() in widths

    in_models = [tensor for model in weights.models.values() for tensor in tensors_of(model).values()]
    widths = {tensor.shape[1] for tensor in (*weights.tensors.values(), *in_models) if tensor.dim() == 2}
    free = [name for name in weights.tensors if name not in taken and last_part(name) not in ("weight", "bias")]
    vague = [name for name in free if has_word(name, _VAGUE) and not holds_some(name) and is_input_vector(name)]
    stored = [name for name in (*weights.tensors, *weights.models) if name not in taken and holds_some(name)]
    switched_on = [name for name, value in weights.values.items() if value and not isinstance(value, str)]
    flags = [name for name in switched_on if speaks_of(name, f"{_STATISTICS}|{_NORMALISERS}")]
    return list(filter(_may_be_for_observations, stored + vague + flags))


def _may_be_for_observations(name: str) -> bool:
    for_others = has_word(name, _NOT_OBSERVATIONS) and not has_word(name, r"obs|observations?")
    return not for_others and role_of(name) not in ("critic", "target")


def _doubles(weights: Weights, *names: str) -> list[Tensor] | None:
    if not all(name in weights.tensors for name in names):
        return None
    return [weights.tensors[name].double() for name in names]


def _observation_norm(weights: Weights, name: str) -> Iterator[Moments]:
    owner = parent_of(name)
    names = tuple(joined(owner, field) for field in ("standard_normal", "loc", "scale"))
    if name == names[0] and (found := _doubles(weights, *names)):
        standard, loc, scale = found
        yield Moments(owner, names, *((loc, scale) if standard.any() else (-loc / scale, 1 / scale)))


def _vecnorm(weights: Weights, name: str) -> Iterator[Moments]:
    stem = name.removesuffix("_ssq")
    names = (name, f"{stem}_sum", f"{stem}_count")
    if stem != name and _doubles(weights, *names):
        # In the tensors' own precision, as TorchRL does it: the subtraction loses digits.
        squares, sums, count = (weights.tensors[each] for each in names)
        scale = (squares / count - (sums / count) ** 2).clamp_min(_TORCHRL_EPSILON).sqrt()
        yield Moments(stem, names, sums / count, scale, assumed=f"VecNorm's default eps, {_TORCHRL_EPSILON}")


def _vecnorm_v2(weights: Weights, name: str) -> Iterator[Moments]:
    start, separator, key = name.partition(f"loc{_TORCHRL_SEPARATOR}")
    names = tuple(f"{start}{field}{_TORCHRL_SEPARATOR}{key}" for field in ("loc", "var", "count"))
    if separator and _doubles(weights, *names):
        mean, squares, count = (weights.tensors[each] for each in names)
        correction = 1 - (count * math.log(_TORCHRL_DECAY)).exp()
        scale = ((squares - mean**2) / correction).clamp_min(0).sqrt().clamp_min(_TORCHRL_EPSILON)
        assumed = f"VecNormV2's default decay, {_TORCHRL_DECAY}, and eps, {_TORCHRL_EPSILON}"
        yield Moments(start + key, names, mean / correction, scale, assumed=assumed)


def _running_moments(weights: Weights, name: str) -> Iterator[Moments]:
    stem = name.removesuffix("mean")
    spread = next((stem + field for field in ("var", "variance", "std") if stem + field in weights.tensors), None)
    if stem == name or spread is None:
        return
    owner = re.sub(r"[._]*(running_)?$", "", stem, count=1)
    mean, values = weights.tensors[name].double(), weights.tensors[spread].double()
    if mean.numel() == 1 and not has_word(last_part(owner), f"{_OBSERVATIONS}|{_NORMALISERS}"):
        return
    extras = [joined(owner, "current_count"), *(stem + field for field in ("count", "std"))]
    names = (name, spread, *(extra for extra in extras if extra in weights.tensors))
    if spread.endswith("running_variance"):
        assumed = f"skrl's default clip, {_SKRL_CLIP:g}, and epsilon, {_USUAL_EPSILON}"
        yield Moments(owner, names, mean, values.sqrt() + _USUAL_EPSILON, _SKRL_CLIP, assumed)
        return
    epsilon, clip = _number(weights, stem, "eps", "epsilon"), _number(weights, stem, "clip_max", "clip", "clip_obs")
    library = weights.classes.get(owner, "").partition(".")[0]
    usual_clip = _SB3_CLIP if library == "stable_baselines3" else math.inf
    added = _USUAL_EPSILON if epsilon is None else epsilon
    scale = values + added if spread.endswith("std") else torch.sqrt(values + added)
    guesses = [f"an epsilon of {added}"] if epsilon is None else []
    if clip is None and library != "tianshou":
        guesses.append("no clip" if usual_clip == math.inf else f"a clip of {usual_clip:g}")
    yield Moments(owner, names, mean, scale, clip or usual_clip, " and ".join(guesses))


def _number(weights: Weights, stem: str, *fields: str) -> float | None:
    saved = (weights.values.get(stem + field, weights.tensors.get(stem + field)) for field in fields)
    return next((float(value) for value in saved if value is not None), None)
