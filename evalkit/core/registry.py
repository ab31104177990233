"""Every backend, format and evaluator, by name. Plugins are imported only when a name is not one of evalkit's."""

from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

from evalkit._util.errors import InputError, did_you_mean
from evalkit.core import plugins


class Registry:
    """The things of one kind.

    Args:
        built_in: Each of evalkit's own, or its place in the package as ``module:attribute``, to import it on use.
        yielding: Those of its own names that a plugin may take.
    """

    def __init__(self, kind: str, built_in: Mapping[str, Any], yielding: Collection[str] = ()) -> None:
        self.kind = kind
        self.built_in = built_in
        self.reserved = built_in.keys() - yielding

    def require(self, name: str) -> None:
        if name not in self:
            names = [*self.built_in, *self.added()]
            hint = did_you_mean(name, names) or f"The {self.kind}s are: {', '.join(names)}."
            raise InputError(f"unknown {self.kind} {name!r}", hint)

    def __getitem__(self, name: str) -> Any:
        self.require(name)
        if added := self.addition(name):
            if added.rival:
                problem = f"{added.module} and {added.rival} both add the {self.kind} {name}"
                raise InputError(problem, "Uninstall one, or have it choose another name.", code="plugin")
            return added.value
        found = self.built_in[name]
        if not isinstance(found, str):
            return found
        module, _, attribute = found.partition(":")
        return getattr(import_module(f"evalkit.{module}"), attribute)

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or name in self.added()

    def added(self) -> dict[str, plugins.Addition]:
        """Those that are not evalkit's own."""
        return plugins.additions(self.kind)

    def addition(self, name: str) -> plugins.Addition | None:
        return None if name in self.reserved else self.added().get(name)


BACKENDS = Registry(
    "backend",
    {
        "auto": "envs.backends.auto:open_backend",
        "gymnasium": "envs.backends.gymnasium.backend:open_backend",
        "envpool": "envs.backends.batches.envpool:open_backend",
        "ale": "envs.backends.batches.ale:open_backend",
    },
    yielding={"envpool", "ale"},
)
EVALUATORS = Registry(
    "evaluator",
    {
        "reward": "evaluators.reward:ENTRY",
        "curve": "evaluators.curve:ENTRY",
        "threshold": "evaluators.threshold:ENTRY",
        "race": "evaluators.race:ENTRY",
        "robustness": "evaluators.robustness:ENTRY",
        "fitness": "evaluators.fitness:ENTRY",
        "critic": "evaluators.critic:ENTRY",
    },
    yielding={"race"},  # a plugin may have had the name first
)
