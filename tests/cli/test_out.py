"""What stands in ``out`` is about the last command that named it, and other people's files there stay."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import evalkit
from evalkit.results.gates.verdicts import verdicts_markdown
from evalkit_cli.ci import STEP_SUMMARY_BYTES
from tests.jobs.trouble import ENV, SERIAL, exit_code, forked

GATED = ("run", ENV, "policy=random", "episodes=12", "gate.min_return=1", *SERIAL)
PASSING = {"run": GATED, "sweep": (*GATED, "-m", "seed=0,1"), "compare": ("compare", "a", "a", "gate.max_drop=1")}


def says_passed(cli):
    files = [path for path in Path("o").rglob("*") if path.suffix in (".json", ".xml", ".csv")]
    texts = [*(path.read_text() for path in files), cli("report", "o", "out=-").out]
    return any(re.search(r'Passed|[Gg]ate passed|"pass"|,pass,', text) for text in texts)


@pytest.mark.parametrize("kind", PASSING)
@pytest.mark.parametrize(
    "mistake",
    [
        (*GATED, "episods=3", "out=o"),
        (*GATED, "--jsno", "out=o"),
        ("rnu", *GATED[1:], "out=o"),
        (*GATED, "policy=none/*.pt", "out=o"),
        (*GATED, "deterministic=false", "out=o"),
        (*GATED, "--config", "twice.yaml"),
        ("compare", "o", "missing", "gate.max_drop=1", "out=o"),
    ],
)
def test_no_pass_outlives_a_refused_command(cli, kind, mistake):
    cli(*GATED, "out=a")
    Path("twice.yaml").write_text("out: o\nseed: 1\nseed: 2\n")
    assert cli(*PASSING[kind], "out=o").code == 0 and says_passed(cli)
    if (kind, mistake[-2]) == ("compare", "deterministic=false"):
        mistake = (*mistake, "env.max_steps=0")
    assert cli(*mistake).code == 2
    assert not says_passed(cli)
    assert ElementTree.parse("o/junit.xml").find(".//error") is not None
    Path("played").unlink()
    assert cli(*PASSING[kind], "out=o").code == 0 and says_passed(cli)
    assert not Path("played").exists()


@pytest.mark.parametrize("kind", ["run", "sweep"])
def test_no_pass_outlives_a_killed_command(cli, kind):
    cli(*PASSING[kind], "episodes=5", "out=o")
    Path("trouble").write_text("SIGKILL")
    assert exit_code(forked(lambda: cli(*PASSING[kind], "out=o").code)) == -9
    assert not says_passed(cli)


def test_the_passes_of_a_killed_sweep_are_found_by_the_next_command(cli):
    Path("trouble").write_text("SIGKILL")
    assert exit_code(forked(lambda: cli(*GATED, "-m", "seed=1,0", "out=o").code)) == -9
    assert says_passed(cli)
    assert cli(*GATED, "episods=3", "out=o").code == 2
    assert not says_passed(cli)


@pytest.mark.parametrize("naming", [("--out", "o"), ("--out=o",), ("--config", "bad.yaml")])
def test_an_out_that_is_named_in_a_wrong_way_is_withdrawn_and_so_is_its_report(cli, naming):
    cli(*GATED, "out=o")
    cli("report", "o", "out=o/report.md")
    Path("o/notes.md").write_text("Gate passed")
    Path("bad.yaml").write_text("out: 'o' # nightly\nepisodes: [3\n")
    assert cli(*GATED, *naming).code == 2
    assert not says_passed(cli) and "passed" not in Path("o/report.md").read_text().lower()
    assert Path("o/notes.md").read_text() == "Gate passed"
    assert cli("report", "o", "out=o/report.md").code == 0


def test_a_withdrawn_result_keeps_its_episodes_and_says_why_it_has_no_verdict(cli):
    cli(*GATED, "out=o")
    before = evalkit.load_result("o")
    with pytest.raises(evalkit.InputError):
        evalkit.evaluate("random", "cartpole", out="o", episods=3)
    after = evalkit.load_result("o")
    assert (after.gate, after.episodes, after.warnings[-1].code) == (None, before.episodes, "withdrawn")
    assert not says_passed(cli)


@pytest.mark.parametrize("arguments", [(*GATED, "--cfg", "out=o"), ("run", "--help", "out=o"), (*GATED, "out=.")])
def test_a_command_that_only_prints_or_names_another_folder_withdraws_nothing(cli, arguments):
    cli(*GATED, "out=o")
    assert cli(*arguments).code == 0 and says_passed(cli)


@pytest.mark.parametrize("kind", PASSING)
@pytest.mark.parametrize("gated", [True, False])
@pytest.mark.parametrize(
    "name", ["junit.xml", "result.json", "episodes.csv", "summary.json", "summary.csv", "comparison.json", "steps.csv"]
)
def test_somebody_elses_file_is_never_touched(cli, kind, gated, name):
    cli(*GATED, "out=a")
    Path("o").mkdir()
    Path("o", name).write_text("mine")
    words = [word for word in PASSING[kind] if gated or not word.startswith("gate.")]
    ran = cli(*words, "out=o", *["overwrite=true"] * (kind != "compare"))
    written = {"run": "result.json episodes.csv", "sweep": "summary.json summary.csv", "compare": "comparison.json"}
    is_in_the_way = name in written[kind].split() or (gated and name == "junit.xml")
    assert (ran.code, "evalkit did not write it" in ran.err) == ((2, True) if is_in_the_way else (0, False))
    assert Path("o", name).read_text() == "mine"


def test_an_out_under_no_users_home_is_refused_before_the_episodes(cli):
    ran = cli(*GATED, "out=~results")
    assert (ran.code, "~/results" in ran.err, Path("played").exists()) == (2, True, False)


def test_a_long_step_summary_keeps_the_failures_and_counts_the_rest():
    gates = [{"verdict": "fail" if n == 9999 else "pass", "sentence": "é" * 100} for n in range(10_000)]
    text = verdicts_markdown([(f"job {n}", gate, None) for n, gate in enumerate(gates)], 50_000)
    assert len(text.encode()) <= 50_000
    assert "job 9999" in text and f"| {10_000 - text.count('| job '):,} more |" in text


def test_the_step_summary_stays_within_githubs_limit_whatever_it_already_holds(cli, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    Path("step.md").write_text("x" * (STEP_SUMMARY_BYTES - 1000))
    assert cli(*GATED, "-m", "seed=range(0,12)").code == 0
    assert STEP_SUMMARY_BYTES - 1000 < Path("step.md").stat().st_size <= STEP_SUMMARY_BYTES
