import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from evalkit.metrics.gauge import Gauge, Readers
from evalkit.metrics.reducers import VALUES_KEPT, MetricError, Tally
from evalkit.settings.metrics import Metric

ORACLES = {"sum": sum, "mean": np.mean, "min": min, "max": max, "last": lambda values: values[-1], "any": any}
AS_GIVEN = [int, float, np.float32, np.int8, np.atleast_1d, torch.tensor, lambda value: None]


@given(st.lists(st.tuples(st.integers(-3, 3), st.sampled_from(AS_GIVEN)), max_size=8), st.sampled_from([1, 300]))
def test_each_reducer_equals_its_function_of_the_steps_that_have_a_value(steps, repeats):
    gauge, steps = Gauge(Readers({name: Metric("x", name) for name in ORACLES}), None), [(1, int), *steps] * repeats
    for value, kind in steps:
        gauge.add({"x": kind(value)}, 0)
    values = [value for value, kind in steps if kind(value) is not None]
    assert gauge.totals() == {name: oracle(values) for name, oracle in ORACLES.items()}


@pytest.mark.parametrize("reducer", ORACLES)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, "3", [1, 2]])
def test_no_reducer_hides_a_value_that_is_no_finite_number(bad, reducer):
    gauge = Gauge(Readers({"cost": Metric("cost", reducer)}), None)
    with pytest.raises(MetricError, match="the metric cost was"):
        for value in (1, bad, 2):
            gauge.add({"cost": value}, 0)
        gauge.totals()


def test_a_long_episode_is_not_kept():
    tally = Tally("cost", "mean")
    for value in range(10 * VALUES_KEPT + 5):
        tally.add(value)
    assert (len(tally._waiting), tally.total()) == (5, (10 * VALUES_KEPT + 4) / 2)
