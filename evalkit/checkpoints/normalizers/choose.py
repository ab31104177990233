"""Observation statistics for any format: those in a checkpoint, and those that ``policy.normalizer`` names."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import nn

from evalkit._util.errors import InputError, Notice, one_of
from evalkit._util.files import require_exists
from evalkit._util.wording import listed
from evalkit.checkpoints.names import contains, last_part
from evalkit.checkpoints.normalizers.attached import UnusedStatistics, held_by
from evalkit.checkpoints.normalizers.detect import UNSET, Moments, find_moments, lone_moments, unread_normalizers
from evalkit.checkpoints.normalizers.files import partner_of, read_contents
from evalkit.checkpoints.normalizers.vecnormalize import read_vecnormalize
from evalkit.checkpoints.questions import OPEN
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.detection import Glimpse, is_vecnormalize
from evalkit.checkpoints.weights import Weights
from evalkit.core.spaces import describe_space
from evalkit.policies.network.normalizers import Standardize, StandardizeKeys
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.running_moments import ONLINE_CLIP, OnlineStandardize
from evalkit.policies.policy import Policy
from evalkit.settings.policy import PolicySettings

_AS_JSON = 'Save them as JSON, like {"mean": [0.1, 2.5], "std": [1.0, 0.3]}, with a number for each observation.'
_OTHER_CHOICES = "Give the right statistics as policy.normalizer=FILE. Only if training used none, say none:"
_OPEN = (f"policy.normalizer={OPEN['policy.normalizer']}",)


@dataclass(frozen=True)
class Statistics:
    """A way to normalise observations.

    Attributes:
        make: The normaliser for an observation space. Raises InputError if it doesn't suit it.
        names: The checkpoint's tensors that it accounts for.
        lacks_clip: Nothing says whether training clipped the normalised observations.
    """

    description: str
    make: Callable[[Space], nn.Module | None]
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    names: frozenset[str] = frozenset()
    lacks_clip: bool = False

    def apply(self, policy: Policy) -> None:
        """Make this the policy's normaliser, and have the policy report it."""
        if not isinstance(policy, NetworkPolicy):
            raise InputError("this policy reads observations as they are", "Leave policy.normalizer out.")
        policy.normalizer = self.make(policy.task.observation_space)
        policy.assumptions += self.assumptions
        policy.warnings = [each for each in policy.warnings if not isinstance(each, UnusedStatistics)]
        policy.warnings += self.warnings


def chosen_statistics(choice: str, trust: bool, settings: PolicySettings = UNSET) -> Statistics:
    """What ``policy.normalizer`` asks for: "none", "online" or a file."""
    if choice.lower() == "none":
        return Statistics("none", lambda _: None, ("observations are not normalised (policy.normalizer=none)",))
    if choice.lower() == "online":
        warning = Notice(
            "normalizer",
            "The score is approximate: the observation statistics from training are not used, so the training score "
            "cannot be recovered. They are estimated afresh in each episode (policy.normalizer=online).",
        )
        assumption = "observation statistics are estimated online in each episode, then clipped to +-{:g}: approximate"
        assumption = assumption.format(settings.normalizer_clip or ONLINE_CLIP)
        return Statistics("online", _online, (assumption,), (warning,))
    path = require_exists(choice, ["none", "online"])
    if path.suffix.lower() in (".csv", ".tsv", ".txt", ".yaml", ".yml") and not Glimpse(path).starts(rb"\s*[{\[]"):
        raise InputError(f"{path} is text, and statistics are read from text only as JSON", _AS_JSON)
    if is_vecnormalize(path):
        return Statistics(path.name, read_vecnormalize(path, trust).normalizer, files=(path,))
    contents = read_contents(path, trust)
    if partner := partner_of(path):
        contents.tensors |= read_contents(partner).tensors
    with archives.reading(path):
        found = find_moments(contents, set(), settings, vouched=True)
        found = found or find_moments(held_by(list(contents.models.values()), path), set(), settings)
        found = found or lone_moments(contents, settings)
    for moments in (moments for moments in found if 1 != moments.mean.numel() != moments.scale.numel() != 1):
        sizes = f"{moments.mean.numel()} numbers in {moments.names[0]}, and {moments.scale.numel()} in its spread"
        raise InputError(f"{path} has {sizes}", _AS_JSON)
    for name in (name for name in contents.values if not found and re.fullmatch(r"(mean|var|std)\.\d+", name)):
        raise InputError(f"{name.partition('.')[0]} in {path} is not a plain list of numbers", _AS_JSON)
    if not found:
        held = listed([*contents.tensors, *contents.values]) or "no numbers"
        raise InputError(
            f"{path} holds no observation statistics that are named as such: it has {held}",
            "Give a VecNormalize pickle, or a JSON, NumPy, pickle or torch file with entries called mean, and var or "
            'std, such as {"mean": [...], "std": [...]}. Two unnamed vectors could hold either.',
        )
    return replace(_of(found, contents.source), description=path.name, files=(path, partner) if partner else (path,))


def tune(policy: Policy, settings: PolicySettings) -> None:
    """Give a finished policy ``policy.normalizer_clip``, and refuse a clip or epsilon that would do nothing."""
    normalizer = getattr(policy, "normalizer", None)
    parts = [] if normalizer is None else normalizer.modules()
    parts = [part for part in parts if isinstance(part, Standardize | OnlineStandardize)]
    for name in ("normalizer_clip", "normalizer_eps"):
        if getattr(settings, name) is not None and not parts:
            hint = "Give them as policy.normalizer=FILE, or leave the setting out."
            raise InputError(f"policy.{name} is set, but the policy has no observation statistics", hint)
    for part in parts:
        part.clip = settings.normalizer_clip or part.clip
        if settings.normalizer_eps not in (None, getattr(part, "epsilon", None)):
            message = "policy.normalizer_eps is set, but these statistics come with an epsilon of their own"
            raise InputError(message, "Leave it out:", ["policy.normalizer_eps=null"])


def saved_statistics(weights: Weights, taken: set[str], settings: PolicySettings = UNSET) -> Statistics | None:
    """The statistics among the tensors that aren't ``taken``. Whatever looks like some and can't be read is refused."""
    with archives.reading(weights.source):
        found = find_moments(weights, taken, settings)
    names = frozenset(name for moments in found for name in moments.names)
    unread = [name for name in unread_normalizers(weights, taken | names) if name in weights.tensors or not found]
    unread = [name for name in unread if not any(name.startswith(f"{moments.owner}.") for moments in found)]
    if unread:

        def refuse(_: Space) -> None:
            problem = f"{listed(unread)} in {weights.source} suggests that observations were normalised, but not how"
            raise InputError(problem, _OTHER_CHOICES, _OPEN)

        return Statistics(f"unreadable: {listed(unread)}", refuse, names=names | set(unread))
    return _of(found, weights.source) if found else None


def _of(found: list[Moments], source: str) -> Statistics:
    used, names = _distinct(found), frozenset(name for moments in found for name in moments.names)
    owners = listed([moments.owner or "mean and spread" for moments in used])
    assumed = " and ".join(dict.fromkeys(f", assuming {moments.assumed}" for moments in used if moments.assumed))
    assumption = f"observations are normalised with {owners}{assumed}"
    lacks_clip = any(moments.assumed and moments.clip == math.inf for moments in used)
    return Statistics(
        owners, lambda space: _frozen(used, space, source), (assumption,), names=names, lacks_clip=lacks_clip
    )


def _distinct(found: list[Moments]) -> list[Moments]:
    # skrl 2 keeps "state_preprocessor" for what only the critic sees. In skrl 1 it is the observations'.
    if any(contains(moments.owner, "observation_preprocessor") for moments in found):
        found = [moments for moments in found if not contains(moments.owner, "state_preprocessor")]
    distinct: list[Moments] = []
    for moments in found:
        same_key = [other for other in distinct if last_part(other.owner) == last_part(moments.owner)]
        copies = (other for other in same_key if not last_part(other.owner).isdigit())
        if not any(
            torch.equal(other.mean, moments.mean) and torch.equal(other.scale, moments.scale) for other in copies
        ):
            distinct.append(moments)
    return distinct


def _online(space: Space) -> nn.Module:
    if not isinstance(space, spaces.Box):
        raise InputError(f"policy.normalizer=online needs Box observations, but these are {describe_space(space)}")
    return OnlineStandardize(math.prod(space.shape))


def _frozen(found: list[Moments], space: Space, source: str) -> nn.Module:
    for moments in (moments for moments in found if moments.refuted):
        hint = 'Save the transform\'s own loc and scale as {"mean": [...], "std": [...]}, and give that file:'
        raise InputError(
            f"{moments.owner} in {source} {moments.refuted}", hint, [f"policy.normalizer={one_of(['FILE'])}"]
        )
    if isinstance(space, spaces.Dict):
        by_key = _by_key(found, space)
        if by_key:
            return StandardizeKeys({key: _standardize(moments, space[key]) for key, moments in by_key.items()})
    elif len(found) == 1 and _fits(found[0], space):
        return _standardize(found[0], space)
    own = listed([f"{moments.owner or 'statistics'} of shape {tuple(moments.mean.shape)}" for moments in found])
    problem = f"{source} holds {own}, which cannot be matched with observations of {describe_space(space)}"
    raise InputError(problem, _OTHER_CHOICES, _OPEN)


def _by_key(found: list[Moments], space: spaces.Dict) -> dict[str, Moments]:
    """Statistics go to the key that they name, or to the only key of their shape. Empty if that fails for any."""
    by_key = {}
    for moments in found:
        fitting = [key for key, part in space.items() if _fits(moments, part)]
        keys = [key for key in fitting if last_part(moments.owner) == key] or fitting
        if len(keys) != 1 or keys[0] in by_key:
            return {}
        by_key[keys[0]] = moments
    return by_key


def _fits(moments: Moments, space: Space) -> bool:
    sizes = {moments.mean.numel(), moments.scale.numel()}
    return isinstance(space, spaces.Box) and sizes - ({1} if moments.broadcasts else set()) <= {math.prod(space.shape)}


def _standardize(moments: Moments, space: Space) -> Standardize:
    mean, scale = (
        part.reshape((space.shape or ()) if part.numel() > 1 else ()) for part in (moments.mean, moments.scale)
    )
    standardize = Standardize(mean, scale, moments.clip)
    standardize.epsilon = moments.epsilon
    return standardize
