"""How well does the policy do, and is that enough?"""

from typing import Any

from evalkit._util.errors import Notice
from evalkit.evaluators.reward.baseline import open_baseline, scores_of
from evalkit.execution.evaluation import Evaluation
from evalkit.results.compare.comparison import compare_all
from evalkit.results.gates.checks import guaranteed_bars, judge, run_checks
from evalkit.results.gates.sequential import StoppingRule
from evalkit.results.result import Result


def run(evaluation: Evaluation) -> Result:
    """Play the planned episodes, in rounds under ``episodes=auto``, and judge them by the gate and the baseline."""
    settings, gate = evaluation.settings, evaluation.settings.gate
    baseline, is_auto = open_baseline(evaluation), settings.episodes == "auto"
    plan, env = baseline.adjust(evaluation.plan()) if baseline else evaluation.plan(), evaluation.provenance["env"]
    is_guaranteed = guaranteed_bars(gate, evaluation.config, env, is_auto) > 0
    starts = env["starts"]["rows"] if "starts" in env else 1
    rule = (
        StoppingRule.sequential(gate, len(plan), is_guaranteed, starts) if is_auto else StoppingRule(gate, [len(plan)])
    )
    if baseline:
        baseline.require_usable(plan.select(slice(rule.looks[0])))

    for count in rule.looks:
        so_far = plan.select(slice(count))
        episodes = evaluation.play(so_far)
        own, reference = scores_of(evaluation, "this run", episodes), baseline.scores(so_far) if baseline else None
        checks = run_checks(gate, own, reference, looks=len(rule.looks) if is_auto else None)
        values = own.by(settings.ranking.metric).values
        if reason := "same" if own.lacks_variety else rule.reason_to_stop(values, checks):
            break

    details: dict[str, Any] = {}
    warnings = gate.warnings(is_auto)
    if baseline and reference:
        own = scores_of(evaluation, "This policy", episodes)
        comparison, doubts = compare_all(reference, own, rule.confidence, settings.ranking)
        details["baseline"] = comparison | baseline.details()
        texts = doubts + [f"Baseline: {warning}" for warning in reference.warnings]
        warnings += [Notice("baseline", text) for text in texts]
    if is_auto and reason:
        details["auto"] = rule.account(reason, len(episodes))
    return evaluation.result(episodes, details=details, gate=judge(gate, checks), warnings=warnings)
