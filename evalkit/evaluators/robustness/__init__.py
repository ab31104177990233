"""``evaluator=robustness``."""

from evalkit.evaluators.robustness import run, view
from evalkit.evaluators.robustness.settings import RobustnessSettings
from evalkit.jobs.evaluator import EvaluatorEntry

ENTRY = EvaluatorEntry(RobustnessSettings, run.run, view.view)
