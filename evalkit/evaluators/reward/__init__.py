"""``evaluator=reward``."""

from evalkit.evaluators.reward import run, view
from evalkit.jobs.evaluator import EvaluatorEntry
from evalkit.settings.evaluator import EvaluatorSettings

ENTRY = EvaluatorEntry(EvaluatorSettings, run.run, view.view)
