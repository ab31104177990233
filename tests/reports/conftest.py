import pytest

from tests.reports.saved import play_every_kind


@pytest.fixture(scope="session")
def played(tmp_path_factory):
    return play_every_kind(tmp_path_factory.getbasetemp())
