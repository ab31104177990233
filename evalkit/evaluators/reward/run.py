"""How much return does the policy get, and is that enough?"""

from dataclasses import replace
from typing import Any

from evalkit._util.errors import Notice
from evalkit.evaluators.reward.baseline import open_baseline
from evalkit.execution.evaluation import Evaluation
from evalkit.results.compare.comparison import compare
from evalkit.results.compare.scores import Scores, code_behind
from evalkit.results.gates.checks import judge, require_judgeable, run_checks
from evalkit.results.gates.sequential import StoppingRule
from evalkit.results.result import Result


def run(evaluation: Evaluation) -> Result:
    """Play the planned episodes, in rounds under ``episodes=auto``, and judge them by the gate and the baseline."""
    settings, gate = evaluation.settings, evaluation.settings.gate
    baseline = open_baseline(evaluation)
    is_auto = settings.episodes == "auto"
    plan = evaluation.plan(gate.max_episodes if is_auto else None)
    plan, env = baseline.adjust(plan) if baseline else plan, evaluation.provenance["env"]
    require_judgeable(gate, env)
    rule = StoppingRule.sequential(gate, env, len(plan)) if is_auto else StoppingRule(gate, [len(plan)])
    if baseline:
        baseline.require_usable(plan.select(slice(rule.looks[0])))

    for count in rule.looks:
        so_far = plan.select(slice(count))
        episodes = evaluation.play(so_far)
        reference = baseline.scores(so_far) if baseline else None
        checks = run_checks(gate, episodes, env, reference, len(rule.looks) if is_auto else None)
        if reason := rule.reason_to_stop(episodes, checks):
            break

    details: dict[str, Any] = {}
    warnings = gate.warnings(is_auto)
    if baseline and reference:
        code = code_behind(evaluation.provenance["versions"], evaluation.provenance.get("sources", {}))
        own = replace(Scores.of_episodes("This policy", episodes, env), code=code)
        comparison = compare(reference, own, rule.confidence)
        details["baseline"] = comparison.as_dict() | baseline.details()
        texts = comparison.warnings + [f"Baseline: {warning}" for warning in reference.warnings]
        warnings += [Notice("baseline", text) for text in texts]
    if is_auto and reason:
        details["auto"] = rule.account(reason, len(episodes))
    return evaluation.result(episodes, details=details, gate=judge(gate, checks), warnings=warnings)
