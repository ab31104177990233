"""Steps, lengths and seeds, as a spreadsheet groups their digits."""

import pytest

from evalkit.results.compare.score_csv import read_score_csv
from evalkit.results.experiments.sources import of_csv


@pytest.mark.parametrize(
    ("rows", "steps"),
    [
        (["1.000;2,5", "20.000;3,25"], [1000, 20_000]),
        (["1,000;2.5", "2,000,000;3.25"], [1000, 2_000_000]),
        (["10.000;2.500", "20.000;3.250"], [10, 20]),
        (["1000.0;2.5", "2e4;3.25"], [1000, 20_000]),
    ],
)
def test_steps_keep_their_thousands(tmp_path, rows, steps):
    (tmp_path / "t.csv").write_text("env;method;step;score\n" + "".join(f"a;ppo;{row}\n" for row in rows))
    assert [point["step"] for point in of_csv(tmp_path / "t.csv", "t", "return").runs[0].points] == steps


def test_grouped_seeds_still_pair_and_lengths_are_kept(tmp_path):
    (tmp_path / "t.csv").write_text('seed,return,length\n"1,000,000",1.5,900\n"1,000,001",2.5,"1,000"\n')
    scores = read_score_csv(tmp_path / "t.csv", "t")
    assert (scores.env_seed.tolist(), scores.measured["length"].tolist()) == ([1_000_000, 1_000_001], [900, 1000])
