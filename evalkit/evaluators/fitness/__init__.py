"""``evaluator=fitness``."""

from evalkit.evaluators.fitness import run, view
from evalkit.evaluators.population.settings import FitnessSettings
from evalkit.jobs.evaluator import EvaluatorEntry

ENTRY = EvaluatorEntry(FitnessSettings, run.run, view.view, repeatable=False)
