"""The comparison with the baseline, and why ``episodes=auto`` stopped."""

from collections.abc import Iterator

from evalkit.core.blocks import Block, Finding, Heading, Only
from evalkit.results.numbers import Data
from evalkit.results.wording import percent
from evalkit.settings.metrics import subject_of
from evalkit.views import charts
from evalkit.views.result import comparison_findings, differences, regressions


def view(details: Data) -> Iterator[Block]:
    if baseline := details.get("baseline"):
        yield Only("report", [Heading("Against the baseline"), _difference(baseline)])
        yield from differences(baseline)
        yield from regressions(baseline)
        yield Only("terminal", [f"Assumed of the baseline: {text}" for text in baseline["policy"]["assumptions"]])
        if baseline["actions"]:
            yield baseline["actions"]["sentence"]
        yield from comparison_findings(baseline)
    if "auto" in details:
        yield Finding(details["auto"]["sentence"])


def _difference(baseline: Data) -> Block:
    caption = f"This policy less the baseline, with its {percent(baseline['confidence'])} interval."
    if baseline["paired"]:
        caption += " Episodes won: {wins:,}, lost: {losses:,}, tied: {ties:,}.".format_map(baseline)
    title = "Paired" if baseline["paired"] else "Unpaired"
    labels = f"Difference in {subject_of(baseline.get('metric', 'return'))}", "Baseline"
    estimates = [charts.estimate(baseline, "difference")]
    return charts.intervals(f"{title} difference", caption, labels, [baseline["baseline"]], estimates, zero=True)
