import pytest

from tests.harness.commands import Offline


@pytest.fixture
def offline(tmp_path):
    return Offline(tmp_path)
