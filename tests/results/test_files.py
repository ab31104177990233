import json
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import evalkit
from evalkit._util.files import atomic_path
from evalkit.results.files import write_result

SAMPLE = Path(__file__).parents[1] / "samples" / "result-v1.json"

ROWS = st.fixed_dictionaries(
    {
        "index": st.integers(0, 10**6),
        "env_seed": st.integers(0, 2**32 - 1),
        "return": st.floats(allow_nan=False, allow_infinity=False),
        "length": st.integers(1, 10**9),
        "terminated": st.booleans(),
        "truncated": st.booleans(),
        "capped": st.booleans(),
        "success": st.sampled_from([None, True, False]),
        "first_obs_hash": st.text("0123456789abcdef", min_size=16, max_size=16),
    }
)


@given(st.lists(ROWS, max_size=5))
def test_episodes_survive_json_bit_for_bit(rows):
    episodes = evalkit.Episodes.from_rows(rows)
    assert json.loads(json.dumps(list(episodes.rows()))) == rows


def test_the_kept_sample_opens_whole(tmp_path):
    write_result(evalkit.load_result(SAMPLE), tmp_path)
    assert json.loads((tmp_path / "result.json").read_text()) == json.loads(SAMPLE.read_text()) | {
        "warning_codes": ["other"],
        "sources": {},
    }


def test_unknown_keys_are_ignored(tmp_path):
    data = json.loads(SAMPLE.read_text()) | {"later": 1}
    data["episodes"][0]["later"] = 1
    (tmp_path / "result.json").write_text(json.dumps(data), encoding="utf-16")
    assert evalkit.load_result(tmp_path) == evalkit.load_result(SAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2}', "Upgrade evalkit"),
        ('{"format_version": 1}', "not a whole result"),
        ("[]", "no format_version"),
        ('{"format_ver', "not valid JSON"),
    ],
)
def test_what_is_no_result_is_refused(tmp_path, text, message):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(evalkit.InputError, match=message):
        evalkit.load_result(tmp_path)


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic_path(path) as scratch:
        scratch.write_text("ne")
        raise OSError("full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept", "old")]
