"""The agent, on real interfaces in network namespaces made for the test."""

import json
import os
import shutil
import subprocess
from socket import if_nametoindex

import pytest

from tests.harness import objects as o
from tests.harness.berth import BERTH, berth
from tests.harness.checker import annotation
from tests.harness.processes import Process, until
from tests.harness.rig import EXTENDER_ONLY
from tests.harness.wire import Place
from webhook.agent import ethtool


@pytest.fixture
def host(tmp_path):
    """A made-up host with a NIC, a pod's interface and a bridge, and a named namespace with one more NIC."""
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    outer, inner = f"berth-host-{os.getpid()}", f"berth-fast-{os.getpid()}"
    if subprocess.run(["ip", "netns", "add", outer], capture_output=True).returncode:
        pytest.skip("making a network namespace needs privilege")
    try:
        for command in (
            f"netns add {inner}",
            f"-n {outer} link add name eth0 type veth peer name veth1234",
            f"-n {outer} link add name cali99 type veth peer name eth1 netns {inner}",
            f"-n {outer} link add name switch type bridge",
            f"-n {outer} addr add 192.0.2.9/24 dev eth0",
            f"-n {outer} addr add 192.0.2.10/24 dev eth0 label eth0:1",
            f"-n {outer} addr add 169.254.0.9/16 dev eth0",
            f"-n {outer} addr add 203.0.113.1/24 dev switch",
            f"-n {inner} addr add 198.51.100.7/24 dev eth1",
            *(f"-n {outer} link set dev {name} up" for name in ("eth0", "veth1234", "cali99", "switch")),
            f"-n {inner} link set dev eth1 up",
        ):
            subprocess.run(["ip", *command.split()], check=True)
        (tmp_path / "netns").mkdir()
        (tmp_path / "netns" / "fast").symlink_to(f"/var/run/netns/{inner}")
        yield outer, inner
    finally:
        for name in (outer, inner):
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def read(namespace, *flags):
    done = berth("agent", "--once", "--dry-run", *flags, command=("ip", "netns", "exec", namespace, *BERTH))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_it_reports_real_nics_and_leaves_out_pod_and_bridge_interfaces(host):
    outer, _ = host
    until(lambda: any(nic["enabled"] for nic in read(outer)))
    addresses = {"ipv4": ["192.0.2.10", "192.0.2.9"], "ipv6": []}
    assert read(outer) == [{"name": "eth0", "speed": 10000, **addresses, "enabled": True, "netns": "", "netnsPath": ""}]
    assert read(outer, "--exclude=eth*") == []
    (bridge,) = read(outer, "--include=switch", "--default-speed=1234")
    assert (bridge["name"], bridge["speed"]) == ("switch", 1234)


def test_ifb_devices_are_left_out_and_a_bridge_stands_for_its_nic(host):
    outer, _ = host
    commands = [f"link add bwcali{n} up type ifb" for n in range(300)] + ["link set eth0 master switch"]
    subprocess.run(["ip", "-n", outer, "-batch", "-"], input="\n".join(commands), text=True, check=True)
    until(lambda: any(nic["enabled"] for nic in read(outer)))
    assert [nic["name"] for nic in read(outer)] == ["eth0"]
    subprocess.run(["ip", "-n", outer, "address", "flush", "eth0"], check=True)
    until(lambda: [(nic["name"], nic["speed"]) for nic in read(outer)] == [("switch", 10000)])


def test_a_drivers_name_and_statistics_are_read(host):
    driver, statistics = Place(host[0]).call(lambda: (ethtool.driver_of("eth0"), ethtool.statistics_of("eth0")))
    assert driver == "veth" and statistics["peer_ifindex"] == Place(host[0]).call(lambda: if_nametoindex("veth1234"))


def test_macvlans_on_a_nic_are_not_listed_beside_it(host):
    outer, _ = host
    for number in (1, 2):
        if subprocess.run(
            f"ip -n {outer} link add link eth0 name mv{number} type macvlan".split(), capture_output=True
        ).returncode:
            pytest.skip("this kernel has no macvlan")
        for command in (f"addr add 192.0.2.{number}/24 dev mv{number}", f"link set dev mv{number} up"):
            subprocess.run(["ip", "-n", outer, *command.split()], check=True)
    until(lambda: any(nic["enabled"] for nic in read(outer)))
    assert [nic["name"] for nic in read(outer)] == ["eth0"]


def test_a_bound_pod_carries_the_address_that_the_agent_found(rig, host):
    plane, proxy, (_, inner) = rig.plane, rig.proxy(), host
    rig.nodes(1)
    # It stays in this namespace, from which it can reach the API server, and enters the named one.
    flags = [
        "--node=node-0",
        "--include=eth1",
        f"--netns-dir={rig.dir}/netns",
        "--interval=0.2",
        f"--kubeconfig={proxy.kubeconfig}",
    ]
    agent = Process([*BERTH, "agent", *flags], rig.dir / "agent.log")
    rig.callback(agent.kill)
    rig.scheduler(rig.berth(config=EXTENDER_ONLY))
    wish = {o.K + "network_enhancement": '{"namespace_type": "anti_host_ns"}'}
    pod = rig.placed(plane.create(o.routed(o.pod(mbps=9000, annotations=wish))))
    assert [annotation(pod, o.Q + key) for key in ("nic_name", "inet_addr", "netns_path")] == [
        "eth1",
        "198.51.100.7",
        f"{rig.dir}/netns/fast",
    ]

    def count(method):
        return proxy.calls.count((method, "/api/v1/nodes/node-0"))

    until(lambda: count("GET") > 10)
    assert count("PATCH") == 1
    subprocess.run(["ip", "-n", inner, "addr", "add", "198.51.100.8/24", "dev", "eth1"], check=True)
    until(lambda: "198.51.100.8" in annotation(plane.get(o.node("node-0")), "berth.dev/nics"))
    agent.child.terminate()
    assert agent.child.wait(30) == 0
