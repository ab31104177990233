import pytest

from evalkit.rollout.isolation import isolated


@pytest.fixture(autouse=True)
def one_thread():
    """As in the trainer. On a busy machine more threads make these small networks many times slower."""
    with isolated():
        yield
