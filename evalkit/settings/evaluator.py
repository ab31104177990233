"""The ``evaluator.*`` settings, and the registry of evaluators."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

from evalkit.errors import InputError, did_you_mean

# Each evaluator's name and the class of its settings, in this package. The evaluator itself is the module of that
# name in evalkit.evaluators: its function ``run``, or for a study its function ``study``.
EVALUATORS = {
    "reward": "evaluator:EvaluatorSettings",
    "curve": "curve:CurveSettings",
    "threshold": "curve:ThresholdSettings",
    "robustness": "robustness:RobustnessSettings",
    "fitness": "fitness:FitnessSettings",
    "critic": "critic:CriticSettings",
}


@dataclass(frozen=True)
class EvaluatorSettings:
    """Which question to ask of the policy. An evaluator with settings of its own has a subclass."""

    name: str = "reward"
    # A study asks its question of many runs, and gives a Sweep and not a Result.
    is_study: ClassVar[bool] = False
    # Whether gates, a baseline and episodes=auto apply to its runs.
    takes_gates: ClassVar[bool] = True
    # Whether it samples actions whatever ``deterministic`` says.
    samples_actions: ClassVar[bool] = False

    @classmethod
    def variant(cls, data: Mapping[str, Any]) -> type:
        name = str(data.get("name", cls.name))
        if name not in EVALUATORS:
            choices = f"The evaluators are: {', '.join(EVALUATORS)}."
            raise InputError(f"unknown evaluator {name!r}", did_you_mean(name, EVALUATORS) or choices)
        module, _, attribute = EVALUATORS[name].partition(":")
        return getattr(import_module(f"evalkit.settings.{module}"), attribute)

    @classmethod
    def built_in(cls) -> list[type]:
        return [cls.variant({"name": name}) for name in EVALUATORS]
