"""``evaluator=fitness``."""

from evalkit.evaluators.fitness import run, view
from evalkit.jobs.evaluator import EvaluatorEntry
from evalkit.population.settings import FitnessSettings

ENTRY = EvaluatorEntry(FitnessSettings, run.run, view.view, repeatable=False)
