"""Which names some code uses, and which of them it only ever writes, as it does a log or a count of its calls."""

import dis
from collections.abc import Iterable, Iterator
from functools import cache
from types import CodeType

_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"}
_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"}


def names_in(code: CodeType) -> set[str]:
    """Strings count too, since ``getattr`` and ``globals()`` take names so."""
    return {name for part in _with_inner(code) for name in (*part.co_names, *part.co_consts) if isinstance(name, str)}


def never_read(codes: Iterable[CodeType]) -> set[str]:
    """The names that all this code sets, appends to or counts up, and does nothing else with."""
    uses = [_uses(part) for code in codes for part in _with_inner(code)]
    return {name for written, _ in uses for name in written} - {name for _, read in uses for name in read}


@cache
def _uses(code: CodeType) -> tuple[set[str], set[str]]:
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    written = {step.argval for step in steps if step.opname in _STORES}
    read = {constant for constant in code.co_consts if isinstance(constant, str)}  # as getattr takes them
    for step, second, third in zip(steps, steps[1:], [*steps[2:], steps[-1]], strict=False):
        if step.opname in _LOADS:
            appends = second.opname in ("LOAD_METHOD", "LOAD_ATTR") and second.argval == "append"
            counts = second.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and third.argrepr == "+="
            (written if appends or counts else read).add(step.argval)
    return written, read


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
