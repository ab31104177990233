import runpy

import numpy as np
import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "docs/examples/evolve_cartpole.py"))


def test_the_example_evolves_a_cartpole_solver(example):
    assert example["evolve"](agents=64, generations=30, deterministic=True).mean() >= 475


def test_a_resumed_run_equals_an_unbroken_one(example, tmp_path):
    example["evolve"](4, 3, saves=tmp_path, save_interval=2, save_first=True)
    assert sorted(path.stem for path in tmp_path.glob("*.npz")) == ["000001", "000002", "000003"]
    assert np.array_equal(example["evolve"](4, 6, saves=tmp_path), example["evolve"](4, 6))


def test_each_of_the_worse_half_is_replaced_by_its_rank_in_the_better_half(example):
    assert example["select"](np.array([2, 0, 3, 1])).tolist() == [1, 1, 3, 3]


def test_an_odd_population_is_refused(example):
    with pytest.raises(SystemExit, match="must be even"):
        example["evolve"](3, 1)
