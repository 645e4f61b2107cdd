"""The route `resource` beside the default one: changing between them, and removing Berth."""

import base64
import json

import yaml

from tests.harness import objects as o
from tests.harness.checker import Checker, annotation, node_of
from tests.harness.kubelet import project
from tests.harness.site import NAMESPACE, install_with_two_schedulers


def add_the_extenders(site):
    """To the default scheduler, as docs/install.md says."""
    project(site.dir / "client", {name: base64.b64decode(data) for name, data in site.secret()["data"].items()})
    url, folder = f"https://berth.{NAMESPACE}.svc:8444", site.dir / "client"
    printed = site.run("scheduler-config", "--url", url, "--cert-dir", folder).stdout
    site.schedulers[0].kill()
    site.plane.scheduler(site.kubelet.resolve(yaml.safe_load(printed)))


def route_of(pod):
    return "resource" if "berth.dev/placement" in json.dumps(pod["spec"]) else "binding"


def test_changing_route_either_way_and_removing_strand_no_pod(bare_site):
    site, plane = bare_site, bare_site.plane
    install_with_two_schedulers(site, replicas=1)
    add_the_extenders(site)
    nics = {}

    def add_node(pool):
        plane.create(o.node(pool, [o.nic()], {"pool": pool}))
        nics[pool] = {"eth0": 9000}

    def wanting(pool, **spec):
        return plane.create(o.worker(pool, mbps=8000, nodeSelector={"pool": pool}, **spec))

    with Checker(plane, nics) as checker:
        for old, new in (("binding", "resource"), ("resource", "binding")):
            early = site.refused(wanting(f"early-{new}"), "nodes are available")
            site.follow("Changing the route", before=f"route={new}\n")
            site.settle()
            pods = [early, wanting(f"fresh-{new}"), wanting(f"other-{new}", schedulerName="second")]
            for pod in pods:
                add_node(pod["metadata"]["name"])
            assert [route_of(pod) for pod in pods] == [old, new, "binding"]
            assert [annotation(site.placed(pod), o.Q + "nic_name") for pod in pods] == ["eth0"] * 3
    assert not checker.violations

    waiting = plane.create(o.worker("waiting", nodeSelector={"pool": "last"}))
    site.remove()
    add_node("last")
    assert node_of(site.placed(waiting)) == "last"
    for node in plane.items("/api/v1/nodes"):
        node["metadata"].pop("managedFields")
        node["metadata"].get("annotations", {}).pop("berth.dev/nics", None)
        assert "berth.dev" not in json.dumps(node) and o.BANDWIDTH not in json.dumps(node)
    assert not plane.items("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies")
