import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import evalkit
from tests.experiments.tree import PATTERN, RUNS, TASKS, mean_return, plant, save

FRESH_SEEDS = range(1_000_000, 1_000_004)


def table(cli, *arguments):
    ran = cli("report", *arguments, "out=table.csv")
    assert ran.code == 0, ran.err
    return {(row["env"], row["method"]): row for row in csv.DictReader(io.StringIO(Path("table.csv").read_text()))}


def scores(rows):
    with Path("scores.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("task", "method", "run", "score"), *rows])
    return "scores.csv"


@pytest.mark.parametrize(("select", "pick", "seeds"), [("last", lambda a: a[-1], range(4)), ("best", max, FRESH_SEEDS)])
def test_each_entry_is_a_plain_loops_mean_over_runs_with_students_interval(cli, paper, select, pick, seeds):
    cells = table(cli, paper, f"select={select}")
    assert cells.keys() == {(env, method) for env in TASKS for method in RUNS}
    for (env, method), cell in cells.items():
        means = [mean_return(env, pick(amounts), seeds) for amounts in RUNS[method]]
        expected = [3, np.mean(means), *stats.t.interval(0.95, 2, np.mean(means), stats.sem(means))]
        assert [float(cell[key]) for key in ("runs", "mean", "ci_low", "ci_high")] == pytest.approx(expected)


def test_any_metric_makes_a_table_and_lower_may_be_better(cli, paper):
    assert float(table(cli, paper, "rank_by=success")["Low-v0", "good"]["mean"]) == pytest.approx(2 / 3)
    assert float(table(cli, paper, "rank_by=success")["Low-v0", "good"]["ci_high"]) == 1
    assert re.findall(r"\*\*([\d.]+)", cli("report", paper, "rank_by=-cost", "out=-").out) == ["1.00", "1.00"]
    ran = cli("report", paper, "rank_by=cots", "out=-")
    assert (ran.code, "Did you mean cost" in ran.err) == (2, True)


def test_bold_is_the_best_and_what_welchs_test_cannot_tell_from_it(cli):
    rng = np.random.default_rng(0)
    runs = {(f"t{task}", m): rng.normal(rng.normal(0, 2), 1, 2 + task % 4) for task in range(40) for m in "abc"}
    file = scores((*key, run, value) for key, values in runs.items() for run, value in enumerate(values))
    lines = [line.split("|")[1:-1] for line in cli("report", file, "out=-").out.splitlines() if line.startswith("| t")]
    bold = [["**" in cell for cell in cells[2:]] for cells in lines]
    expected = [
        [stats.ttest_ind(own, max(row, key=np.mean), equal_var=False).pvalue > 0.05 / 2 for own in row]
        for row in ([runs[f"t{task}", m] for m in "abc"] for task in range(40))
    ]
    assert bold == expected and 50 < np.sum(bold) < 110


def test_a_single_run_has_no_interval_and_is_tested_with_the_others_spread(cli):
    file = scores([*(("t", "ours", n, 100 + n) for n in range(4)), ("t", "far", 0, 20), ("t", "near", 0, 99)])
    cells = {cell["method"]: cell for cell in evalkit.compare(file, by="method")["table"]}
    assert [(cells[m]["ci_low"], cells[m]["tied_with_best"]) for m in ("far", "near")] == [(None, False), (None, True)]
    assert "(n=4)" in cli("report", file, "out=-").out


def test_the_last_checkpoint_is_never_one_kept_for_its_score_nor_one_before_a_failed_one(cli):
    for run in "01":
        save(f"r/{run}/step_1.pt", 1)
        save(f"r/{run}/step_2.pt", 2 + int(run))
    save("r/0/best_model.pt", 9, step=3)
    Path("r/1/step_2.pt").write_bytes(Path("r/1/step_2.pt").read_bytes()[:200])
    assert cli("run", "policy=r/{run}/*.pt", "episodes=2", "workers=1", "out=o").code == 3
    (cell,) = table(cli, "o").values()
    assert (cell["runs"], float(cell["mean"])) == ("1", pytest.approx(mean_return("Low-v0", 2, range(2))))
    assert "last checkpoint has no score: r run 1" in cli("report", "o", "out=t.tex").err
    ran = cli("report", "o", "select=best", "out=t.tex")
    assert (ran.code, "evaluator=curve" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("files", "mean", "said"),
    [
        ("step_2.pt:2 latest.pt:3 final.pt:4", 4, ""),
        ("step_2.pt:2 last.pt:3 last-v1.pt:4", None, "several checkpoints could be the last"),
        ("actor_step_2.pt:2 ema_step_2.pt:3", None, "several checkpoints could be the last"),
        ("a/step_1.pt:1 a/step_2.pt:2 b/step_1.pt:3", 2, "one run and one step, yet differ"),
        ("best.pt:5", 5, "kept as the best stands for the end of mine run 0"),
    ],
)
def test_a_run_whose_end_is_in_doubt_says_so(cli, files, mean, said):
    save("r/other/0/step_2.pt", 1)
    for name, _, amount in (each.partition(":") for each in files.split()):
        save(f"r/mine/0/{name}", amount)
    evalkit.sweep("r/{method}/{run}/**/*.pt", episodes=2, metrics={"cost": "sum"}, out="o")
    found = evalkit.compare("o", by="method", rank_by="cost")
    assert next((cell["mean"] for cell in found["table"] if cell["method"] == "mine"), None) == mean
    assert said in " ".join(found["warnings"]) and len(set(found["warnings"])) == len(found["warnings"])


def test_a_suite_takes_a_curve_and_counts_each_run_once(cli):
    plant()
    Path("suite.yaml").write_text("- {env: Low-v0, low: 0, high: 10}\n- {env: High-v0, low: 0, high: 100}")
    ran = cli("run", "suite=suite.yaml", f"policy={PATTERN}", "evaluator=curve", "episodes=2", "out=o", "--json")
    agents = {agent["name"]: agent for agent in ran.json["details"]["suite"]["agents"]}
    expected = {m: pytest.approx(np.mean([mean_return("Low-v0", a[-1], range(2)) for a in RUNS[m]]) / 10) for m in RUNS}
    assert {name: agent["aggregates"]["mean"]["value"] for name, agent in agents.items()} == expected
    compared = evalkit.compare("o", by="method")["methods"]
    assert {each["name"]: each["aggregates"]["mean"]["value"] for each in compared} == expected


def test_a_setting_goes_over_a_tasks_even_at_its_default(cli):
    Path("suite.yaml").write_text("rank_by: success\ntasks: [{env: Low-v0, success_rule: any}]")
    settings = {"suite": "suite.yaml", "episodes": 2, "env.success_rule": "last", "rank_by": "return"}
    cli("run", "policy=random", *(f"{key}={value}" for key, value in settings.items()), "out=o")
    for sweep in (evalkit.load_sweep("o"), evalkit.sweep("random", **settings)):
        assert (sweep.rank_by, sweep.rows[0]["env_settings"].get("success_rule", "last")) == ("return", "last")
    assert evalkit.sweep("random", suite="suite.yaml", episodes=2).rows[0]["env_settings"]["success_rule"] == "any"


def test_a_suite_needs_no_reference_scores(cli):
    Path("suite.yaml").write_text("- {env: Low-v0}\n- {env: High-v0}")
    save("a.pt", 1)
    ran = cli("run", "suite=suite.yaml", "policy=a.pt", "policy=random", "episodes=3", "workers=1")
    assert (ran.code, "2 methods on 2 tasks" in ran.out, "episode luck" in ran.out) == (0, True, True)


def test_single_results_with_one_name_are_runs_and_a_released_summary_makes_a_table(cli):
    for amount in (1, 3):
        save(f"{amount}.pt", amount)
        evalkit.evaluate(f"{amount}.pt", episodes=2, policy__name="mine", out=f"o{amount}")
    assert table(cli, "o1", "o3")["Low-v0", "mine"]["runs"] == "2"
    sample = Path(__file__).parent.parent / "samples/summary-v1.json"
    means = [row["mean"] for row in evalkit.load_sweep(sample).rows if row["status"] == "complete"]
    assert sorted(float(cell["mean"]) for cell in table(cli, sample).values()) == sorted(means)


HOSTILE = ["a_b & 50% #1", r"\input{x} $^~", "[x] <y|z> --", "*TD(λ) é", "=1+1"]


LONG = ["SpaceInvadersNoFrameskip-v4", "ppo_continuous_action_with_a_name_that_goes_on_and_on_and_on", "DQN"]


def test_names_stay_text(cli):
    file = scores((task, m, n, n + len(m)) for task in HOSTILE for m in HOSTILE for n in range(2))
    assert cli("report", file, "out=t.tex").code == cli("report", file, "out=t.html").code == 0
    assert r"\input" not in Path("t.tex").read_text() and "<y|z>" not in Path("t.html").read_text()
    assert ("'=1+1", "'=1+1") in table(cli, file)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(("tasks", "methods"), [(HOSTILE, HOSTILE), (range(57), range(9)), (LONG, LONG)])
def test_the_latex_compiles_and_fits_its_pages(cli, tasks, methods):
    cli("report", scores((t, m, n, -1234.5 * n) for t in tasks for m in methods for n in range(3)), "out=t.tex")
    Path("p.tex").write_text(r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "p.tex"], capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0 and not re.search(rb"Overfull|too large", done.stdout), done.stdout[-1000:]


def test_figures_are_named_for_what_they_show_and_only_own_files_are_replaced(cli, paper):
    for _ in range(2):
        assert cli("report", paper, "out=t.tex", "figures=figs").code == 0
    stems = ["aggregate-curve", "aggregates-last", "curve-High-v0", "curve-Low-v0", "curves"]
    for kind in ("pdf", "svg"):
        assert sorted(path.stem for path in Path("figs").glob(f"*.{kind}")) == [f"return-{stem}" for stem in stems]
    for name in ("mine.tex", "mine.csv"):
        Path(name).write_text("mine")
        assert (cli("report", paper, f"out={name}").code, Path(name).read_text()) == (2, "mine")


def test_the_page_opens_with_the_finding_and_then_the_table(cli, paper):
    cli("report", paper)
    body = Path("report.html").read_text().partition("<body>")[2]
    finding = re.search("<p>(.*?)</p>", body)[1]
    assert re.fullmatch(
        "good has the highest .* run against run, it is clearly ahead of poor; it cannot be told from close.",
        finding,
    )
    assert body.index("<table") < body.index("<figure") and body.count("<strong>") == 4
