"""What `make release` pushed to a real registry, and a new installation from there."""

import json
import shutil
import zipfile

from tests.harness import objects as o
from tests.harness.checker import annotation, node_of
from tests.harness.checkout import git
from tests.harness.processes import free_port, until
from tests.node.build import buildah
from tests.node.conftest import SLOW
from tests.node.machine import NAME
from tests.node.registry import CHECKOUT, REGISTRY, STORE, release
from webhook import __version__

IMAGE = f"{REGISTRY}/berth:{__version__}"


def test_a_worker_runs_on_the_released_chart_and_image(site):
    site.upgrade()
    pods = site.own_pods("server") + site.own_pods("agent")
    assert [pod["spec"]["containers"][0]["image"] for pod in pods] == [IMAGE, IMAGE]
    assert "containerd" in site.registry.output()
    until(lambda: site.figure(NAME) == 18, site.node, SLOW)
    worker = site.start(o.worker(mbps=10))
    assert (node_of(worker), annotation(worker, o.Q + "nic_name")) == (NAME, "eth0")
    until(lambda: worker["metadata"]["uid"] in annotation(site.node(), "berth.dev/enforcement"), site.node, SLOW)
    status = site.shell("berth status")
    assert f"Version: {__version__}\n" in status and "enforced on 1 of 1 nodes" in status


def test_the_image_and_the_wheel_name_their_version():
    labels = json.loads(buildah("inspect", "--type=image", IMAGE))["OCIv1"]["config"]["Labels"]
    assert labels["org.opencontainers.image.version"] == __version__
    assert labels["org.opencontainers.image.revision"] == git(CHECKOUT, "rev-parse", "HEAD").strip()
    with zipfile.ZipFile(CHECKOUT / "dist" / f"berth_webhook-{__version__}-py3-none-any.whl") as wheel:
        assert __version__ in wheel.read("webhook/__init__.py").decode()


def test_a_version_that_exists_or_may_exist_is_not_released_again(site):
    assert f"{IMAGE} exists" in release().stderr
    repositories = STORE / "docker/registry/v2/repositories"
    shutil.copytree(repositories / "platform/charts", repositories / "only/charts")
    assert f"only/charts/berth:{__version__} exists" in release(REGISTRY.replace("platform", "only")).stderr
    assert "cannot tell whether" in release(f"127.0.0.1:{free_port()}/platform").stderr
