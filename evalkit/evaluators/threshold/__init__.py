"""``evaluator=threshold``."""

from evalkit.evaluators.threshold import run, view
from evalkit.evaluators.threshold.settings import ThresholdSettings
from evalkit.jobs.evaluator import EvaluatorEntry

ENTRY = EvaluatorEntry(ThresholdSettings, run.run, view.view)
