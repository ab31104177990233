"""How much return does the policy get, and is that enough?"""

from typing import Any

from evalkit._util.errors import Notice
from evalkit.evaluators.reward.baseline import Baseline, open_baseline
from evalkit.execution.evaluation import Evaluation
from evalkit.results.compare.comparison import compare
from evalkit.results.compare.scores import Scores
from evalkit.results.gates.checks import judge, require_judgeable, run_checks
from evalkit.results.gates.sequential import StoppingRule
from evalkit.results.result import Result
from evalkit.rollout.plan import Plan
from evalkit.stats.planning import looks


def run(evaluation: Evaluation) -> Result:
    """Play the planned episodes, in rounds under ``episodes=auto``, and judge them by the gate and the baseline."""
    settings, gate = evaluation.settings, evaluation.settings.gate
    baseline = open_baseline(evaluation)
    plan, rule = _plan_and_rule(evaluation, baseline)
    env = evaluation.provenance["env"]
    require_judgeable(gate, env)
    if baseline:
        baseline.require_usable(plan.select(slice(rule.looks[0])))

    for count in rule.looks:
        so_far = plan.select(slice(count))
        episodes = evaluation.play(so_far)
        reference = baseline.scores(so_far) if baseline else None
        checks = run_checks(gate, episodes, env, reference, rule.confidence)
        if reason := rule.reason_to_stop(episodes, checks):
            break

    details: dict[str, Any] = {}
    warnings: list[str] = []
    if baseline and reference:
        comparison = compare(reference, Scores.of_episodes("This policy", episodes, env), rule.confidence)
        details["baseline"] = comparison.as_dict() | baseline.details()
        texts = comparison.warnings + [f"Baseline: {warning}" for warning in reference.warnings]
        warnings += [Notice("baseline", text) for text in texts]
    if settings.episodes == "auto" and reason:
        details["auto"] = rule.account(reason, len(episodes))
    return evaluation.result(episodes, details=details, gate=judge(gate, checks), warnings=warnings)


def _plan_and_rule(evaluation: Evaluation, baseline: Baseline | None) -> tuple[Plan, StoppingRule]:
    """Every episode that may be played, and the counts at which to look at them."""
    gate, auto = evaluation.settings.gate, evaluation.settings.episodes == "auto"
    plan = evaluation.plan(gate.max_episodes if auto else None)
    if baseline:
        plan = baseline.adjust(plan)
    return plan, StoppingRule(gate, looks(gate.min_episodes, len(plan)) if auto else [len(plan)])
