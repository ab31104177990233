from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hypothesis import given, strategies as st

from evalkit.jobs.journal import append_to_journal, read_journal
from tests.records import episodes_of

EPISODES = episodes_of(np.random.default_rng(0).normal(size=10))
RECORD_BYTES = 60


@given(st.integers(0, 10 * RECORD_BYTES))
def test_a_journal_cut_anywhere_keeps_its_whole_records_and_takes_the_rest(size):
    with TemporaryDirectory() as folder:
        append_to_journal(path := Path(folder, "journal"), EPISODES)
        path.write_bytes(path.read_bytes()[:size])
        whole = size // RECORD_BYTES
        assert read_journal(path) == EPISODES.select(slice(whole))
        append_to_journal(path, EPISODES.select(slice(whole, None)))
        assert read_journal(path) == EPISODES


@given(st.integers(0, 10 * RECORD_BYTES - 1), st.integers(0, 7))
def test_a_flipped_bit_costs_only_its_record(position, bit):
    with TemporaryDirectory() as folder:
        append_to_journal(path := Path(folder, "journal"), EPISODES)
        data = bytearray(path.read_bytes())
        data[position] ^= 1 << bit
        path.write_bytes(data)
        assert read_journal(path) == EPISODES.select(EPISODES.index != position // RECORD_BYTES)


def test_the_zeros_that_a_power_cut_leaves_are_no_episodes(tmp_path):
    (tmp_path / "journal").write_bytes(bytes(4096))
    assert len(read_journal(tmp_path / "journal")) == 0
