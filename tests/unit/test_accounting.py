"""Each requested Mbps counts, whichever container asks and whatever the NIC is now called."""

import socket
from types import SimpleNamespace

import psutil
import pytest

from tests.harness import objects as o
from tests.harness.offline import admit, annotations, cache_of, mutated
from tests.harness.shared import fault
from webhook.agent import interfaces
from webhook.agent.devices import Device
from webhook.domain.fit import NO_ROOM, check_demand
from webhook.domain.inventories import REPORT
from webhook.domain.nics import cannot_pack
from webhook.inspection.findings import audit

DECLARED = {o.Q + "quantity-from-qrm-declaration": "true"}


def kinds_found(*cluster):
    return {finding.kind for finding in audit(cache_of(cluster), {})}


def fit(pod, *cluster):
    cache = cache_of(cluster)
    return check_demand(cache.node_info("n"), cache.read_pod(pod).demand)


def test_a_renamed_nic_is_not_sold_again():
    running = o.pod("old", mbps=9000, nodeName="n", annotations={o.Q + "nic_name": "eth0"})
    renamed = o.node("n", [o.nic("ens5")])
    assert fit(o.pod(mbps=1), renamed, running) == NO_ROOM
    second = o.pod("new", mbps=9000, nodeName="n", annotations={o.Q + "nic_name": "ens5"})
    assert "oversold_nic" in kinds_found(renamed, running, second)


@pytest.mark.parametrize("labels", [{}, {"berth.dev/inject": "false"}])
def test_a_native_sidecar_counts_and_the_key_stays_the_main_containers(labels):
    sidecar = {**o.container("mover", 8000), "restartPolicy": "Always"}
    pod = mutated(o.pod(labels=labels, mbps=100, initContainers=[sidecar]))
    assert cache_of().read_pod(pod).demand.mbps == 8100
    assert annotations(pod).get(o.Q + "net_bandwidth", "100") == "100"
    running = {**pod, "metadata": pod["metadata"] | {"name": "first"}, "spec": pod["spec"] | {"nodeName": "n"}}
    assert fit(pod, o.node("n", [o.nic()]), running) == NO_ROOM


@pytest.mark.parametrize(("requests", "oversold"), [([8000] * 3, True), ([5000] * 3, True), ([8000] * 2, False)])
def test_the_audit_finds_requests_that_no_assignment_to_nics_can_hold(requests, oversold):
    pods = [o.pod(f"p{n}", mbps=mbps, nodeName="n") for n, mbps in enumerate(requests)]
    assert ("oversold_nic" in kinds_found(o.node("n", o.TWO_NICS), *pods)) == oversold
    assert cannot_pack(requests, [9000, 9000]) == oversold


def test_the_recorded_snapshots():
    assert "oversold_nic" in kinds_found(*fault("oversold-two-nics.yaml"))
    assert "shared_node" not in kinds_found(*fault("shared-vineyard.yaml"))


def test_a_declared_quantity_is_free_only_on_katalysts_nodes():
    cache = cache_of([o.node("n", [o.nic()]), o.pod("old", mbps=9000, nodeName="n", annotations=DECLARED)])
    node, demand = cache.node_info("n"), cache.read_pod(o.pod(mbps=9000)).demand
    assert check_demand(node, demand) == NO_ROOM
    katalysts = node._replace(inventory=node.inventory._replace(source=REPORT))
    assert [nic.id for nic in check_demand(katalysts, demand)] == ["eth0"]


@pytest.mark.parametrize(
    ("pod", "warning"),
    [
        (o.pod(mbps=100, hostNetwork=True), "no effect on a hostNetwork pod"),
        (o.pod(mbps="100M"), "is in Mbps"),
        (o.pod(mbps="1G"), "write 1k"),
    ],
)
def test_a_request_that_cannot_work_gets_a_warning(pod, warning):
    assert warning in " ".join(admit(pod, config={"network": {"shape": True}}).warnings)
    assert not admit(o.pod(mbps="1k"), config={"network": {"shape": True}}).warnings


def device(name, *kind_and_lower, **more):
    return Device(0, name, *kind_and_lower, **more)


BOND = [device("bond0", "bond"), device("eth0", master=1), device("eth1", master=1)]


@pytest.mark.parametrize(
    ("devices", "with_address", "netns", "listed"),
    [
        ([device("eth0"), device("mv0", "macvlan", 1), device("mv1", "macvlan", 1)], "eth0 mv0 mv1", "", "eth0"),
        ([device("eth0"), device("eth0.7", "vlan", 1), device("eth1")], "eth0.7 eth1", "", "eth0.7 eth1"),
        ([*BOND, device("v", "vlan", 1)], "bond0 v", "", "bond0"),
        ([device("eth1"), device("mv0", "macvlan", 1, lower_is_elsewhere=True)], "eth1 mv0", "fast", "eth1"),
    ],
)
def test_the_agent_lists_each_link_once(monkeypatch, devices, with_address, netns, listed):
    by_name = {each.name: each._replace(index_number=number) for number, each in enumerate(devices, 1)}
    address = SimpleNamespace(family=socket.AF_INET, address="192.0.2.1")
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {name: [address] for name in with_address.split()})
    monkeypatch.setattr(psutil, "net_if_stats", lambda: dict.fromkeys(by_name, SimpleNamespace(speed=1000, isup=True)))
    monkeypatch.setattr(interfaces.ethtool, "driver_of", lambda _: "")
    found = interfaces.read_here(interfaces.Selection(), by_name, netns)
    assert [each.interface.name for each in found] == listed.split()
