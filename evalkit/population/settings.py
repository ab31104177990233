"""The settings of ``evaluator=fitness``."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar

from evalkit._util.errors import InputError
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.marks import Mark
from evalkit.settings.parsing import require

MAX_GENERATION = 10**9
MAX_TESTS = 10_000


@dataclass(frozen=True)
class FitnessSettings(EvaluatorSettings):
    """How to score a population for one generation, and what each agent takes on to the next."""

    name: str = "fitness"
    # Counted from 1. It seeds the environment, so all agents get the same start.
    generation: int = 1
    # The file that carries the agents' state from one call to the next. From generation 2 on, the switches need it.
    state: Annotated[str | None, Mark.PATH] = None
    # Selection, before scoring: each agent named on the left takes a copy of the state of the one on the right.
    parents: dict[str, str] = field(default_factory=dict)
    # The most steps that an agent takes in a generation. 0: until its episode ends.
    eval_num_steps: int = 0
    # Go on with the episode that the last generation left, and play the whole budget, which must be set.
    env_transfer: bool = False
    # Fitness is the reward of the whole lineage, and not of this generation alone.
    fit_transfer: bool = False
    # Never clear the network's memory. Otherwise that happens when an episode or the generation ends.
    mem_transfer: bool = False
    # Each agent standardises Box observations by the running statistics of its whole life. An observation first updates
    # each feature's mean and population deviation (Welford's method); a deviation of 0 divides by 1.
    standardize: bool = False
    # After scoring, the better half plays this many test episodes each.
    num_tests: int = 0

    is_study: ClassVar[bool] = True
    takes_gates: ClassVar[bool] = False

    @property
    def switches(self) -> dict[str, bool]:
        """The settings that make agents carry something."""
        return {name: getattr(self, name) for name in ("env_transfer", "fit_transfer", "mem_transfer", "standardize")}

    def __post_init__(self) -> None:
        require(
            1 <= self.generation <= MAX_GENERATION,
            "evaluator.generation",
            f"from 1 to {MAX_GENERATION:,}",
            self.generation,
        )
        require(self.eval_num_steps >= 0, "evaluator.eval_num_steps", "0 or more", self.eval_num_steps)
        require(0 <= self.num_tests <= MAX_TESTS, "evaluator.num_tests", f"from 0 to {MAX_TESTS:,}", self.num_tests)
        require(self.state != "", "evaluator.state", "a file's path", self.state)
        if self.env_transfer and not self.eval_num_steps:
            raise InputError(
                "env_transfer restarts every episode that ends, so with eval_num_steps=0 it would never stop",
                "Give it a budget of steps.",
                ["evaluator.eval_num_steps=500"],
            )
