"""The image and the unchanged chart, on a real kubelet and containerd."""

import json

import pytest

from tests.harness import objects as o
from tests.harness.checker import annotation, node_of, required_terms
from tests.harness.processes import until
from tests.node.conftest import SLOW, is_ready
from tests.node.machine import LINKS, NAME

NICS, LABEL = "berth.dev/nics", "berth.dev/largest-nic"


@pytest.fixture(autouse=True)
def not_enforcing(site):
    site.stop_enforcing()


def test_the_probes_pass_and_the_agent_reports_the_nics(site):
    for pod in site.own_pods("server") + site.own_pods("agent"):
        assert is_ready(pod) and pod["status"]["containerStatuses"][0]["restartCount"] == 0
    until(lambda: site.figure(NAME) == 18 + 36, site.node, SLOW)
    nics = json.loads(annotation(site.node(), NICS))
    assert [(nic["ipv4"], nic["speed"]) for nic in nics] == [([link.address], link.mbps) for link in LINKS]


def test_a_pod_reads_the_name_of_its_nic(site):
    name = {"name": "NIC", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{o.Q}nic_name']"}}}
    pod = site.start(o.pod(mbps=30), 'echo "mine is $NIC"; sleep 99999999', env=[name])
    until(lambda: site.logs(pod) == "mine is eth1\n", lambda: site.logs(pod))


def test_no_pod_is_killed_when_its_nic_or_the_inventory_goes_and_the_kubelet_restarts(site):
    plane = site.plane
    # As if a pool of machines with two small NICs were there too, so that the pod needs affinity.
    other = plane.create(
        o.node("other", [o.nic(name, 20) for name in ("eth0", "eth1")]) | {"spec": {"unschedulable": True}}
    )
    until(lambda: site.figure("other"), "the other node to advertise", SLOW)
    pod = site.start(o.pod(mbps=30))
    assert LABEL in json.dumps(required_terms(pod))
    healthy = annotation(site.node(), NICS)

    def set_inventory(text):
        plane.patch(o.node(NAME), {"metadata": {"annotations": {NICS: text}}})

    def survives(what):
        until(lambda: site.node()["metadata"]["labels"][LABEL] != "36", f"Berth to notice {what}", SLOW)
        assert site.survives_a_restart_of_the_kubelet(pod), what

    site.machine.shell("ip link set eth1 down")
    survives("a lost link")
    assert not node_of(site.refused(plane.create(o.pod("new", mbps=30)), "nodes are available"))
    plane.delete(o.pod("new"))

    site.machine.shell("ip link set eth1 up; pkill -STOP -f '[b]erth agent'")
    for what, text in {
        "a speed of -1": healthy.replace('"speed":40', '"speed":-1'),
        "a malformed inventory": "[{",
        "no inventory": None,
    }.items():
        set_inventory(healthy)
        until(lambda: site.node()["metadata"]["labels"][LABEL] == "36", "the label to be restored", SLOW)
        set_inventory(text)
        survives(what)
    site.machine.shell("pkill -CONT -f '[b]erth agent'")
    plane.delete(other)
