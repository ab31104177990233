"""The one reader of settings in YAML: config files, presets, suites, and the file beside a checkpoint."""

import re
import textwrap
from pathlib import Path
from typing import Any, ClassVar

import yaml

from evalkit._util.errors import InputError
from evalkit._util.yaml_files import read_yaml

UNREADABLE = "${unreadable}"  # whatever refers to it fails to resolve

_TAG = "tag:yaml.org,2002:"
_WORDS_FOR_VALUES = {"yes": "true", "on": "true", "no": "false", "off": "false", "none": "null"}
# What is beneath these goes to the user's code as it is, with no type to say what was meant.
_UNTYPED = {"kwargs", "wrappers", "options"}
_TAKE_THE_WORD_NONE = {"activation", "squash", "normalizer"}
# Numbers as the command line reads them. YAML 1.1 takes 5e-1 for a word, 010 for eight and 1:30 for ninety.
_NUMBERS = {
    "int": r"[-+]?(\d[\d_]*|0x[\da-fA-F_]+|0b[01_]+)$",
    "float": r"([-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$",
}


def value_meant(key: str, word: str) -> str | None:
    """The true, false or null that an unquoted ``word`` looks like, if this setting would take it for text."""
    *groups, name = key.split(".")
    as_text = not _UNTYPED.isdisjoint(groups) or (word == "None" and name not in _TAKE_THE_WORD_NONE)
    return _WORDS_FOR_VALUES.get(word.lower()) if as_text else None


def require_unambiguous(key: str, word: str, can_retry: bool = False) -> None:
    """``can_retry``: the word is a whole argument, so the command can be printed with it mended."""
    if meant := value_meant(key, word):
        hint = f"It would be passed on as text, which counts as true. For the text, put it in quotes: '{word}'. Or"
        if can_retry:
            raise InputError(f"{key}={word} is ambiguous", f"{hint}:", [f"{key}={meant}"])
        raise InputError(f"{key}={word} is ambiguous", f"{hint} write {meant}.")


def given_twice(key: str) -> InputError:
    return InputError(f"{key} is given twice", "One would replace the other unseen. Keep the one that is meant.")


def replaced_sweep(swept: str, by: str) -> InputError:
    other = "is then given again" if by == swept else f"{by} replaces it"
    return InputError(f"{swept} is swept, but {other}, so the jobs would not play its values", "Leave one of them out.")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_int(self, node: Any) -> int:
        digits = node.value.replace("_", "")
        return int(digits, 0 if re.search("[xb]", digits) else 10)


for _kind, _pattern in _NUMBERS.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(_pattern, re.ASCII), list("-+.0123456789"))
_Loader.add_constructor(_TAG + "int", _Loader.construct_int)


class _CheckingLoader(_Loader):
    def construct_document(self, node: yaml.Node) -> Any:
        _check(node, "", set())
        return super().construct_document(node)


def _check(node: yaml.Node, key: str, seen: set[str]) -> None:
    """``seen`` has the dotted name of each value so far, however it was nested."""
    if isinstance(node, yaml.MappingNode):
        names = set()
        for name, value in node.value:
            name.tag = _TAG + "str" if name.tag == _TAG + "bool" else name.tag  # such as "on"
            inner = f"{key}.{name.value}".lstrip(".")
            if name.tag == _TAG + "merge":
                _check(value, key, set())
                continue
            if node.tag == _TAG + "map":
                _require_colon(key, name, value)
            if inner in names or inner in seen:
                raise given_twice(f"{inner} (line {name.start_mark.line + 1})")
            names.add(inner)
            _check(value, inner, seen)
    elif isinstance(node, yaml.SequenceNode):
        for position, item in enumerate(node.value):
            _check(item, f"{key}.{position}", seen)
    else:
        seen.add(key)
        if node.tag == _TAG + "str" and not getattr(node, "style", None):
            require_unambiguous(key, node.value)


def _require_colon(key: str, name: Any, value: Any) -> None:
    """To YAML, {a:4}, {a=4} and the 5 of {a: 1,5} are each a key whose value is null."""
    start, end = name.end_mark.pointer, value.end_mark.pointer  # an alias has its anchor's place
    if value.value == "" and start <= end and ":" not in name.end_mark.buffer[start:end]:
        pair = re.fullmatch(r"(.+?) *[:= ] *(.+)", str(name.value))
        hint = "A comma ends a value: write 1.5 for a number, [a, b] for a list, or put the text in quotes."
        raise InputError(
            f"{name.value} (line {name.start_mark.line + 1}) is a key without a value{key and f' in {key}'}",
            f"Write {pair[1]}: {pair[2]}, with a colon and a space." if pair else f"Write key: value. {hint}",
        )


def read_settings(path: Path, hint: str = "") -> Any:
    """The file's plain data. ``hint`` says what it should look like."""
    return read_yaml(path, hint, _CheckingLoader)


def salvaged(path: Path, text: str) -> dict[Any, Any]:
    """What the text of a refused file still says, each key read by itself. Of two alike, the first stands."""
    data: dict[Any, Any] = {}
    for block in re.split(r"(?m)^(?=[^\s\]}-])", textwrap.dedent(re.sub(r"(?m)^(\s*#|---).*", "", text))):
        try:
            own = read_yaml(path, "", _Loader, block) or {}
        except InputError:
            own = None
        if not isinstance(own, dict):
            head, _, rest = block.partition("\n")
            is_section = re.fullmatch(r"[\w.]+:\s*(#.*)?", head) and not rest.lstrip().startswith(("-", "[", "{"))
            own = {re.split(r"[^\w.]", head)[0]: salvaged(path, rest) if is_section else UNREADABLE}
            first = salvaged(path, head) if rest.strip() else {}
            if any(value not in (None, UNREADABLE) for value in first.values()):
                own = salvaged(path, rest) | first  # the lines after it are only indented by mistake
        data |= {key: value for key, value in own.items() if key and key not in data}
    return data


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        needs_quotes = data.lower() in _WORDS_FOR_VALUES or re.match(_NUMBERS["float"], data)
        return self.represent_scalar(_TAG + "str", data, "'" if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def settings_yaml(data: Any) -> str:
    """Text that ``read_settings`` reads back as ``data``."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
