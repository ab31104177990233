"""The one reader of YAML files that may come from anywhere."""

import math
from pathlib import Path
from typing import Any

import yaml

from evalkit._util.errors import InputError
from evalkit._util.files import read_text

MAX_YAML_BYTES = 2**18
MAX_YAML_NESTING = 100


def read_yaml(path: Path, hint: str = "", loader: Any = yaml.SafeLoader, part: str | None = None) -> Any:
    """The file's contents, or a ``part`` of its text. ``hint`` says how to mend it, ``loader`` what values become."""
    too_large = InputError(f"{path} is past the limit of {MAX_YAML_BYTES:,} bytes, its aliases written out", hint)
    text = read_text(path, MAX_YAML_BYTES, too_large) if part is None else part
    # Aliases of aliases multiply, so a short file could stand for a huge value, or for one that holds itself.
    size, sizes, opened = 0.0, dict[str, float](), list[tuple[str, float]]()
    try:
        for event in yaml.parse(text):
            if isinstance(event, yaml.DocumentStartEvent) and size:
                raise InputError(f"{path} holds several YAML documents", "Split it at each ---, and give one part.")
            if isinstance(event, yaml.AliasEvent):
                size += sizes.get(str(event.anchor), 0)
            elif isinstance(event, yaml.NodeEvent):
                opened.append((str(event.anchor), size))
                size, sizes[str(event.anchor)] = size + max(1, len(getattr(event, "value", ""))), math.inf
            if isinstance(event, yaml.ScalarEvent | yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = size - before
            if size > MAX_YAML_BYTES:
                raise too_large
            if len(opened) > MAX_YAML_NESTING:
                raise InputError(f"{path} is nested past the limit of {MAX_YAML_NESTING} levels", hint)
        try:
            return yaml.load(text, loader)
        except InputError as error:
            raise InputError(f"{path}: {error.message}", error.hint) from error
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}", hint) from error
