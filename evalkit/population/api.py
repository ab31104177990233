"""Populations from Python."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Self

import numpy as np

from evalkit._util.files import expanded
from evalkit.population.scorer import Generation, Scorer
from evalkit.population.settings import FitnessSettings
from evalkit.population.state import read_state, write_state
from evalkit.settings.parsing import parse, require
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings


class Population:
    """Scores agents one generation at a time, and holds what they carry from one to the next, but not their weights.

    Args:
        env: As for ``evaluate``, but not one live environment. None: the one that the first agent's file records.
        policy: The ``policy.*`` settings of every agent, such as ``{"squash": "tanh"}``.

    The other arguments are the settings of those names, which docs/populations.md describes.

    Raises:
        InputError: A setting is bad.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        eval_num_steps: int = 0,
        env_transfer: bool = False,
        fit_transfer: bool = False,
        mem_transfer: bool = False,
        standardize: bool = False,
        seed: int = 0,
        deterministic: bool = True,
        device: str = "cpu",
        policy: Mapping[str, Any] | None = None,
    ) -> None:
        source = None if isinstance(env, str | Mapping) else env
        keywords = {
            "env": env if source is None else None,
            "evaluator": {
                "name": "fitness",
                "eval_num_steps": eval_num_steps,
                "env_transfer": env_transfer,
                "fit_transfer": fit_transfer,
                "mem_transfer": mem_transfer,
                "standardize": standardize,
            },
            "seed": seed,
            "deterministic": deterministic,
            "device": device,
            "policy": policy,
        }
        self._scorer = Scorer(from_keywords(RunSettings, keywords), source)

    @property
    def generation(self) -> int:
        """The latest generation that was scored; 0 before the first."""
        return self._scorer.state.generation

    def evaluate(self, agents: Any, generation: int, *, weights: Any = None, parents: Any = None) -> Generation:
        """Score the next generation, or the latest one again from where it began. The agents are left as they are.

        Args:
            agents: Checkpoints' paths or live policies: a dict by name, or a list, whose names are "0", "1" and so on.
            weights: An [agents, parameters] array. ``agents`` is then one ``nn.Module``, and each row its parameters.
            parents: Selection: whose carried state each agent takes a copy of. A list with a name for each agent, or
                a dict for those that don't keep their own.

        Raises:
            InputError: Bad input.
            RunError: An agent or its environment failed. After either, the carried state is as it was.
        """
        return self._scorer.evaluate(agents, _checked(generation=generation).generation, weights, parents)[0]

    def test(self, agents: Any, num_tests: int = 2, *, weights: Any = None) -> np.ndarray:
        """The [agents, num_tests] returns of whole episodes, on seeds far from any generation's. Changes nothing.

        Each episode starts from a copy of the agent as the latest generation left it, its statistics frozen.
        """
        require(num_tests, "num_tests", "at least 1", num_tests)
        return self._scorer.test(agents, _checked(num_tests=num_tests).num_tests, weights)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the carried state, as the file that ``evaluator.state`` names."""
        write_state(self._scorer.state, expanded(path))

    def load(self, path: str | PathLike[str]) -> None:
        """Go on from a saved state. Raises InputError if the file is missing, foreign, damaged or too new."""
        self._scorer.state = read_state(expanded(path))

    def close(self) -> None:
        """Close the environments. The carried state stays."""
        self._scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked(**settings: Any) -> FitnessSettings:
    return parse(FitnessSettings, settings)
