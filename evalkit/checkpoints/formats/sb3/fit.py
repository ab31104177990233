"""Checks a model's spaces against an environment's. A zip records no wrappers, but its spaces often betray them."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Space

from evalkit._util.errors import Notice
from evalkit.checkpoints.formats.sb3.saved import SavedModel
from evalkit.checkpoints.formats.sb3.zoo import ATARI, FRAME_STACK, TIME_FEATURE
from evalkit.core.spaces import describe_space, leaves
from evalkit.envs.wrappers.frame_stack import is_image
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.command import assignment

Wrappers = list[dict[str, Any]]

_ATARI_ID = re.compile(r"ALE/.*|.*NoFrameskip-v\d")
_ATARI_SCREEN = (210, 160, 3)


def check_fit(saved: SavedModel, task: Task, any_bounds: bool) -> None:
    """Raise MisfitError, with the wrappers that would mend it if there are such.

    Args:
        any_bounds: Box actions may have other bounds than the model was trained with.
    """
    own, given = saved.observation_space, task.observation_space
    actions_fit = _same_kind(saved.action_space, task.action_space)
    if not (actions_fit and _reads(own, given)):
        misfit = MisfitError.between(task, describe_space(own), describe_space(saved.action_space))
        wrappers = _missing_wrappers(own, task) if actions_fit else []
        if wrappers:
            hint = "It looks trained behind these wrappers, which a zip does not record. They go after any of your own."
            raise MisfitError(misfit.message, hint, [assignment("env.wrappers", wrappers)])
        raise misfit
    for part, given_part in _pairs(own, given):
        if is_image(part) and given_part.dtype != np.uint8:
            raise MisfitError(
                f"  it reads images of bytes from 0 to 255, but the environment's are {given_part.dtype}",
                "Leave out the wrapper that scales them: the model does that itself.",
            )
    if isinstance(saved.action_space, spaces.Box) and not any_bounds:
        _check_bounds(saved.action_space, task.action_space)


def other_bounds(saved: SavedModel, task: Task, is_normalised: bool) -> list[Notice]:
    """A warning if the observations have other bounds than in training, for which SB3 itself would refuse the env.

    To have had no bounds is the sign of a normaliser, so it says nothing of a model that brings its own.
    """

    def in_words(box: spaces.Box) -> str:
        return f"Box({_few(box.low)}, {_few(box.high)})"

    def bounds(box: spaces.Box) -> np.ndarray:
        # Versions differ in how they write "unbounded", and stacks of frames in the order of their bounds.
        ends = np.sort(np.array([box.low.ravel(), box.high.ravel()], float))
        return np.where(np.abs(ends) > 1e30, np.copysign(np.inf, ends), ends)

    boxes = [
        pair for pair in _pairs(saved.observation_space, task.observation_space) if isinstance(pair[0], spaces.Box)
    ]
    return [
        Notice(
            "unseen_inputs",
            f"The policy was trained on observations with the bounds {in_words(own)}, and {task.env_id} has "
            f"{in_words(given)}. "
            "If it was trained behind a wrapper that rescales them, give that in policy.wrappers.",
        )
        for own, given in boxes
        if not np.allclose(bounds(own), bounds(given), rtol=1e-4)
        and not (is_normalised and np.isinf(bounds(own)).all())
    ][:1]


def _few(ends: np.ndarray) -> str:
    shown = [f"{end:.4g}" for end in ends.flat[:4]]
    return shown[0] if (ends == ends.flat[0]).all() else f"[{', '.join(shown + ['...'] * (ends.size > 4))}]"


def _same_kind(own: Space, given: Space) -> bool:
    if isinstance(own, spaces.Discrete | spaces.MultiDiscrete) or isinstance(
        given, spaces.Discrete | spaces.MultiDiscrete
    ):
        return describe_space(own) == describe_space(given)
    return isinstance(given, type(own)) and own.shape == given.shape


def _reads(own: Space, given: Space) -> bool:
    if isinstance(own, spaces.Dict):
        same_keys = isinstance(given, spaces.Dict) and set(own.spaces) == set(given.spaces)
        return same_keys and all(_reads(*pair) for pair in _pairs(own, given))
    shape = given.shape or ()
    # Training moves an image's channels to the front, and the model records the moved shape.
    moved = isinstance(own, spaces.Box) and is_image(own) | is_image(given) and own.shape == (*shape[2:], *shape[:2])
    return moved or _same_kind(own, given)


def _pairs(own: Space, given: Any) -> list[tuple[Any, Any]]:
    return [(part, given[key]) for key, part in own.items()] if isinstance(own, spaces.Dict) else [(own, given)]


def _check_bounds(own: spaces.Box, given: Any) -> None:
    if np.allclose(own.low, given.low) and np.allclose(own.high, given.high):
        return
    uniform = own.is_bounded() and given.is_bounded() and np.ptp(own.low) == np.ptp(own.high) == 0
    rescale = {"min_action": float(own.low.min()), "max_action": float(own.high.max())}
    raise MisfitError(
        f"  its actions range from {own.low} to {own.high}, and the environment's from {given.low} to {given.high}",
        "Add the wrapper that it was trained behind, or set policy.squash to use the environment's bounds.",
        [assignment("env.wrappers", [{"_target_": "gymnasium.wrappers.RescaleAction", **rescale}])] if uniform else [],
    )


def _missing_wrappers(own: Any, task: Task) -> Wrappers:
    given: Any = task.observation_space
    is_atari = _ATARI_ID.fullmatch(task.env_id) or given.shape == _ATARI_SCREEN
    if is_atari and is_image(own) and own.shape[1] == own.shape[2]:
        frames, size, _ = own.shape
        return [{"_target_": ATARI} | ({} if size == 84 else {"screen_size": size}), *_stack(frames)]
    both_boxes = all(isinstance(leaf, spaces.Box) and leaf.shape for leaf in (*leaves(own), *leaves(given)))
    keys = [set(space.spaces) if isinstance(space, spaces.Dict) else type(space) for space in (own, given)]
    if not both_boxes or keys[0] != keys[1]:
        return []
    guesses = [guess for pair in _pairs(own, given) if (guess := _widening(*pair))]
    return guesses[0] if guesses else []


def _widening(own: spaces.Box, given: spaces.Box) -> Wrappers:
    """The wrappers that turn one Box into the other."""
    frames, rest = divmod(own.low.size, max(1, given.low.size))
    gymnasium_stack = {"_target_": "gymnasium.wrappers.FrameStackObservation", "stack_size": frames}
    if own.shape == (frames, *given.shape):
        return [gymnasium_stack]
    if len(own.shape) == len(given.shape) == 1:
        timed_frames, timed_rest = divmod(own.shape[0], given.shape[0] + 1)
        if not timed_rest and (own.low[-1], own.high[-1]) == (0, 1) != (given.low[-1], given.high[-1]):
            return [{"_target_": TIME_FEATURE}, *_stack(timed_frames)]
        # VecFrameStack repeats each bound in place, though it joins whole frames; Gymnasium's bounds follow its frames.
        bounds = [np.array_equal(own.low, join(given.low, frames)) for join in (np.tile, np.repeat)]
        if frames > 1 and bounds == [True, False]:
            return [gymnasium_stack, {"_target_": "gymnasium.wrappers.FlattenObservation"}]
    return _stack(frames) if not rest and len(own.shape) == len(given.shape) else []


def _stack(frames: int) -> Wrappers:
    return [{"_target_": FRAME_STACK, "frames": frames}] if frames > 1 else []
