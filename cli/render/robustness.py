"""What each perturbation costs each policy."""

from pathlib import Path

from rich.text import Text

from evalkit.report.findings import conditions, robustness_findings, robustness_table
from evalkit.results.files import load_result
from evalkit.results.sweep import Row, Sweep
from evalkit_cli.render.console import say, show, table, text


def show_study(sweep: Sweep, folder: Path) -> None:
    """For each policy, a row for each level, and the levels at which it first falls below the threshold."""
    for policy in sweep.details["policies"]:
        clean = load_result(folder / policy["unperturbed"]["folder"])
        heading = text(f"{policy['name']} on {policy['env_id']}", "bold")
        show(Text.assemble(heading, text(f", at each level {conditions(clean)}")), "")
        levels = robustness_table(policy)
        show(table(levels.headings, levels.rows), "")
        for assumption in clean.policy["assumptions"]:
            say(f"Assumed: {assumption}")
        for sentence in robustness_findings(policy):
            say(sentence)
        show("")
    if sweep.details["policies"]:
        say("Intervals cover episode luck and noise for this policy, not training runs.")


def row_to_replay(sweep: Sweep) -> Row:
    """The level with the lowest mean, which shows best how the policy fails."""
    return min((row for row in sweep.rows if row["status"] == "complete"), key=lambda row: row["mean"] or 0.0)
