"""Refusals that come with a few lines of Python to play the file."""

from collections.abc import Mapping

from evalkit._util.errors import InputError
from evalkit.settings.policy import PolicySettings

_MODULE = "my_policy"


def code_hint(before: str, lines: list[str], after: str) -> str:
    """The code is not indented, so that it can be pasted as it is."""
    return "\n".join([before, "", *lines, "", after])


def policy_recipe(
    problem: str, when: str, lines: list[str], settings: PolicySettings, more: Mapping[str, str]
) -> InputError:
    """``lines`` define the factory ``make``, which needs ``more`` of the ``policy.*`` settings."""
    dropped = {name: "null" for name in ("activation", "key", "head") if getattr(settings, name)}
    retry = [f"policy={_MODULE}:make", *(f"policy.{name}={value}" for name, value in {**dropped, **more}.items())]
    return InputError(problem, code_hint(f"{when}, save this as {_MODULE}.py:", lines, "Then:"), retry)
