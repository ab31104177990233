import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from matplotlib.figure import Figure as Canvas

from evalkit.core.blocks import Command, Table, Video
from evalkit.reports.contents import compose
from evalkit.reports.document import MAX_FIGURES
from evalkit.reports.runs import MAX_VIDEO_MB
from evalkit.results.files import load_result
from evalkit.results.saved import Saved, open_saved
from evalkit.results.sweep import load_sweep
from tests.reports.saved import edit, filmed, result_with, save, save_sweep


def report_on(*folders):
    return compose(open_saved(folders))


def blocks(document, kind):
    return [block for section in document.sections for block in section.blocks if isinstance(block, kind)]


def table(document, first_heading):
    return next(each for each in blocks(document, Table) if each.headings[0] == first_heading)


def drawn(document, title):
    axes = Canvas().subplots()
    next(figure for figure in document.figures if figure.title.startswith(title)).draw(axes)
    return axes


@pytest.mark.parametrize(
    ("kind", "tone", "words", "figures"),
    [
        ("gated", "fail", "change from the baseline", ["Return distribution", "Paired difference"]),
        ("auto", "pass", "meets the bar of 5", ["Return distribution"]),
        ("failed", "incomplete", "failed after 7 of 20 episodes", ["Return distribution"]),
        ("unplayed", "incomplete", "failed after 0 of 1 episode", []),
        ("sweep", "incomplete", "Only 3 of 4 jobs finished (1 failed)", ["Return distributions", "Paired diff"]),
        ("curve", "finding", "Best: a/step_300.pt, at step 300", ["Learning on"]),
        ("threshold", "finding", "First reaches 25 at step 200", ["Learning on"]),
        ("fitness", "finding", "generation 1 is step_300.pt", []),
        ("robustness", "finding", "demo on CartPole-v1 scores 30.0", ["action_delay"]),
        ("critic", "finding", "The mean return is", ["Return distribution", "Critic calibration"]),
        ("suite", "finding", "demo has an interquartile mean score", ["Performance profiles", "Interquartile mean"]),
    ],
)
def test_each_kind_of_run_opens_with_its_verdict_and_has_its_labelled_figures(played, kind, tone, words, figures):
    document = report_on(played / kind)
    assert document.verdicts[0].tone == tone
    assert words in document.verdicts[0].first[0]
    assert bool(document.figures) == bool(figures)
    for title in figures:
        axes = drawn(document, title)
        assert axes.get_xlabel() and axes.get_ylabel()
    assert ("torch", load_result(played / "gated").versions["torch"]) in table(document, "Package").rows


def test_what_is_unfinished_comes_before_failed_gates_and_those_before_passes(played):
    document = report_on(played / "auto", played / "gated", played / "failed")
    assert [verdict.tone for verdict in document.verdicts] == ["incomplete", "fail", "pass", "finding"]
    assert {row[0] for row in table(document, "Job").rows} == {"auto", "gated"}


def test_an_interrupted_study_is_reported_as_the_sweep_that_it_got_through(played, tmp_path):
    folder = shutil.copytree(played / "curve", tmp_path / "curve")
    edit(folder / "summary.json", lambda data: data.update(status="interrupted", details={}))
    document = report_on(folder)
    assert "interrupted" in document.verdicts[0].first[0]
    assert len(table(document, "Job").rows) == 5


def test_curves_are_drawn_through_the_stored_numbers(played):
    run = load_sweep(played / "curve").details["runs"][0]
    star, line = drawn(report_on(played / "curve"), "Learning on").lines[:2]
    assert line.get_xydata().tolist() == [[point["step"], point["mean"]] for point in run["points"]]
    assert star.get_xydata().tolist() == [[300, run["best"]["mean"]]]
    bins = load_result(played / "critic").details["calibration"]
    line = drawn(report_on(played / "critic"), "Critic calibration").lines[0]
    assert line.get_xydata().tolist() == [[row["mean_value"], row["mean_return"]["value"]] for row in bins]


def test_the_robustness_curves_of_a_policy_share_one_scale(played):
    document = report_on(played / "robustness")
    steep, flat = drawn(document, "action_delay"), drawn(document, "physics.length")
    assert min(steep.lines[0].get_ydata()) < 20 < min(flat.lines[0].get_ydata())
    assert steep.get_ylim() == flat.get_ylim()


def test_differences_are_paired_by_seed(tmp_path):
    luck = np.random.default_rng(0).normal(0, 100, 40)
    runs = [save(tmp_path / name, result_with(luck + lead)) for name, lead in (("old", 0), ("new", 2))]
    document = report_on(*runs)
    assert "every other job is clearly behind" in document.verdicts[0].first[0]
    assert drawn(document, "Paired differences").lines[1].get_xdata() == pytest.approx([-2, -2])


def test_runs_with_other_settings_are_not_called_paired(tmp_path):
    result = result_with(np.arange(40))
    runs = save(tmp_path / "a", result), save(tmp_path / "b", replace(result, env=result.env | {"frame_skip": 4}))
    document = report_on(*runs)
    assert "Unpaired" in document.figures[1].caption
    assert ["env.frame_skip", "4", str(runs[1])] in table(document, "As played").rows


@settings(max_examples=15)
@given(st.lists(st.floats(-1e12, 1e12) | st.integers(-3, 3), min_size=1, max_size=12))
def test_the_histogram_counts_every_episode_and_the_table_has_both_extremes(returns):
    document = compose([Saved("run", result_with(returns), None)])
    assert sum(bar.get_height() for bar in drawn(document, "Return distribution").patches) == len(returns)
    seeds = {row[0]: int(row[1]) for row in table(document, "Episode").rows}
    assert len(set(seeds.values())) == len(seeds)
    assert (returns[seeds["Worst 1"]], returns[seeds.get("Best 1", 0)]) == (min(returns), max(returns))


def test_a_sweep_lists_every_warning_and_assumption_with_the_jobs_that_have_it(tmp_path):
    results = [result_with([1, 2], name, warnings=["shared", f"only {name}"]) for name in "ab"]
    results[1].policy["assumptions"] = ["tanh"]
    document = report_on(save_sweep(tmp_path, results))
    assert table(document, "Warning").rows == [["shared", "every run"], ["only a", "a"], ["only b", "b"]]
    assert ["tanh", "b"] in table(document, "Assumption").rows


def test_a_row_cannot_point_outside_its_sweep(tmp_path):
    outside = save(tmp_path / "outside", result_with([1, 2], versions={"private": "1"}))
    folder = save_sweep(tmp_path / "sweep", [result_with([1, 2], name) for name in "abcde"])
    (folder / "link").symlink_to(outside)

    def point_out(data):
        for row, path in zip(data["rows"], ("../outside", str(outside), "link", "nul\0"), strict=False):
            row["folder"] = path

    edit(folder / "summary.json", point_out)
    document = report_on(folder)
    assert len(table(document, "Job").rows) == 5
    assert "private" not in repr(document.sections)
    assert any("cannot be read" in text and jobs == "a, b, c, d" for text, jobs in table(document, "Warning").rows)


def test_only_videos_within_the_result_and_the_size_limit_are_shown(tmp_path):
    (outside := tmp_path / "outside.mp4").touch()
    paths = ("../outside.mp4", str(outside), "link.mp4", "episodes.csv", "large.mp4", "own.gif")
    folder = save(tmp_path / "run", result_with([1, 2], details=filmed(*paths)))
    (folder / "link.mp4").symlink_to(outside)
    (folder / "own.gif").touch()
    with (folder / "large.mp4").open("wb") as file:
        file.truncate(MAX_VIDEO_MB * 10**6 + 1)
    document = report_on(folder)
    assert [video.path.name for video in blocks(document, Video)] == ["own.gif"]
    assert sum("Its video" in text for text in blocks(document, str)) == 5


def test_of_many_videos_the_worst_and_the_best_are_shown(tmp_path):
    paths = [f"{number}.mp4" for number in range(9)]
    folder = save(tmp_path / "run", result_with([1, 2], details=filmed(*paths)))
    for path in paths:
        (folder / path).touch()
    assert "".join(video.path.stem for video in blocks(report_on(folder), Video)) == "012678"


def test_no_command_is_offered_for_what_a_command_cannot_play(played, tmp_path):
    assert not blocks(report_on(next((played / "fitness").glob("*/result.json"))), Command)
    live = result_with([1, 2])
    live.config["policy"]["path"] = None
    assert not blocks(report_on(save(tmp_path / "live", live)), Command)


def test_figures_past_the_limit_give_way_to_a_note():
    result = result_with([1, 2])
    document = compose([Saved(f"run {n}", replace(result, status="failed"), None) for n in range(70)])
    assert len(document.figures) == MAX_FIGURES
    assert sum("Figures are left out" in text for text in blocks(document, str)) == 70 - MAX_FIGURES


@pytest.mark.parametrize(
    ("pattern", "label"),
    [
        ("runs/a-long-search/{}/best_model.zip", "{}"),
        ("a_long_search_for_rates_seed_{}.zip", "a_long_search_for_rates_\nseed_{}.zip"),
    ],
)
def test_long_names_on_an_axis_keep_what_tells_them_apart(tmp_path, pattern, label):
    document = report_on(save_sweep(tmp_path, [result_with([-n, 5], pattern.format(n)) for n in range(2)]))
    ticks = drawn(document, "Return distributions").get_yticklabels()
    assert [tick.get_text() for tick in ticks] == [label.format(0), label.format(1)]
