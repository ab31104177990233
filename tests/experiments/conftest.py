import contextlib

import pytest

import evalkit
from tests.experiments.tree import PATTERN, plant


@pytest.fixture(scope="package")
def paper(tmp_path_factory):
    """The folder of a finished curve over the whole tree. Tests only read it."""
    folder = tmp_path_factory.mktemp("paper")
    with contextlib.chdir(folder):
        plant()
        evalkit.sweep(PATTERN, evaluator="curve", episodes=4, metrics={"cost": "sum"}, out="paper")
    return folder / "paper"
