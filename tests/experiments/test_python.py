import csv
import subprocess
import sys
from pathlib import Path

import pytest

import evalkit
from tests.experiments.tree import save


@pytest.fixture
def results(cli):
    for amount in (1, 2):
        save(f"{amount}.pt", amount)
    return [evalkit.evaluate(f"{n}.pt", episodes=30, metrics={"cost": "sum"}, out=f"o{n}") for n in (1, 2)]


def test_compare_and_report_give_what_the_commands_do(cli, results, paper):
    gated = evalkit.compare("o1", Path("o2"), gate__max_rise={"cost": 0.5}, out="c")
    assert gated == cli("compare", "o1", "o2", "gate.max_rise.cost=0.5", "--json").json
    assert gated["comparisons"][0]["gate"]["verdict"] == "fail" and Path("c/comparison.json").exists()
    assert evalkit.compare(*results)["comparisons"][0]["difference"] == pytest.approx(1)
    assert evalkit.compare(evalkit.load_sweep(paper), by="method") == cli("compare", paper, "by=method", "--json").json
    assert evalkit.report("o1", "o2") == cli("report", "o1", "o2", "out=-").out
    assert "Best on Low-v0: 2.pt" in evalkit.report(*results)
    assert evalkit.report(evalkit.sweep("*.pt", episodes=2), out="r.html") == Path("r.html").read_text()
    with pytest.raises(evalkit.InputError, match="argument of its own"):
        evalkit.compare(results)


def test_data_frames_have_the_columns_of_the_csv_files(results, paper):
    for frame, file in ((results[0], "o1/episodes.csv"), (evalkit.load_sweep(paper), paper / "summary.csv")):
        frame, (names, *rows) = frame.to_dataframe(), list(csv.reader(Path(file).read_text().splitlines()))
        column = "return" if "return" in names else "mean"
        assert (list(frame), frame[column].tolist()) == (names, [float(row[names.index(column)]) for row in rows])
    assert {"env", "method", "run", "step"} <= set(frame)


def test_a_result_and_a_sweep_show_in_a_line_and_in_a_notebook(cli, paper):
    result = evalkit.evaluate("random", "Low-v0", episodes=30, policy__name="<b>")
    assert repr(result).startswith("<Result of <b> on Low-v0: mean return ") and len(repr(result)) < 100
    assert "&lt;b&gt; on Low-v0" in result._repr_html_()
    sweep = evalkit.load_sweep(paper)
    assert repr(sweep) == "<Sweep of 54 jobs, evaluator=curve: 54 complete>" and "other 34" in sweep._repr_html_()


def test_reading_an_experiment_imports_no_torch(paper, tmp_path):
    code = f"import evalkit, sys; evalkit.report({str(paper)!r}, out='t.tex'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
