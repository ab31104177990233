"""Finds saved observation statistics among a checkpoint's tensors, each with its own library's formula."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from evalkit.checkpoints.names import has_word, joined, last_part, parent_of, role_of
from evalkit.checkpoints.safe_io.stock_modules import tensors_of
from evalkit.checkpoints.weights import Weights
from evalkit.settings.policy import PolicySettings

_NOT_OBSERVATIONS = r"rew(ards?)?|ret(urns?)?|scores?|loss(es)?|adv(antages?)?|act(ions?)?|grad|eval|episodes?|amp"
_OBSERVATIONS = r"obs|ob|observations?|states?|inputs?"
_NORMALISERS = r"rms|normali[sz](er|ation)|scaler|preprocessor|vecnorm\w*"
_STATISTICS = r"norm(ali[sz]ed?)?|mean|std|var|scale|shift|offset|stats|statistics|filter"
# These only suggest statistics on a vector as wide as a layer's input.
_VAGUE = r"norms?|means?|mu|loc|avg|shift|cent(er|re)|running|moments|stat(istic)?s|z?filter|whiten\w*|standardi[sz]\w+"
_BOUNDS = r"min|max|low|high"
_TORCHRL_SEPARATOR = ".-|-."
_TORCHRL_EPSILON = 1e-4
_TORCHRL_DECAY = 0.9999
_USUAL_EPSILON = 1e-8
RL_GAMES_EPSILON, RL_GAMES_CLIP = 1e-5, 5.0
_SKRL_CLIP = 5.0
_SB3_CLIP = 10.0
# Any larger "eps" among a run's settings is rather that of exploration or of PPO's clip.
_MAX_LOOSE_EPSILON = 1e-4
_SPREADS = {"mean": ("var", "variance", "std", "stddev"), "means": ("vars", "stds"), "mu": ("var", "sigma", "std")}
UNSET = PolicySettings()


@dataclass(frozen=True)
class Moments:
    """``clip((x - mean) / scale)`` for the observation, or for one key of it.

    Attributes:
        owner: The start of its entries' names.
        names: The tensors that it was read from.
        assumed: What the formula takes for granted, if anything.
        epsilon: The one in ``scale``, if the settings chose it.
        refuted: Why that formula cannot be the right one, if the numbers show it.
        broadcasts: A single number may stand for all of a longer observation.
    """

    owner: str
    names: tuple[str, ...]
    mean: Tensor
    scale: Tensor
    clip: float = math.inf
    assumed: str = ""
    epsilon: float | None = None
    refuted: str = ""
    broadcasts: bool = True


def find_moments(
    weights: Weights, taken: set[str], settings: PolicySettings = UNSET, vouched: bool = False
) -> list[Moments]:
    """Every set of statistics that may be for the actor's observations, apart from the ``taken`` tensors.

    Args:
        vouched: The file is known to be one of statistics, so names that could mean other things count too.
    """
    found: list[Moments] = []
    for name in (name for name in weights.tensors if name not in taken):
        readers = (_vecnorm, _vecnorm_v2, _welford, partial(_running_moments, vouched=vouched))
        own = [moments for reader in readers for moments in reader(weights, name, settings)]
        found += [*_observation_norm(weights, name), *(replace(each, epsilon=settings.normalizer_eps) for each in own)]
    return [moments for moments in found if may_be_for_observations(moments.owner)]


def lone_moments(weights: Weights, settings: PolicySettings) -> list[Moments]:
    """In a file of statistics, those of one number under any name. They only suit an observation of one number."""
    numbers = {name: torch.tensor(value) for name, value in weights.values.items() if isinstance(value, float)}
    weights = replace(weights, tensors=numbers | weights.tensors)
    found = (each for name in weights.tensors for each in _running_moments(weights, name, settings, True, fewest=1))
    lone = (replace(moments, epsilon=settings.normalizer_eps, broadcasts=False) for moments in found)
    return [moments for moments in lone if may_be_for_observations(moments.owner)]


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
        return tensor.is_floating_point() and tensor.numel() in widths & set(tensor.shape)

    def is_vague(name: str) -> bool:
        """Items of a tuple and attributes of the user's own objects have no name to go by."""
        kind = weights.classes.get(parent_of(name))
        is_users = kind is not None and not re.match(r"gym|torch|argparse|types", kind)
        return has_word(name, _VAGUE) or is_users or re.fullmatch(r"[\d.]+", name) is not None

    in_models = [tensor for model in weights.models.values() for tensor in tensors_of(model).values()]
    widths = {tensor.shape[1] for tensor in (*weights.tensors.values(), *in_models) if tensor.dim() == 2}
    free = [name for name in weights.tensors if name not in taken and last_part(name) not in ("weight", "bias")]
    vague = [name for name in free if is_vague(name) and not holds_some(name) and is_input_vector(name)]
    stored = [name for name in (*weights.tensors, *weights.models) if name not in taken and holds_some(name)]
    switched_on = [name for name, value in weights.values.items() if value and not isinstance(value, str)]
    flags = [name for name in switched_on if speaks_of(name, f"{_STATISTICS}|{_NORMALISERS}")]
    return list(filter(may_be_for_observations, stored + vague + flags))


def may_be_for_observations(name: str) -> bool:
    """Whether statistics of this name are not for something else, such as rewards or the critic."""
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


def _vecnorm(weights: Weights, name: str, settings: PolicySettings) -> Iterator[Moments]:
    stem = name.removesuffix("_ssq")
    names = (name, f"{stem}_sum", f"{stem}_count")
    if stem != name and _doubles(weights, *names):
        # In the tensors' own precision, as TorchRL does it: the subtraction loses digits.
        squares, sums, count = (weights.tensors[each] for each in names)
        epsilon, is_default = _first(settings.normalizer_eps, _TORCHRL_EPSILON), settings.normalizer_eps is None
        scale = (squares / count - (sums / count) ** 2).clamp_min(epsilon).sqrt()
        yield Moments(stem, names, sums / count, scale, assumed=f"VecNorm's default eps, {epsilon}" * is_default)


def _vecnorm_v2(weights: Weights, name: str, settings: PolicySettings) -> Iterator[Moments]:
    start, separator, key = name.partition(f"loc{_TORCHRL_SEPARATOR}")
    names = tuple(f"{start}{field}{_TORCHRL_SEPARATOR}{key}" for field in ("loc", "var", "count"))
    if separator and _doubles(weights, *names):
        mean, squares, count = (weights.tensors[each] for each in names)
        correction = 1 - (count * math.log(_TORCHRL_DECAY)).exp()
        epsilon = _first(settings.normalizer_eps, _TORCHRL_EPSILON)
        scale = ((squares - mean**2) / correction).clamp_min(0).sqrt().clamp_min(epsilon)
        assumed = f"VecNormV2's default decay, {_TORCHRL_DECAY}"
        assumed += f", and eps, {epsilon}" * (settings.normalizer_eps is None)
        # The weights of the running averages add up to the correction, so no variance is negative at the true decay.
        is_refuted = bool((mean**2 > 1.01 * squares * correction).any())
        refuted = "was not gathered at VecNormV2's default decay, and its own is not saved" * is_refuted
        yield Moments(start + key, names, mean / correction, scale, assumed=assumed, refuted=refuted)


def _welford(weights: Weights, name: str, settings: PolicySettings) -> Iterator[Moments]:
    """The ZFilter that many scripts share: a count, the means and the summed squared deviations, perhaps as ``rs``."""
    stem = name.removesuffix("_M")
    count = _number(weights, stem + "_n") if last_part(name) == "_M" else None
    if count is None or count < 2 or not (found := _doubles(weights, name, stem + "_S")):
        return
    owner = parent_of(name)
    holder = parent_of(owner) if last_part(owner) == "rs" else owner
    clip, demean, destd = (_number(weights, joined(holder, field)) for field in ("clip", "demean", "destd"))
    mean, scale = found[0], (found[1] / (count - 1)).sqrt() + _first(settings.normalizer_eps, _USUAL_EPSILON)
    mean, scale = torch.zeros_like(mean) if demean == 0 else mean, torch.ones_like(scale) if destd == 0 else scale
    names = tuple(each for each in (name, stem + "_S", stem + "_n") if each in weights.tensors)
    yield Moments(holder, names, mean, scale, clip or math.inf, _assumed(settings, None, clip))


def _running_moments(
    weights: Weights, name: str, settings: PolicySettings, vouched: bool, fewest: int = 2
) -> Iterator[Moments]:
    named = re.fullmatch(r"(.*)(means?|mu)(_[^.]*)?", name)
    if named is None:
        return
    stem, word, end = named.groups("")
    spread = next((stem + field + end for field in _SPREADS[word] if stem + field + end in weights.tensors), None)
    is_plain = word == "mean" and (not end or has_word(end, _OBSERVATIONS))
    if spread is None or not (is_plain or vouched):
        return
    owner = re.sub(r"[._]*(running_)?$", "", stem + end[1:], count=1)
    mean, values = weights.tensors[name].double(), weights.tensors[spread].double()
    if mean.numel() < fewest and not has_word(last_part(owner), f"{_OBSERVATIONS}|{_NORMALISERS}"):
        return
    extras = [joined(owner, "current_count"), *(stem + field + end for field in ("count", "std", "S"))]
    names = (name, spread, *(extra for extra in extras if extra in weights.tensors))
    if spread.endswith("running_variance"):
        scale = values.sqrt() + _first(settings.normalizer_eps, _USUAL_EPSILON)
        assumed = _assumed(settings, None, None, f"skrl's default clip of {_SKRL_CLIP:g}")
        yield Moments(owner, names, mean, scale, _SKRL_CLIP, assumed)
        return
    if spread.endswith("running_mean_std.running_var"):  # its other agents, and files that are read with a class
        scale = (values + _first(settings.normalizer_eps, RL_GAMES_EPSILON)).sqrt()
        names = (*names, joined(owner, "count"))
        yield Moments(owner, names, mean, scale, RL_GAMES_CLIP, "rl_games' epsilon and clip")
        return
    epsilon = _number(weights, stem + "eps", stem + "epsilon")
    loose = _number(weights, *(joined(parent_of(name), field) for field in ("eps", "epsilon")))
    if epsilon is None and vouched and loose is not None and loose <= _MAX_LOOSE_EPSILON:
        epsilon = loose
    clips = [stem + field for field in ("clip_max", "clip", "clip_obs", "clip_range")]
    clip = _number(weights, *clips, *(joined(parent_of(name), field) for field in ("clip_obs", "obs_clip")))
    library = weights.classes.get(owner, "").partition(".")[0]
    usual = _SB3_CLIP if library == "stable_baselines3" else math.inf
    added = _first(settings.normalizer_eps, epsilon, _USUAL_EPSILON)
    scale = torch.sqrt(values + added) if spread.removeprefix(stem).startswith("var") else values + added
    clip = math.inf if clip is None and library == "tianshou" else clip
    assumed = _assumed(settings, epsilon, clip, "no clip" if usual == math.inf else f"a clip of {usual:g}")
    yield Moments(owner, names, mean, scale, clip or usual, assumed)


def _assumed(settings: PolicySettings, epsilon: float | None, clip: float | None, usual_clip: str = "no clip") -> str:
    """In words, whichever of the epsilon and the clip neither the file nor the settings give."""
    guesses = {
        f"an epsilon of {_USUAL_EPSILON} (policy.normalizer_eps)": (epsilon, settings.normalizer_eps),
        f"{usual_clip} (policy.normalizer_clip)": (clip, settings.normalizer_clip),
    }
    return " and ".join(guess for guess, given in guesses.items() if given == (None, None))


def _first(*choices: float | None) -> float:
    return next(choice for choice in choices if choice is not None)


def _number(weights: Weights, *names: str) -> float | None:
    saved = (weights.values.get(name, weights.tensors.get(name)) for name in names)
    numbers = (each for each in saved if isinstance(each, int | float) or (torch.is_tensor(each) and each.numel() == 1))
    return next(map(float, numbers), None)
