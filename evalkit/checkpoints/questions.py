"""Asks for the settings that a file leaves out. A value is suggested only where there is evidence for it."""

from collections.abc import Iterable, Mapping
from typing import get_args

from evalkit._util.errors import InputError, Notice, is_open, one_of
from evalkit._util.wording import listed
from evalkit.checkpoints.names import has_word
from evalkit.settings.policy import Activation, ReturnHead, Squash

# What stands for each setting in a suggested command when nothing tells its value.
OPEN = {
    "policy.activation": one_of([*get_args(Activation)[:3], "..."]),  # all of them would not fit a line
    "policy.squash": one_of(get_args(Squash)),
    "policy.head": one_of(get_args(ReturnHead)),
    "policy.normalizer": one_of(["FILE", "none"]),
}
_QUESTIONS = {
    "policy.key": "which layers act, in what order",
    "policy.activation": "the activation between its layers",
    "policy.squash": "how its output becomes an action",
    "policy.head": "what its several outputs for each action mean",
    "policy.normalizer": "how observations were normalised",
}
_MEANINGS = {
    "policy.activation": f"policy.activation: {', '.join(get_args(Activation))}.",
    "policy.squash": "policy.squash: tanh and clip_scale (to +-1) are then scaled to the bounds; tanh_unscaled and "
    "clip are only clipped to them; beta is the mean of a Beta distribution.",
    "policy.head": "policy.head: c51 reads logits over evenly spaced atoms, and quantiles takes their mean.",
}


def question(source: object, unknown: Mapping[str, str], details: str = "", notes: Iterable[str] = ()) -> InputError:
    """The refusal of a file for which ``unknown`` are needed, each with its evident value or else ``OPEN``'s.

    Args:
        details: Goes on from the message's first sentence.
        notes: Lines for the hint, such as where a value comes from.
    """
    hint = [*notes, *(_MEANINGS[name] for name, value in unknown.items() if name in _MEANINGS and is_open(value))]
    if any(map(is_open, unknown.values())):
        hint.append("Fill in each <...> from the training code. A wrong choice gives a wrong score, and no error.")
    asked = ", nor ".join(_QUESTIONS[name] for name in unknown)
    return InputError(f"{source} does not say {asked}{details}", "\n".join(hint), as_settings(unknown))


def unused_weights(names: list[str]) -> Notice:
    """The warning for tensors that would have been refused, had the user not said which network acts."""
    return Notice("unused_weights", f"Not used, since policy.key chose the network: {listed(names)}.")


def chosen_by_name(chosen: str, others: list[str]) -> list[Notice]:
    """The warning for a network that acts only since its name sounds more like an actor's than the ``others``."""
    text = f"{chosen} is played for its name alone, and not {listed(others)}. Say which one acts, with policy.key="
    return [Notice("unused_weights", f"{text}{one_of([chosen, *others][:10])}.")] if others else []


def as_settings(values: Mapping[str, str]) -> list[str]:
    """Settings as an error's ``retry_with`` has them."""
    return [f"{name}={value}" for name, value in values.items()]


def named_as_critic(name: str, is_discrete: bool) -> bool:
    """Whether a file or class of this name is a critic. A value for each discrete action is a policy."""
    critics = r"critic(s|net)?\d*|vf\d*" if is_discrete else r"(critics?|q?value|vf|qf|q)(net)?\d*|v(net)?"
    return has_word(name, critics) and not has_word(name, r"actor\w*|policy\d*|agent\d*")
