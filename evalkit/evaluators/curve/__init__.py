"""``evaluator=curve``."""

from evalkit.evaluators.curve import run, view
from evalkit.evaluators.curve.settings import CurveSettings
from evalkit.jobs.evaluator import EvaluatorEntry

ENTRY = EvaluatorEntry(CurveSettings, run.run, view.view)
