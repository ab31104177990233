"""Refusals that several readers share, some with a few lines of Python to play the file."""

from collections.abc import Mapping

from evalkit._util.errors import InputError
from evalkit.settings.policy import PolicySettings

OWN_CODE_HINT = (
    "Load it with its library in a policy=module:factory that returns a function from observation to action."
)
_MODULE = "my_policy"


def cannot_sample(source: object) -> InputError:
    """The refusal of ``deterministic=false`` where evalkit could only draw otherwise than training did."""
    problem = f"evalkit cannot draw actions from {source} as its training did"
    return InputError(problem, "Score its most likely actions:", ["deterministic=true"])


def code_hint(before: str, lines: list[str], after: str) -> str:
    """The code is not indented, so that it can be pasted as it is."""
    return "\n".join([before, "", *lines, "", after])


def policy_recipe(
    problem: str, when: str, lines: list[str], settings: PolicySettings, more: Mapping[str, str]
) -> InputError:
    """``lines`` define the factory ``make``, which needs ``more`` of the ``policy.*`` settings."""
    dropped = {name: "null" for name in ("activation", "key", "head") if getattr(settings, name)}
    retry = [f"policy={_MODULE}:make", *(f"policy.{name}={value}" for name, value in {**dropped, **more}.items())]
    return InputError(problem, code_hint(f"{when} save this as {_MODULE}.py:", lines, "Then:"), retry)
