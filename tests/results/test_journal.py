from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hypothesis import given, strategies as st

from evalkit.results.journal import append_to_journal, read_journal
from tests.records import episodes_of

RETURNS, COSTS, PEAKS = np.random.default_rng(0).normal(size=(3, 10))
EPISODES = replace(episodes_of(RETURNS), metrics={"cost": COSTS, "peak é\n": PEAKS})
RECORD_BYTES = 84
SAMPLES = Path(__file__).parent.parent / "samples"


def written(folder):
    append_to_journal(path := Path(folder, "journal"), EPISODES)
    return path, path.read_bytes().index(b"\n") + 1


@given(st.integers(0, 1000))
def test_a_journal_cut_anywhere_keeps_its_whole_records_and_takes_the_rest(size):
    with TemporaryDirectory() as folder:
        path, header = written(folder)
        path.write_bytes(path.read_bytes()[:size])
        whole = max(0, size - header) // RECORD_BYTES
        assert list(read_journal(path).rows()) == list(EPISODES.rows())[:whole]
        append_to_journal(path, EPISODES.select(slice(whole, None)))
        assert read_journal(path) == EPISODES


@given(st.integers(0, 10 * RECORD_BYTES - 1), st.integers(0, 7))
def test_a_flipped_bit_costs_only_its_record(position, bit):
    with TemporaryDirectory() as folder:
        path, header = written(folder)
        data = bytearray(path.read_bytes())
        data[header + position] ^= 1 << bit
        path.write_bytes(data)
        assert read_journal(path) == EPISODES.select(EPISODES.index != position // RECORD_BYTES)


def test_no_record_is_read_under_a_damaged_layout(tmp_path):
    path, header = written(tmp_path)
    whole = path.read_bytes()
    for position in range(header):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        assert len(read_journal(path)) == 0


def test_a_version_1_journal_is_read_and_extended(tmp_path):
    (path := tmp_path / "journal").write_bytes((SAMPLES / "resume-v1" / "episodes.bin").read_bytes())
    before = list(read_journal(path).rows())
    assert sorted(row["env_seed"] for row in before) == [0, 1, 2, 3, 4]
    append_to_journal(path, more := episodes_of(RETURNS))
    assert list(read_journal(path).rows()) == before + list(more.rows())


def test_the_zeros_that_a_power_cut_leaves_are_no_episodes(tmp_path):
    (tmp_path / "journal").write_bytes(bytes(4096))
    assert len(read_journal(tmp_path / "journal")) == 0
