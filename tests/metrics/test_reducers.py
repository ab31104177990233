import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from evalkit.metrics.reducers import REDUCERS, Tally

ORACLES = {"sum": sum, "mean": np.mean, "min": min, "max": max, "last": lambda values: values[-1], "any": any}
TRAJECTORIES = st.lists(st.lists(st.integers(-3, 3), min_size=1, max_size=6), min_size=1, max_size=4)


def reduced(trajectories, xp):
    """Slots whose episodes have ended go on being stepped, as on a GPU."""
    tally, rows = Tally({name: name for name in REDUCERS}, len(trajectories), xp.asarray), slice(None)
    length = xp.asarray([len(values) for values in trajectories])
    for _ in range(2):  # the second episode in a slot starts afresh
        tally.begin(rows)
        for step in range(6):
            values = np.array([[(each + [99] * 6)[step]] * len(REDUCERS) for each in trajectories], float)
            tally.add(xp, rows, xp.asarray(values), step < length)
    return {name: values.tolist() for name, values in tally.totals(rows, length).items()}


@pytest.mark.parametrize("xp", [np, torch])
@given(TRAJECTORIES)
def test_each_reducer_equals_its_function_of_the_whole_trajectory(xp, trajectories):
    assert reduced(trajectories, xp) == {name: list(map(oracle, trajectories)) for name, oracle in ORACLES.items()}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_no_reducer_hides_a_value_that_is_not_finite(bad):
    totals = np.array(list(reduced([[1, bad, 2], [1, 2]], np).values()))
    assert np.isnan(totals[:, 0]).all() and np.isfinite(totals[:, 1]).all()


def test_a_metric_cannot_take_a_columns_name():
    with pytest.raises(ValueError, match="length"):
        Tally({"length": "sum"}, 1, np.asarray)
