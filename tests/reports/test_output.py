import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import matplotlib
import pytest
from PIL import Image

from tests.reports.saved import SAMPLE, edit, result_with, save, save_sweep

pytestmark = pytest.mark.slow


@pytest.fixture
def run(cli):
    return save("run", result_with([1, 2, 4]))


def test_a_report_is_the_same_each_time_and_replaces_the_last(cli, run):
    assert cli("report", run).out == "Saved report.html\n"
    first = Path("report.html").read_bytes()
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        assert cli("report", run, run / "result.json").code == 0
        assert matplotlib.rcParams["font.size"] == 30
    assert Path("report.html").read_bytes() == first


def test_a_failed_gate_is_reported_and_is_no_failure_of_the_command(cli, played):
    ran = cli("report", played / "gated", "out=-")
    assert ran.code == 0 and "**Gate failed**" in ran.out.split("###")[0]
    assert not any(Path().iterdir())


def test_figures_are_exported_in_both_formats_and_linked_from_markdown(cli):
    names = ["$a_1$", "模型\x07"]
    save_sweep("sweep", [result_with([n, 5], name) for n, name in enumerate(names)])
    for _ in range(2):
        ran = cli("report", "sweep", "out=pr/comment.md", "figures=my figures")
        assert (ran.code, ran.err) == (0, "") and "Saved 3 figures" in ran.out
    links = [
        Path("pr", unquote(link)) for link in re.findall(r"!\[.*\]\((.*)\)", Path("pr/comment.md").read_text("utf-8"))
    ]
    assert len(links) == 3 and all(Image.open(link).width == 1040 for link in links)
    texts = {text.strip() for text in ElementTree.parse(links[0].with_suffix(".svg")).getroot().itertext()}
    assert {"$a_1$", "模型\ufffd", "Return", "Job"} <= texts


@pytest.mark.parametrize("name", ["report.html", "figures/01-return-distribution.png"])
def test_a_file_that_is_no_report_is_never_written_over(cli, run, name):
    Path("figures").mkdir()
    Path(name).write_text("My notes on the words 'Written by evalkit report'")
    ran = cli("report", run, "figures=figures")
    assert ran.code == 2 and f"{name} exists" in ran.err
    assert Path(name).read_text().startswith("My notes")
    assert [path for path in (Path("report.html"), *Path("figures").iterdir()) if path.exists()] == [Path(name)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rnu"], "does not exist"),
        (["."], "Name the folders in it"),
        (["run/episodes.csv"], "has no task column"),
        ([SAMPLE.with_name("comparison-v1.json")], "is not a whole result"),
        (["out=a.html"], "no result was given"),
        (["run", "out=report.pdf"], "neither an .html nor an .md file"),
        (["run", "out="], "has no value"),
        (["run", "figure=x"], "Did you mean figures?"),
        (["run", "out=run/episodes.csv/a.md"], "cannot write"),
        (["run", f"out={'x' * 300}.md"], "cannot write"),
    ],
)
def test_bad_input_gets_its_cause(cli, run, arguments, words):
    ran = cli("report", *arguments)
    assert ran.code == 2 and words in ran.err and "Traceback" not in ran.err


@pytest.mark.parametrize("change", [{"summary": {}}, {"config": None}, {"gate": {"verdict": "x", "sentence": "y"}}])
def test_an_edited_result_is_refused_without_a_traceback(cli, run, change):
    edit(run / "result.json", lambda data: data.update(change))
    ran = cli("report", run)
    assert ran.code == 2 and "is not as evalkit wrote it" in ran.err


def test_the_kept_samples_can_be_reported_on_under_any_name(cli):
    ran = cli("report", SAMPLE, SAMPLE.with_name("summary-v1.json"), "out=-")
    assert ran.code == 0 and "## 1 run and 1 sweep" in ran.out


def test_html_names_the_missing_extra(cli, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    ran = cli("report", run)
    assert ran.code == 2 and "'plots' extra" in ran.err


def test_markdown_needs_no_extra_and_no_format_needs_torch(run):
    script = (
        "import sys; from evalkit_cli.main import run_cli\n"
        "assert run_cli(['report', 'run', 'out=a.md']) == 0 and not {'jinja2', 'matplotlib'} & set(sys.modules)\n"
        "assert run_cli(['report', 'run']) == 0 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_sweep_of_a_thousand_jobs_is_all_there_in_under_ten_megabytes(cli):
    result = result_with([1, 2, 4])
    names = [f"runs/trial-{n}/model.zip" for n in range(1000)]
    save_sweep("sweep", [replace(result, policy=result.policy | {"path": name}) for name in names])
    assert cli("report", "sweep").code == 0
    page = Path("report.html").read_bytes()
    assert len(page) < 10**7 and all(name.encode() in page for name in names)
