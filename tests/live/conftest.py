import pytest

from tests.harness.wire import Wire, lacking


@pytest.fixture
def wire(plane, tmp_path):
    if reason := lacking():
        pytest.skip(reason)
    with Wire(plane, tmp_path) as wire:
        yield wire
    assert "Traceback" not in "".join(log.read_text() for log in tmp_path.glob("agent-*.log"))
