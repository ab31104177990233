"""Statistics that somebody wrote down, and did not save with a library."""

import pytest

from evalkit import InputError
from evalkit.checkpoints.normalizers.choose import chosen_statistics


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("s.csv", "mean,var\n1,2\n", "only as JSON"),
        ("s.json", '{"mean": [1, 2, 3], "var": [1, 2]}', "3 numbers in mean, and 2"),
        ("s.json", '{"mean": [1, null], "var": [1, 2]}', "mean in .* is not a plain list of numbers"),
        ("s.json", '{"mean": {"0": 1, "1": 2}, "var": {"0": 1, "1": 2}}', "not a plain list"),
    ],
)
def test_the_refusal_names_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        chosen_statistics(str(tmp_path / name), trust=False)
