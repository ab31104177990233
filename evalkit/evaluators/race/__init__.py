"""``evaluator=race``."""

from evalkit.evaluators.race import run, view
from evalkit.evaluators.race.settings import RaceSettings
from evalkit.jobs.evaluator import EvaluatorEntry

ENTRY = EvaluatorEntry(RaceSettings, run.run, view.view)
