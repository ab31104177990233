from pathlib import Path

import numpy as np
import pytest
from rliable import metrics
from scipy import stats

import evalkit
from evalkit.results.experiments.aggregates import scale_of
from evalkit.results.experiments.curves import Curves
from evalkit.results.experiments.selection import select_from
from evalkit.results.experiments.sources import open_experiment
from evalkit.results.saved import open_saved
from evalkit.stats.across_runs import probability_of_improvement
from tests.experiments.tree import RUNS, mean_return


def written(header, rows, name="scores.csv"):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return name


def matrices(seed, runs=5, tasks=6):
    rng = np.random.default_rng(seed)
    return {
        m: (rng.lognormal(shift, 0.5, (runs, tasks)) * np.arange(1, tasks + 1)) for m, shift in (("a", 0.4), ("b", 0))
    }


def as_table(scores):
    rows = [(f"t{task}", m, run, value) for m in scores for (run, task), value in np.ndenumerate(scores[m])]
    return written("task,method,run,score", rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_references", [True, False])
def test_aggregates_and_improvement_equal_rliables(cli, seed, has_references):
    scores = matrices(seed)
    pooled = np.vstack(list(scores.values()))
    low, high = (np.zeros(6), 2.0 * np.arange(1, 7)) if has_references else (pooled.min(axis=0), pooled.max(axis=0))
    Path("s.yaml").write_text("\n".join(f"- {{env: T_{n}, low: {low[n]}, high: {high[n]}}}" for n in range(6)))
    found = cli("compare", as_table(scores), "by=method", *["suite=s.yaml"] * has_references, "--json").json
    assert ("no reference scores" in found["scale"]["sentence"]) != has_references
    for method in found["methods"]:
        for name, estimate in method["aggregates"].items():
            expected = getattr(metrics, f"aggregate_{name}")((scores[method["name"]] - low) / (high - low))
            assert estimate["ci_low"] < estimate["value"] == pytest.approx(expected) and expected < estimate["ci_high"]
    (pair,) = found["improvements"]
    assert pair["value"] == pytest.approx(
        metrics.probability_of_improvement(scores[pair["method"]], scores[pair["over"]])
    )


def test_a_few_runs_that_all_win_leave_doubt(cli):
    (pair,) = evalkit.compare(as_table({"a": np.c_[[4, 5, 6]], "b": np.c_[[1, 2, 3]]}), by="method")["improvements"]
    assert (pair["value"], pair["verdict"]) == (1, "too close to call")
    assert pair["ci_low"] == pytest.approx(stats.binomtest(3, 3).proportion_ci().low)


def test_the_probability_of_improvement_covers_where_tasks_disagree():
    rng, shifts = np.random.default_rng(0), np.c_[[2, 2, 2, -2]]
    truth = stats.norm.cdf(shifts / 2**0.5).mean()
    draws = ((rng.normal(shifts, 1, (4, 3))[..., None], rng.normal(0, 1, (4, 3, 1))) for _ in range(300))
    assert (
        np.mean([low <= truth <= high for _, low, high in (probability_of_improvement(*d, rng) for d in draws)]) >= 0.95
    )


def test_a_sign_tells_tasks_apart_and_a_rate_is_no_percentage(cli):
    files = [written("task,method,score", [(task, m, 1)], f"{m}.csv") for task, m in (("g=-1", "a"), ("g=1", "b"))]
    assert [cell["env"] for cell in evalkit.compare(*files, by="method")["table"]] == ["g=-1", "g=1"]
    assert cli("compare", written("task,method,success", [("t", "a", 80)]), "by=method", "rank_by=success").code == 2


def test_published_scores_stand_beside_ours_and_are_never_pooled_with_them(cli, paper):
    rows = [("low v0", "good", 5), ("HIGH-V0", "good", 50), ("Other", "good", 1)]
    found = evalkit.compare(paper, written("Game,Algorithm,Return", rows, "theirs.csv"), by="method")
    runs = {each["name"]: each["runs"] for each in found["methods"]}
    assert runs == {f"good ({paper})": 6, "good (theirs.csv)": 2, "close": 6, "poor": 6}
    assert "The aggregates leave out Other, which not every method has." in found["warnings"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("task,run,score\nt,1,2", "no method column"),
        ("task,method,score\nt,a,1\nt,a,2", "line 3 has a second score"),
        ("task,method,run,score\nt,a,1,1\n,a,2,2", "line 3 names no task"),
        ("task,method,run,score\nt,ppo,1,1\nt,PPO,2,2", "both ppo and PPO"),
        ("task,method,run,score\nt,a,1,n/a", "not a number"),
    ],
)
def test_a_table_that_is_unclear_is_refused(cli, text, said):
    Path("s.csv").write_text(text)
    ran = cli("compare", "s.csv", "by=method")
    assert (ran.code, said in ran.err) == (2, True)


def curves_of(*sources):
    selection = select_from(open_experiment(open_saved(sources)))
    return Curves(selection), scale_of(selection)


def test_a_curve_of_few_runs_spans_them_and_the_aggregate_ends_at_the_tables(paper):
    curves, scale = curves_of(paper)
    curve, means = (
        curves.on_task("High-v0", "close"),
        np.vectorize(mean_return, excluded={2})("High-v0", RUNS["close"], range(4)),
    )
    assert curve.steps.tolist() == [100, 200, 300]
    assert np.array(curve.estimates) == pytest.approx(np.c_[means.mean(0), means.min(0), means.max(0)])
    first = evalkit.compare(paper, by="method")["methods"][0]
    assert curves.across_tasks(scale, first["name"]).estimates[-1].value == pytest.approx(
        first["aggregates"]["iqm"]["value"]
    )


def test_runs_saved_at_other_steps_are_interpolated_up_to_the_shortest(cli):
    rows = [("t", "a", run, step, step * (run + 1)) for run in range(5) for step in (0, 3 + run, 10 + 10 * run)]
    curve = curves_of(written("task,method,run,step,score", rows))[0].on_task("t", "a")
    assert curve.steps.tolist() == [0, 3, 4, 5, 6, 7, 10]
    assert curve.estimates[-1] == pytest.approx((30, *stats.t.interval(0.95, 4, 30, stats.sem([10, 20, 30, 40, 50]))))
