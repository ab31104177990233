"""What the dotted names in a state dict say about the tensors under them."""

import re
from collections.abc import Sequence
from typing import Literal

Role = Literal["target", "critic", "spread"]

# What DataParallel and torch.compile put in front of names.
_WRAPPERS = ("module", "_orig_mod")
_ACTOR = r"actors?|policy|pi|actions?|mu|means?|loc|logits?|adv|advantages?|online|local"
_ROLES: dict[Role, str] = {
    "target": r"target\w*|qtarget|targ|tgt|old",
    "critic": r"critics?\d*|q?values?\d*|val|vf\d*|v|qf\d+|q\d+|baseline",
    "spread": r"(log)?(stds?|stddev|sigma|var)",
}


def words(name: str) -> list[str]:
    """The lower-case words of a name: "actorNet.log_std" has actor, net, log and std."""
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def has_word(name: str, pattern: str) -> bool:
    """Whether one of the name's words matches the regular expression."""
    return any(re.fullmatch(pattern, word) for word in words(name))


def sounds_like_actor(name: str) -> bool:
    """Whether the name is of the kind that people give to the network that acts."""
    return has_word(name, _ACTOR)


def role_of(name: str) -> Role | None:
    """What the name says that this is, if it is something other than the network that chooses the action."""
    for role, pattern in _ROLES.items():
        for part in name.split("."):
            # "actor_critic" and "q_values" are no critics.
            if has_word(part, pattern) and not (role == "critic" and has_word(part, f"{_ACTOR}|q")):
                return role
    return None


def contains(name: str, key: str) -> bool:
    """Whether ``key`` is one or more whole, consecutive parts of ``name``."""
    return f".{key.strip('.')}." in f".{name}."


def unwrapped(name: str) -> str:
    """The name without the parts that wrappers add."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    """How many characters two names begin with in common, or how many items two lists do."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (own, other) in pairs if own != other), min(len(first), len(second)))


def parent_of(name: str) -> str:
    """All but the last part."""
    return name.rpartition(".")[0]


def last_part(name: str) -> str:
    """The last part."""
    return name.rpartition(".")[2]


def joined(*parts: object) -> str:
    """The dotted name made of these parts, empty ones left out."""
    return ".".join(filter(None, map(str, parts)))


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key that puts "fc2" before "fc10"."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)([0-9]{0,18})", name)]


def is_env_id(value: object) -> bool:
    """Whether a saved value has the form of a Gymnasium id."""
    return isinstance(value, str) and re.fullmatch(r"[\w:./-]+-v\d+", value) is not None
