"""A library's config, in which nothing is imported or evaluated."""

import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import yaml

from evalkit._util.errors import InputError
from evalkit._util.yaml_files import read_yaml
from evalkit.checkpoints.formats.libraries.blueprint import OPEN_ACTIVATION
from evalkit.checkpoints.formats.recipes import OWN_CODE_HINT
from evalkit.checkpoints.names import is_env_id
from evalkit.checkpoints.safe_io.payloads import load_json

_HINT = "It tells how the checkpoint's network acts. Repair it, or move it away and give the policy.* settings."


class Config:
    """Nested options. One that is null, or that Isaac Lab wrote as ``{}`` for want of a value, counts as absent."""

    def __init__(self, data: Any = None, source: object = None, path: Path | None = None, prefix: str = "") -> None:
        self.data, self.source, self.path, self.prefix = data if isinstance(data, dict) else {}, source, path, prefix

    def __bool__(self) -> bool:
        return bool(self.data)

    def get(self, key: str, default: Any = None) -> Any:
        value: Any = self.data
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return default if value is None or (isinstance(value, dict) and not value) else value

    def section(self, key: str) -> "Config":
        return Config(self.get(key), self.source, self.path, f"{self.prefix}{key}.")

    def activation(self, key: str, default: str = OPEN_ACTIVATION) -> str:
        value = self.get(key, default)
        return str(getattr(value, "name", value)).rpartition(".")[2]  # it may be a class

    def flag(self, key: str, default: bool = False) -> bool:
        return self._checked(key, default, lambda value: bool(self.choice(key, (True, False), value)))

    def number(self, key: str, default: float) -> float:
        return self._checked(key, default, float)  # YAML 1.1 takes 1e3 for a word

    def limit(self, key: str) -> float:
        """A bound on a value's size; infinite if there is none."""
        if self.get(key) is True or not self.number(key, math.inf) > 0:
            raise self.refusal(key)
        return self.number(key, math.inf)

    def widths(self, key: str, *more: int) -> list[int] | None:
        return self._checked(key, None, lambda value: None if value is None else [*map(int, value), *more])

    def choice(self, key: str, known: Collection[Any], default: Any) -> Any:
        """The option, if evalkit implements that value of it. Of a class, only the name counts."""
        value = self.get(key, default)
        value = re.split(r"[.:]", value)[-1] if isinstance(value, str) else value
        if not any(value == each for each in known):
            raise self.refusal(key)
        return value

    def env(self, *keys: str) -> dict[str, Any]:
        """The ``env.*`` settings, if one of these options has the form of a Gymnasium id."""
        return next(({"id": value} for value in map(self.get, keys) if is_env_id(value)), {})

    def refusal(self, key: str) -> InputError:
        problem = f"{self.source} sets {self.prefix}{key} to {str(self.get(key))[:200]}, which evalkit cannot follow"
        return InputError(problem, OWN_CODE_HINT)

    def require_agreement(self, key: str, has_it: bool, what: str) -> None:
        """Refuse a config that is at odds with the checkpoint on whether there is such a thing."""
        told = self.get(key)
        if told is not None and bool(told) != has_it:
            problem = (
                f"{self.source} sets {self.prefix}{key} to {told}, but the checkpoint has {'' if has_it else 'no '}"
            )
            raise InputError(problem + what, "A config must be that of the checkpoint's own run.")

    def _checked(self, key: str, default: Any, convert: Callable[[Any], Any]) -> Any:
        try:
            return convert(self.get(key, default))
        except (TypeError, ValueError) as error:
            raise self.refusal(key) from error


class _Loader(yaml.SafeLoader):
    """Isaac Lab dumps Python objects. Tuples and mappings become plain data, and the rest only their names."""

    def construct_python(self, tag: str, node: Any) -> Any:
        if tag in ("tuple", "list"):
            return self.construct_sequence(node, deep=True)
        if "MISSING" in tag:
            return None
        if tag == "object/apply:collections.OrderedDict":
            return dict(*self.construct_sequence(node, deep=True))
        if tag.startswith("object:") or tag == "dict":
            return self.construct_mapping(node, deep=True)
        return tag.removeprefix("name:")


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.construct_python)


def read_config(places: list[Path]) -> Config:
    """The YAML or JSON at the last of these places; empty if there is no such file."""
    if not (path := places[-1]).is_file():
        return Config()
    data = load_json(path, _HINT) if path.suffix == ".json" else read_yaml(path, _HINT, _Loader)
    if not isinstance(data, dict):
        raise InputError(f"{path} does not hold a mapping of settings", _HINT)
    return Config(data, path, path)
