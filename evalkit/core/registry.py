"""Every backend, format and evaluator, by name. Each is imported only when it is asked for."""

from importlib import import_module
from typing import Any

from evalkit.errors import InputError, did_you_mean


class Registry:
    """The things of one kind.

    Args:
        built_in: Where each of evalkit's own is, as ``module:attribute`` within the package.
    """

    def __init__(self, kind: str, built_in: dict[str, str]) -> None:
        self.kind = kind
        self.built_in = built_in

    def __getitem__(self, name: str) -> Any:
        if name not in self.built_in:
            choices = f"The {self.kind}s are: {', '.join(self.built_in)}."
            raise InputError(f"unknown {self.kind} {name!r}", did_you_mean(name, self.built_in) or choices)
        module, _, attribute = self.built_in[name].partition(":")
        return getattr(import_module(f"evalkit.{module}"), attribute)


BACKENDS = Registry(
    "backend",
    {
        "auto": "envs.backends.auto:open_backend",
        "gymnasium": "envs.backends.gymnasium.backend:open_backend",
    },
)
