"""Guarantees 1 to 3 under bursts, rivals and crashes. The webhook is off, so anti-affinity cannot help."""

import json
import random
import signal
import time

import pytest

from tests.harness import objects as o
from tests.harness.altered import altered
from tests.harness.checker import Checker, Layout, annotation, mbps_of, node_of
from tests.harness.processes import until
from tests.harness.rig import EXTENDER_ONLY
from tests.harness.shared import shared

SCHEDULERS = ("first", "second")


def start(rig, replicas, claims, **settings):
    servers = rig.replicas(
        replicas, config=EXTENDER_ONLY, **settings, **({} if claims else {"command": altered("no-claims")})
    )
    for name in SCHEDULERS:
        rig.scheduler(*servers, name=name)
        rig.plane.delete(rig.placed(rig.plane.create(o.routed(o.pod(f"is-{name}-up", schedulerName=name)))))
    return servers


def until_nothing_fits(plane, nodes, nics=None):
    until(lambda: not Layout(plane.pods(), nics).stuck(nodes), lambda: Layout(plane.pods(), nics).stuck(nodes), 120)


@pytest.mark.parametrize(("claims", "unwell"), [(True, False), (False, False), (True, True)])
@pytest.mark.slow
def test_no_exclusive_node_is_ever_shared(rig, claims, unwell):
    plane, dice = rig.plane, random.Random(3)
    nodes = rig.nodes(100)
    one, two, three = start(rig, 3, claims, kubeconfig=rig.proxy().unwell().kubeconfig if unwell else None)
    modes = dice.choices(["Exclusive", "Shared"], [3, 1], k=300)
    workers = [
        o.routed(o.worker(f"w-{n}", f"team-{n % 10}", mode, schedulerName=SCHEDULERS[n // 10 % 2]))
        for n, mode in enumerate(modes)
    ]
    with Checker(plane) as checker:
        plane.create_all(workers[:60])
        until(lambda: checker.binds >= 5)
        one.kill()
        one.start()
        plane.create_all(workers[60:120])
        two.signal(signal.SIGSTOP)
        plane.create_all(workers[120:200])
        plane.restart_api_server()
        two.signal(signal.SIGCONT)
        three.kill()
        three.start()
        plane.create_all(workers[200:])
        until_nothing_fits(plane, nodes)
        # A second rush, with every waiting pod after the same few nodes.
        for pod in dice.sample([pod for pod in plane.pods() if node_of(pod)], 60):
            plane.delete(pod)
        freed = time.monotonic()
        one.ready().kill()
        until_nothing_fits(plane, nodes)
        print(f"unwell={unwell}: refilled in {time.monotonic() - freed:.1f} s")
    print(f"claims={claims}: {checker.binds} binds, {len(checker.violations)} nodes shared")
    assert checker.binds > 100
    assert bool(checker.violations) != claims, checker.violations


def from_annotation(rig):
    nics = [o.nic("eth0", 25000), o.nic("eth1", 10000, "198.51.100.1", netns="ns2", netnsPath="/var/run/netns/ns2")]
    return {node: {"eth0": 22500, "eth1": 9000} for node in rig.nodes(8, nics=nics)}


def from_katalyst(rig):
    rig.plane.install_crd(shared("crds/katalyst-cnr.yaml"))
    example = shared("cases/cnr-example.yaml")
    nodes = rig.nodes(8)
    for node in nodes:
        report = rig.plane.create({**example, "metadata": {"name": node}})
        rig.plane.patch(report, {"status": example["status"]}, "/status")
    return {node: {"eth0": 14000, "eth1": 8000} for node in nodes}  # What its own allocations leave.


@pytest.mark.parametrize(
    ("inventory", "claims", "unwell"),
    [
        (from_annotation, True, False),
        (from_katalyst, True, False),
        (from_annotation, False, False),
        (from_annotation, True, True),
    ],
)
def test_no_nic_is_ever_oversold(rig, inventory, claims, unwell):
    plane, dice = rig.plane, random.Random(5)
    nics = inventory(rig)
    proxy = rig.proxy(delay=0.5)
    doomed, _ = start(rig, 2, claims, kubeconfig=(proxy.unwell() if unwell else proxy).kubeconfig)
    pods = []
    for number in range(120):
        wish = dice.choice(["host_ns", "anti_host_ns", "host_ns_preferred", "anti_host_ns_preferred"])
        notes = {o.K + "network_enhancement": json.dumps({"namespace_type": wish}), o.K + "net_class_id": str(number)}
        mbps = dice.choice([500, 1500, 3000, 5000, 7000, 13000])
        pod = o.pod(f"p-{number}", f"team-{number % 3}", None, notes, mbps, schedulerName=SCHEDULERS[number % 2])
        pods.append(o.routed(pod))
    with Checker(plane, nics) as checker:
        plane.create_all(pods[:80])
        until(lambda: checker.binds >= 25)
        doomed.kill()
        plane.create_all(pods[80:])
        until_nothing_fits(plane, nics, nics)
        for pod in dice.sample([pod for pod in plane.pods() if node_of(pod)], 20):
            plane.delete(pod)
        freed = time.monotonic()
        until_nothing_fits(plane, nics, nics)
        print(f"unwell={unwell}: refilled in {time.monotonic() - freed:.1f} s")
    print(f"claims={claims}: {checker.binds} binds, {len(checker.violations)} NICs oversold")
    assert bool(checker.violations) != claims, checker.violations

    addresses = {
        "eth0": {"inet_addr": "192.0.2.1"},
        "eth1": {"inet_addr": "198.51.100.1", "netns_path": "/var/run/netns/ns2"},
    }
    for pod in filter(node_of, plane.pods()):
        nic, wish = (
            annotation(pod, o.Q + "nic_name"),
            json.loads(annotation(pod, o.K + "network_enhancement"))["namespace_type"],
        )
        assert nic == {"host_ns": "eth0", "anti_host_ns": "eth1"}.get(wish, nic)
        wanted = {
            "nic_name": nic,
            "net_bandwidth": str(mbps_of(pod)),
            "netcls_id": annotation(pod, o.K + "net_class_id"),
        }
        if inventory is from_annotation:
            wanted |= {"inet_addr_ipv6": "", **addresses[nic]}
        assert {
            k.removeprefix(o.Q): v for k, v in pod["metadata"]["annotations"].items() if k.startswith(o.Q)
        } == wanted
