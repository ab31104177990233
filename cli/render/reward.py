"""What the reward evaluator adds to a result's table."""

from evalkit.results.result import Result
from evalkit_cli.render.compare import show_regressions
from evalkit_cli.render.console import say, show


def show_details(result: Result) -> None:
    """The comparison with the baseline, and why ``episodes=auto`` stopped."""
    if baseline := result.details.get("baseline"):
        show("")
        show_regressions(baseline)
        for assumption in baseline["policy"]["assumptions"]:
            say(f"Assumed of the baseline: {assumption}")
        if baseline["actions"]:
            say(baseline["actions"]["sentence"])
        say(baseline["sentence"])
    if auto := result.details.get("auto"):
        say(auto["sentence"])
