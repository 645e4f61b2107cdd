import gc
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import forks
from tests.harness.berth import generate_certs
from tests.harness.plane import ControlPlane
from tests.harness.rig import Rig

_ALWAYS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=300, **_ALWAYS)
settings.register_profile("quick", derandomize=True, max_examples=100, **_ALWAYS)
settings.register_profile("fuzz", max_examples=10_000, **_ALWAYS)
settings.load_profile("seeded")

# The tests start thousands of short processes. These settings make each cheaper.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")
os.environ.setdefault("GODEBUG", "madvdontneed=0")
os.environ.setdefault("ETCD_UNSAFE_NO_FSYNC", "true")
os.environ.setdefault("ETCD_BACKEND_BATCH_INTERVAL", "2s")
os.environ.setdefault("ETCD_BACKEND_BATCH_LIMIT", "50")
os.environ.setdefault("ETCD_HEARTBEAT_INTERVAL", "300")
os.environ.setdefault("ETCD_ELECTION_TIMEOUT", "1500")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
forks.enable()


def pytest_collection_modifyitems(items):
    """Within a folder, the files with most slow tests go first, so that no process is left with one at the end."""
    folders = list(dict.fromkeys(item.path.parent for item in items))
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (folders.index(item.path.parent), -slow[item.path]))


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def certs(tmp_path_factory):
    return generate_certs(tmp_path_factory.mktemp("certs"))


@pytest.fixture(scope="package")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        yield plane


@pytest.fixture
def plane(control_plane):
    yield control_plane
    control_plane.reset()


@pytest.fixture
def rig(plane, tmp_path, certs):
    with Rig(plane, tmp_path, certs) as rig:
        yield rig
    for server in rig.servers:
        assert "crashed" not in server.output(), server.output()
