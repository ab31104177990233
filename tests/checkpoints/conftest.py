import sys

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_weights():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture(autouse=True)
def one_thread():
    """As in a run: a second thread only spins on networks this small."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def save(tmp_path):
    """Writes a value with ``torch.save`` and returns the path."""

    def write(value, name="policy.pt", **options):
        torch.save(value, tmp_path / name, **options)
        return tmp_path / name

    return write


@pytest.fixture(autouse=True)
def forgotten_modules():
    """Many tests have a module of their own under one of these names."""
    yield
    for name in ("model", "my_policy"):
        sys.modules.pop(name, None)
