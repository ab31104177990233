import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.records import saved_result

SAMPLE = Path(__file__).parent.parent / "samples" / "comparison-v1.json"
LUCK = np.linspace(-300, -100, 40)
NOISE = np.resize([-1, 1], 40)


@pytest.fixture(autouse=True)
def results(tmp_path):
    saved_result(tmp_path / "old", LUCK)
    saved_result(tmp_path / "lr=0.1", LUCK + NOISE + 0.1)
    saved_result(tmp_path / "[red]worse", LUCK + NOISE - 10 - 30 * (np.arange(40) == 17))


def test_the_table_names_the_worse_result_its_worst_seed_and_the_close_call(cli):
    ran = cli("compare", "old", "lr=0.1/result.json", "[red]worse")
    assert ran.code == 0
    assert "[red]worse is worse than old" in ran.out
    assert "lr=0.1/result.json and old are too close to call" in ran.out
    assert "97.5% interval" in ran.out
    assert ran.out.partition("[red]worse regressed most on:")[2].splitlines()[2].split()[0] == "17"


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        (["gate.max_drop=20"], 0),
        (["gate.max_drop=2%"], 1),
        (["gate.max_drop=5%"], 4),
        (["gate.max_drop=5%", "gate.inconclusive=pass"], 0),
        (["gate.max_drop=5%", "gate.statistic=mean"], 1),
    ],
)
def test_the_worst_gate_gives_the_exit_code(cli, tmp_path, monkeypatch, settings, code):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    assert cli("compare", "old", "lr=0.1", "[red]worse", *settings, "out=out").code == code
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot()[0].get("failures") == ("1" if code else "0")
    assert (tmp_path / "summary.md").read_text().count(" against old |") == 2


def test_the_json_keeps_every_entry_of_the_first_format(cli, tmp_path):
    def assert_kept(sample, written):
        if isinstance(sample, dict):
            for key in sample:
                assert_kept(sample[key], written[key])
        elif isinstance(sample, list):
            for pair in zip(sample, written, strict=True):
                assert_kept(*pair)
        else:
            assert written == pytest.approx(sample)

    ran = cli("compare", "old", "[red]worse", "gate.max_drop=20", "out=out", "--json")
    assert ran.json == json.loads((tmp_path / "out/comparison.json").read_text())
    assert_kept(json.loads(SAMPLE.read_text()), ran.json)


def test_a_spreadsheets_table_pairs_with_a_result_by_seed(cli, tmp_path):
    rows = "".join(f"{seed};{value + 2:.6f}\r\n".replace(".", ",") for seed, value in enumerate(LUCK))
    (tmp_path / "new.csv").write_text(f"My scores;\r\nSeed;Points\r\n{rows}", encoding="utf-8-sig")
    ran = cli("compare", "old", "new.csv", "--column", "points", "--json")
    assert ran.json["comparisons"][0]["difference"] == pytest.approx(2)
    assert "paired by seed alone" in ran.err


def test_a_partial_run_is_compared_with_a_warning_and_never_gated(cli, tmp_path):
    saved_result(tmp_path / "cut", LUCK[:30], status="interrupted")
    assert "may be biased" in cli("compare", "old", "cut").err
    assert cli("compare", "old", "cut", "gate.max_drop=99").code == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["old"], "needs two results"),
        (["old", "nowhere"], "cannot read nowhere"),
        (["old", "."], "holds no result.json"),
        (["old", "newer.json"], "Upgrade evalkit"),
        (["old", "other"], "different environments"),
        (["old", "empty"], "holds no episodes"),
        (["old", "old", "--column", "length"], "none was given"),
        (["old", "old/episodes.csv", "--column", "retrun"], "Did you mean return"),
        (["old", "old", "gate.maxdrop=1"], "Did you mean gate.max_drop"),
        (["old", "old", "gate.min_episodes=9"], "neither a result nor a setting of compare"),
        (["old", "old", "out=newer.json"], "it is a file"),
    ],
)
def test_bad_input_exits_2_with_its_cause(cli, tmp_path, arguments, message):
    (tmp_path / "newer.json").write_text('{"format_version": 99}')
    saved_result(tmp_path / "other", LUCK, env={"id": "Other-v0"})
    saved_result(tmp_path / "empty", [], status="failed")
    ran = cli("compare", *arguments)
    assert ran.code == 2
    assert message in ran.err
