"""The contract of an evaluator."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalkit._util.files import plain
from evalkit.api import evaluate, sweep
from evalkit.core import plugins
from evalkit.core.registry import EVALUATORS
from evalkit.reports.output import write_report
from evalkit.testing.common import EPISODES, expect, must_run


def check_evaluator(name: str, policy: Any, env: Any = None, **settings: Any) -> None:
    """Check a registered evaluator on a policy and an environment, with these settings of ``evalkit.evaluate``.

    Its findings must be JSON data, be the same in a second run at another parallelism, and show in a report.
    """
    with must_run(f"finding the evaluator {name}"):
        run: Any = sweep if EVALUATORS[name].settings.is_study else evaluate
    settings = {"evaluator": name, "episodes": EPISODES} | settings
    found = []
    for way in ({"num_envs": 1}, {"num_envs": 4, "workers": 2}):
        with TemporaryDirectory() as out:
            with must_run(f"running with {way}"):
                outcome = run(policy, env, out=out, **settings | way)
            expect(outcome.status == "complete", f"with {way}, its run is {outcome.status}")
            with must_run("reporting on it"):
                plugins.failures()  # what came before is not this evaluator's
                write_report([out], None)
            expect(not (failed := [text for text in plugins.failures() if f"evaluator {name}" in text]), str(failed))
            stored = json.loads(Path(out, "summary.json" if run is sweep else "result.json").read_text())["details"]
        expect(stored == plain(outcome.details), "its details are not stored as they are")
        found.append({key: value for key, value in stored.items() if key != "log"})  # which holds times
    expect(found[0] == found[1], f"two runs of the same episodes found {found[0]} and {found[1]}")
