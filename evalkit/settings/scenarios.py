"""``scenarios``: named variants of the ``env.*`` settings."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import require_exists
from evalkit.settings.env import EnvSettings
from evalkit.settings.files import read_settings
from evalkit.settings.parsing import merge, nested, parse

_EXAMPLE = "Name each, with its env settings, like: winter: {options: {season: winter}, kwargs: {price: 2}}"


def read_scenarios(given: str | Mapping[str, Any], env: EnvSettings) -> dict[str, EnvSettings]:
    """The environment of each scenario in a file or a mapping. A scenario's settings go over ``env``."""
    source = given if isinstance(given, str) else "scenarios"
    data = read_settings(require_exists(given), _EXAMPLE) if isinstance(given, str) else given
    if isinstance(given, str) and "${" in repr(data):
        hint = "Write the values out, or put the scenarios under scenarios: in a file for --config."
        raise InputError(f"the ${{...}} in {source} cannot be resolved here", hint)
    if isinstance(data, Mapping) and list(data) == ["scenarios"]:  # as a config file has them
        data = data["scenarios"]
    if not isinstance(data, Mapping) or not data:
        raise InputError(f"{source} names no scenarios", _EXAMPLE)
    scenarios = {}
    for name, own in data.items():
        try:
            if not isinstance(own, Mapping | None):
                raise InputError(f"it is {own!r}, and not a mapping of env settings")
            settings = asdict(env)
            for key, value in (own or {}).items():
                settings = merge(settings, nested(str(key).removeprefix("env."), value))
            scenarios[str(name)] = parse(EnvSettings, settings, "env.")
        except InputError as error:
            raise InputError(
                f"{source}, scenario {name}: {error.message}", f"{error.hint} {_EXAMPLE}".strip()
            ) from error
    return scenarios
