"""``evaluator=critic``."""

from evalkit.evaluators.critic import run, view
from evalkit.evaluators.critic.settings import CriticSettings
from evalkit.jobs.evaluator import EvaluatorEntry

ENTRY = EvaluatorEntry(CriticSettings, run.run, view.view)
