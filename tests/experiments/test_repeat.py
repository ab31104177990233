"""A repeat of a finished sweep goes by its ledger, and must end as one without it does."""

import os
from pathlib import Path

import pytest

from evalkit._util import files
from evalkit.jobs import workspace
from evalkit.jobs.ledger import LEDGER_FILE
from tests.experiments.tree import save

RUN = (
    "run",
    "policy=r/{run}/*.pt",
    "evaluator=curve",
    "metrics.cost=sum",
    "episodes=3",
    "workers=1",
    "out=o",
    "--json",
)


@pytest.fixture
def opened(cli, monkeypatch):
    """The checkpoints of the jobs whose folders were opened, after a first run."""
    monkeypatch.setattr(files, "_FINE_CLOCK_S", 0)
    for run, step in ((0, 1), (0, 2), (1, 1), (1, 2)):
        save(f"r/{run}/step_{step}.pt", run + step)
    assert cli(*RUN).code == 0
    paths, row_of = [], workspace.row_of
    monkeypatch.setattr(workspace, "row_of", lambda *given: paths.append(given[2].checkpoint) or row_of(*given))
    return paths


def test_a_finished_repeat_opens_no_job_and_says_the_same(cli, opened):
    quick = cli(*RUN).json
    assert opened == []
    Path("o", LEDGER_FILE).write_text(Path("o", LEDGER_FILE).read_text().replace("complete", "failed"))
    assert cli(*RUN).json | {"total_s": 0} == quick | {"total_s": 0}
    assert len(opened) == 6


def test_a_checkpoint_that_is_replaced_with_its_old_time_plays_again_and_only_that(cli, opened):
    before = Path("r/0/step_1.pt").stat()
    save("new.pt", 0.5)
    Path("r/0/step_1.pt").write_bytes(Path("new.pt").read_bytes())
    os.utime("r/0/step_1.pt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (cli(*RUN).json["rows"][0]["metrics"]["cost"]["mean"], opened) == (0.5, ["r/0/step_1.pt"])


def test_a_new_side_file_a_lost_result_and_other_settings_are_noticed(cli, opened):
    Path("r/0/step_1.pt.yaml").write_text("env: {kwargs: {scale: 2}}")
    lost = next(Path("o").glob("r_1_step_1*")) / "result.json"
    lost.unlink()
    cli(*RUN)
    assert {"r/0/step_1.pt", "r/1/step_1.pt"} <= set(opened) and lost.exists()
    assert {row["episodes"] for row in cli(*RUN, "episodes=4").json["rows"]} == {4}
    assert cli(*RUN, "metrics.cost=max").code == 2
