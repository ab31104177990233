"""The failures that evalkit expects. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any


class EvalkitError(Exception):
    """A failure with a known cause.

    Attributes:
        message: What failed, what was expected and what was found.
        hint: What to try.
        code: Which kind of failure it is, for programs. docs/python.md lists the codes.
        retry_with: Settings (``"policy.activation=relu"``) that would fix it. The command line adds them to the
            user's own command and prints that. A value for which there is no evidence is left open with ``one_of``.
    """

    code = "failed"

    def __init__(self, message: str, hint: str = "", retry_with: Sequence[str] = (), *, code: str = "") -> None:
        super().__init__(message, hint, tuple(retry_with))
        self.code = code or self.code
        self.message = message
        self.hint = hint
        self.retry_with = tuple(retry_with)

    def __str__(self) -> str:
        retry = f"Try: {' '.join(self.retry_with)}" if self.retry_with else ""
        return "\n".join(part for part in (self.message, self.hint, retry) if part)


class InputError(EvalkitError):
    """A setting or file is wrong, and no episode was played."""

    code = "bad_input"


class RunError(EvalkitError):
    """Something failed while running. ``result`` holds the episodes that had finished, if the run had begun."""

    result: Any = None


class Notice(str):
    """A warning's text, with a ``code`` that says which kind it is."""

    code: str

    def __new__(cls, code: str, text: str) -> "Notice":
        notice = super().__new__(cls, text)
        notice.code = code
        return notice

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return Notice, (self.code, str(self))


def code_of(warning: str) -> str:
    return getattr(warning, "code", "other")


def with_codes(data: Any) -> Any:
    """Plain data that has "warnings", with their "warning_codes" beside them."""
    return {**data, "warning_codes": list(map(code_of, data["warnings"]))}


def warnings_in(data: Any) -> list[str]:
    """The inverse of ``with_codes``."""
    codes = data.get("warning_codes") or ["other"] * len(data["warnings"])
    return [Notice(code, text) for code, text in zip(codes, data["warnings"], strict=False)]


def other_run(message: str) -> InputError:
    """The refusal of an output folder that holds something else."""
    return InputError(message, "Choose another out, or replace what is there:", ["overwrite=true"], code="other_run")


def one_of(choices: Iterable[object]) -> str:
    """Stands in a suggested setting for a value that only the user knows. No run accepts it."""
    return f"<{'|'.join(map(str, choices))}>"


def is_open(value: object) -> bool:
    """Whether ``one_of`` wrote this value."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names closest to ``typed``, or "" when none is close."""
    by_lowercase = {name.lower(): name for name in known}
    close = difflib.get_close_matches(typed.lower(), by_lowercase, n=3, cutoff=0.7)
    return f"Did you mean {' or '.join(by_lowercase[name] for name in close)}?" if close else ""


def describe_exception(error: BaseException) -> str:
    """Somebody else's exception as a short phrase for one of our messages."""
    text = str(error).strip()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
