"""Tells whether two results name one environment, however each spelled it."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from evalkit._util.imports import TARGET


def is_same_env(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """For two ``EnvInfo``. Registered ids that share a class, as Atari's games do, are different environments."""
    ids = str(ours["id"]), str(theirs["id"])
    if _spelling(ids[0]) == _spelling(ids[1]):
        return True
    return not all(map(_is_registered, ids)) and ours.get("entry_point", 0) == theirs.get("entry_point", 1)


def in_one_spelling(value: Any) -> Any:
    """Settings with each ``_target_`` written in one way."""
    if isinstance(value, Mapping):
        return {key: _spelling(str(item)) if key == TARGET else in_one_spelling(item) for key, item in value.items()}
    return list(map(in_one_spelling, value)) if isinstance(value, list) else value


def _spelling(name: str) -> str:
    module, _, own = name.rpartition(":")
    if not module or _is_registered(own):
        return own
    return f"{posixpath.normpath(module).removesuffix('.py').replace('/', '.')}.{own}"


def _is_registered(name: str) -> bool:
    return re.search(r"-v\d+$", name) is not None
