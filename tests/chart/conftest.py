import pytest

from tests.harness import objects as o
from tests.harness.kubelet import Kubelet
from tests.harness.site import NAMESPACE, new_site


@pytest.fixture
def bare_site(tmp_path, certs):
    with new_site(tmp_path, certs, audit=True) as site:
        yield site


@pytest.fixture
def site(bare_site):
    bare_site.nodes(3, nics=[o.nic()])
    bare_site.cluster_scheduler = bare_site.plane.scheduler()
    bare_site.kubelet = bare_site.enter_context(Kubelet(bare_site.plane, NAMESPACE, bare_site.dir))
    yield bare_site
    assert bare_site.uninstalled or not bare_site.forbidden()
    assert not [pod for pod in bare_site.kubelet.history if pod.process and "crashed" in pod.process.output()]
