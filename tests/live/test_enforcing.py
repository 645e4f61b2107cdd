"""The enforcing agent, with the real API server, the real kernel and real packets. Rates are in test_shapes.py."""

import ctypes
import json
import os
import shutil
import socket
import struct
from fcntl import ioctl

import pytest

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.checker import annotation
from tests.harness.processes import until
from tests.harness.shapes import REQUEST, Shape, build
from tests.harness.wire import (
    LEVEL_CLASSES,
    NODE,
    NODE_CLASS,
    OVERLAY_PEER,
    PEER,
    PEER6,
    SECOND_PEER,
    UNCLASSIFIED_CLASS,
)

QUICK = "--interval=0.3"
SHARED = LEVEL_CLASSES["shared_cores"]


def rate_for(mbps):
    return f"{mbps * 1090}Kbit"


def listed(wire):
    return {
        nic["name"]: nic["enabled"]
        for nic in json.loads(annotation(wire.plane.get(o.node(NODE)), "berth.dev/nics") or "[]")
    }


def cli(wire, *arguments):
    return berth(*arguments, f"--kubeconfig={wire.plane.kubeconfig}").stdout


def test_every_sort_of_pod_sends_in_its_own_class_and_the_node_in_its_reserved_one(wire):
    wire.config.write_text(json.dumps({"network": {"reservedBandwidth": 7}, "qos": o.OPEN_GUARDS}))
    routed, bridged = wire.pod("routed", 11), wire.pod("bridged", 12, bridged=True)
    layouts = [(driver, qos) for driver in ("cgroupfs", "systemd") for qos in ("burstable", "")]
    on_host = {mbps: wire.host_pod(f"host-{mbps}", mbps, *layout) for mbps, layout in enumerate(layouts, 1)}
    by_level = {level: wire.pod(level.replace("_", "-"), level=level) for level in LEVEL_CLASSES}
    cheap, proxy = wire.host_pod("cheap", level="reclaimed_cores"), wire.host_pod("proxy", namespace="kube-system")
    wire.plane.create(o.pod("elsewhere", mbps=50, nodeName="another"))
    wire.start_agent()
    assert len(wire.until_guaranteed(routed, bridged, *on_host.values())["pods"]) == 6

    for target in ({}, {"target": PEER6}, {"target": OVERLAY_PEER}):
        assert wire.rate_taken(routed.place, **target) == rate_for(11), target
        assert wire.rate_taken(on_host[1].place, **target) == rate_for(1), target
        assert wire.class_taken(wire.node, **target) == NODE_CLASS, target
    assert [wire.rate_taken(pod.place) for pod in on_host.values()] == list(map(rate_for, on_host))
    assert wire.rate_taken(bridged.place) == rate_for(12)
    wire.node.sh(
        "nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority srcnat; }; add rule ip nat out masquerade'"
    )
    assert wire.rate_taken(bridged.place) == rate_for(12)
    assert {level: wire.class_taken(pod.place) for level, pod in by_level.items()} == LEVEL_CLASSES
    assert (wire.class_taken(cheap.place), wire.class_taken(proxy.place)) == (
        LEVEL_CLASSES["reclaimed_cores"],
        NODE_CLASS,
    )

    classes = wire.classes()
    assert [classes[minor]["prio"] for minor in LEVEL_CLASSES.values()] == ["0", "1", "2", "3"]
    assert classes["1"]["rate"] == "97Mbit" and int(classes[NODE_CLASS]["rate"].removesuffix("Kbit")) >= 7000
    assert {each["ceil"] for each in classes.values()} == {"97Mbit"}
    labels = "shared_cores", "default", "eth0", NODE, "routed"
    until(lambda: wire.metrics()["berth_pod_sent_bytes_total", *labels] >= 90_000)
    metrics = wire.metrics()
    assert [
        metrics[f"berth_pod_{name}", *labels] for name in ("requested_mbps", "guaranteed_mbps", "dropped_packets_total")
    ] == [11, 11, 0]
    assert metrics["berth_level_requested_mbps", "shared_cores", "eth0", NODE] == 33
    assert metrics["berth_agent_enforced", NODE] == 1
    until(lambda: wire.metrics()["berth_level_sent_bytes_total", "reclaimed_cores", "eth0", NODE] >= 60_000)
    assert f"{NODE}: enforced" in cli(wire, "status")
    assert "11 Mbps are guaranteed on eth0, and it borrows what is idle as shared_cores" in cli(
        wire, "explain", "routed"
    )


def test_a_pod_cannot_pick_a_better_class(wire):
    wire.config.write_text('{"qos": {"allowedNamespaces": {"system_cores": ["infra"]}}}')
    rich = wire.pod("rich", 50)
    forged = {o.LEVEL: "system_cores", o.Q + "net_bandwidth": "50", o.Q + "netcls_id": "12451888"}
    forged["berth.dev/allocation"] = '{"v":1,"nic":"eth0","mbps":50}'
    cheats = wire.pod("cheat", annotations=forged), wire.host_pod("host-cheat", annotations=forged)
    small = wire.pod("small", 1, annotations=forged)
    wire.start_agent()
    wire.until_guaranteed(rich, small)
    wire.node.sh("echo 0 >/proc/sys/net/ipv4/ip_forward_update_priority")
    riches = 0xBE0000 + int(wire.class_taken(rich.place), 16)
    for priority in (riches, 0xBE0000, 0xBE0030, 6):  # be:0 would skip the classes altogether.
        for target in ({}, {"target": PEER6}, {"target": OVERLAY_PEER}):
            assert [wire.class_taken(pod.place, priority=priority, mark=riches, **target) for pod in cheats] == [
                SHARED
            ] * 2
        assert wire.class_taken(wire.node, priority=priority) == NODE_CLASS
    assert wire.rate_taken(small.place, priority=riches) == rate_for(1)


def test_from_a_cgroup_namespace_of_its_own_it_still_matches_pods_on_the_hosts_network(wire):
    pods = [wire.host_pod("burstable", 5), wire.host_pod("guaranteed", 6, qos="")]
    agent = wire.start_agent(in_cgroup=wire.cgroup("0" * 36, qos=""))
    wire.until_guaranteed(*pods)
    assert [wire.rate_taken(pod.place) for pod in pods] == [rate_for(5), rate_for(6)]
    agent.kill()
    wire.start_agent(in_cgroup=wire.cgroup("1" * 36))
    wire.until_reported(lambda report: "QoS class Guaranteed" in report["pods"][pods[1].uid].get("problem", ""))
    assert wire.rate_taken(pods[0].place) == rate_for(5)


def test_a_reused_address_does_not_inherit_a_class_and_a_pod_that_has_gone_leaves_nothing(wire):
    empty = wire.kernel_state()
    wire.start_agent(QUICK)
    assert wire.until_reported(lambda report: report.get("nics"))["idle"] and wire.kernel_state() == empty
    second = wire.create_pod("second", level="reclaimed_cores")  # It is the older pod, but gets the address later.
    first, on_host = wire.pod("first", 30), wire.host_pod("on-host", 20)
    wire.until_guaranteed(first, on_host)
    # Its sandbox is gone, but its status still has the address.
    wire.plane.patch(
        first.obj, {"status": {"conditions": [{"type": "PodReadyToStartContainers", "status": "False"}]}}, "/status"
    )
    wire.until_reported(lambda report: first.uid not in report["pods"])
    assert wire.class_taken(first.place) == UNCLASSIFIED_CLASS
    wire.plane.patch(first.obj, {"status": {"conditions": []}}, "/status")
    wire.until_guaranteed(first)
    wire.show_addresses(second, first.addresses)
    wire.until_reported(lambda report: first.uid not in report["pods"])
    assert wire.class_taken(first.place) == LEVEL_CLASSES["reclaimed_cores"]
    wire.plane.delete(first.obj)
    wire.plane.delete(second)
    wire.plane.patch(on_host.obj, {"status": {"phase": "Succeeded"}}, "/status")
    until(lambda: wire.kernel_state(without="veth2") == empty, wire.kernel_state)


def test_shaping_caps_a_pod_and_follows_the_config(wire):
    pods = wire.pod("routed", 10), wire.host_pod("on-host", 20)
    wire.start_agent(QUICK)
    wire.until_guaranteed(*pods)
    wire.config.write_text("network: {shape: nonsense}")
    wire.agent.wait_for(lambda: "the previous config is still in use" in wire.agent.output(), "the error")
    wire.config.write_text("network: {shape: true}")
    wire.until_reported(lambda report: all(each.get("capped") for each in report["pods"].values()))
    classes = wire.classes()
    assert [classes[wire.class_taken(pod.place)]["ceil"] for pod in pods] == [rate_for(10), rate_for(20)]
    assert "and it is capped there" in cli(wire, "explain", "on-host")


def test_only_the_default_routes_nic_is_sold_and_a_pod_on_the_wrong_nic_is_reported(wire):
    wire.add_nic(1)
    assert [nic["name"] for nic in json.loads(wire.once("--dry-run").stdout)] == ["eth0", "eth1"]
    wire.pod("cheap", level="reclaimed_cores")
    agent = wire.start_agent(QUICK, "--default-speed=0")  # So each NIC has a speed of its own.
    wire.until_reported(lambda report: report.get("nics") == {"eth0": {"mbps": 9700}})
    assert listed(wire) == {"eth0": True} and wire.classes() and not wire.classes("eth1")
    agent.kill()

    pod = wire.host_pod("given-eth1", 40, nic="eth1")
    wire.start_agent(QUICK, "--include=eth*")
    wire.until_guaranteed(pod)
    assert listed(wire) == {"eth0": True, "eth1": True}
    assert (wire.rate_taken(pod.place, "eth1", target=SECOND_PEER), wire.rate_taken(pod.place)) == (
        rate_for(40),
        "8Kbit",
    )
    until(lambda: pod.place.send(1100) or "problem" in wire.report()["pods"][pod.uid])
    assert "pod default/given-eth1: it sends on eth0, not on eth1" in cli(wire, "status")
    assert json.loads(cli(wire, "explain", "given-eth1", "-o", "json"))["bandwidth"]["enforced"] is False
    until(lambda: pod.place.send(1100, SECOND_PEER) or "problem" not in wire.report()["pods"][pod.uid])


def test_the_classes_outlive_the_agent_and_the_api_server_and_what_is_flushed_is_repaired(wire):
    pod = wire.pod("p", 30)
    agent = wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    minor = wire.class_taken(pod.place)
    agent.kill()
    assert wire.class_taken(pod.place) == minor

    wire.api.refuse = lambda *_: 503
    agent = wire.start_agent(QUICK)
    agent.wait_for(lambda: "watch failed" in agent.output(), "the agent to try")
    assert wire.class_taken(pod.place) == minor
    assert wire.metrics()["berth_agent_enforced", NODE] == 0, "it has read nothing back yet"
    wire.api.refuse = lambda *_: None
    until(lambda: wire.metrics()["berth_agent_enforced", NODE])
    assert wire.classes()[minor]["sent"] >= 90_000, "the class was not made again"

    wire.api.refuse, wire.api.silent = lambda *_: 503, True
    rules, rate, delete_class = wire.rules(), rate_for(30), f"tc class delete dev eth0 classid be:{minor}"
    for damage in (
        "nft flush ruleset",
        "nft flush chain inet berth forwarded",
        f"nft delete element inet berth ipv4 {{ {pod.addresses[0]} }}",
        "tc qdisc delete dev eth0 root",
        # A class that has a filter cannot be deleted, and the agent can put the filter back between the two commands.
        f"for try in 1 2 3 4 5; do tc filter delete dev eth0 parent be:; {delete_class} && exit; done; false",
        "nft flush chain inet berth-in classify",
        f"tc class change dev eth0 parent be:1 classid be:{minor} htb rate 1mbit",
    ):
        wire.node.sh(damage)
        until(
            lambda: wire.rules() == rules and wire.classes().get(minor, {}).get("rate") == rate,
            damage,
        )
    assert wire.class_taken(pod.place) == minor
    agent.child.terminate()
    assert agent.child.wait(30) == 0 and minor in wire.classes()


def set_speed(place, name, mbps):
    def ask_ethtool():
        command = ctypes.create_string_buffer(struct.pack("IIIHB", 2, 0, 0, mbps, 1), 44)  # ETHTOOL_SSET, full duplex.
        with socket.socket() as kernel:
            ioctl(kernel, 0x8946, struct.pack("16sP16x", name.encode(), ctypes.addressof(command)))

    place.call(ask_ethtool)


def test_it_follows_a_nic_that_changes_speed_or_goes_down(wire):
    def open_tap():
        handle = os.open("/dev/net/tun", os.O_RDWR)
        ioctl(handle, 0x400454CA, struct.pack("16sH22x", b"eth7", 0x1002))  # TUNSETIFF: a tap, whose speed can be set.
        return handle

    wire.callback(os.close, wire.node.call(open_tap))
    up = "ip link set eth7 up", "ip route replace default via 198.51.100.1"
    wire.node.sh("ip -6 route delete default", "ip address add 198.51.100.10/24 dev eth7", *up)
    set_speed(wire.node, "eth7", 1000)
    pod, stray = wire.pod("p", 200, nic="eth7"), wire.pod("stray", 800, nic=None)
    wire.start_agent(QUICK)
    report = wire.until_guaranteed(pod)
    assert report["nics"] == {"eth7": {"mbps": 970}} and "has no room for it" in report["pods"][stray.uid]["problem"]
    set_speed(wire.node, "eth7", 100)
    own = wire.until_reported(lambda report: report["nics"] == {"eth7": {"mbps": 97}})["pods"][pod.uid]
    assert 90 < own["mbps"] < 93 and own["problem"].startswith("pods request 200 Mbps of eth7")
    wire.node.sh("ip link set eth7 down")
    wire.until_reported(lambda report: "it is down" in report["pods"][pod.uid].get("problem", ""))
    assert listed(wire) == {"eth7": False} and "eth7: it is down" in cli(wire, "status")
    set_speed(wire.node, "eth7", 2000)
    wire.node.sh(*up)
    wire.until_guaranteed(pod, stray)
    assert {"218Mbit", "872Mbit"} <= {each["rate"] for each in wire.classes("eth7").values()}


def failing(folder, program, when, message):
    """A `program` that answers as on a kernel without a module, if its input or arguments have the text `when`."""
    (path := folder / program).write_text(
        f'#!/bin/sh\ninput=$(cat)\ncase "$* $input" in *"{when}"*) echo "{message}" >&2; exit 1;; esac\n'
        f'printf "%s\\n" "$input" | {shutil.which(program)} "$@"\n'
    )
    path.chmod(0o755)
    return {"env": {"PATH": f"{folder}:{os.environ['PATH']}"}}


NO_MODULE = "Error: Could not process rule: No such file or directory"
OBSTACLES = {
    "has an ingress qdisc": lambda wire: (
        wire.node.sh("tc qdisc add dev eth0 root handle 1: htb", "tc qdisc add dev eth0 ingress") or {}
    ),
    "sch_htb is needed": lambda wire: failing(wire.dir, "tc", " htb", "Error: Specified qdisc kind is unknown."),
    "tc said: Error: No queue": lambda wire: failing(wire.dir, "tc", "qdisc replace", "Error: No queue"),
    "may lack an nftables module": lambda wire: failing(wire.dir, "nft", "chain forwarded", NO_MODULE),
    "the capability NET_ADMIN": lambda wire: {"before": ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]},
    "no NIC has the default route": lambda wire: (
        wire.node.sh("ip route delete default; ip -6 route delete default") or {}
    ),
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_what_cannot_be_enforced_is_reported_and_left_unchanged(wire, cause):
    wire.host_pod("p", 10)
    how, before = OBSTACLES[cause](wire), wire.kernel_state()
    done = wire.once("--enforce", "--once", **how)
    assert done.returncode == 1 and cause in done.stdout + done.stderr
    assert wire.kernel_state() == before
    (node,) = json.loads(cli(wire, "status", "-o", "json"))["nodes"]
    assert not node["enforcement"]["enforced"] and cause in node["enforcement"]["reason"]


@pytest.mark.parametrize("cause", ["the node has cgroup v1", "the kernel lacks the module nft_socket"])
def test_a_pod_on_the_hosts_network_that_cannot_be_matched_is_reported_and_the_others_are_served(wire, cause):
    routed, on_host = wire.pod("routed", 10), wire.host_pod("on-host", 20)
    how = {"cgroup_v2": False} if "v1" in cause else failing(wire.dir, "nft", "socket cgroupv2", NO_MODULE)
    assert wire.once("--enforce", "--once", **how).returncode == 0
    assert f"0 of 20 Mbps are guaranteed: it uses the host's network, and {cause}" in cli(wire, "explain", "on-host")
    assert (wire.rate_taken(routed.place), wire.class_taken(on_host.place)) == (rate_for(10), NODE_CLASS)


@pytest.mark.parametrize(("program", "when"), [("ip", "type ifb"), ("nft", "fwd to")])
def test_where_receiving_cannot_be_shaped_that_is_reported_and_sending_still_is(wire, program, when):
    pod = wire.pod("p", 10)
    assert wire.once("--enforce", "--once", **failing(wire.dir, program, when, NO_MODULE)).returncode == 0
    assert wire.rate_taken(pod.place) == rate_for(10) and "berth-in" not in str(wire.kernel_state())
    assert "enforced for sending, but not for receiving: eth0: " in cli(wire, "status")
    assert "For receiving, 0 of 10 Mbps are guaranteed" in cli(wire, "explain", "p")


def test_a_static_pod_on_the_hosts_network_gets_its_class(wire):
    own = "0123456789abcdef" * 2
    obj = wire.create_pod("static", 10, hostNetwork=True, annotations={"kubernetes.io/config.mirror": own})
    place = wire.node._replace(cgroup=wire.cgroup(own))
    assert wire.once("--enforce", "--once").returncode == 0
    assert wire.rate_taken(place) == rate_for(10) and wire.report()["pods"][obj["metadata"]["uid"]]["mbps"] == 10


KARPENTERS = "karpenter.k8s.aws/instance-network-bandwidth"


@pytest.mark.parametrize("flags", [["--enforce"], ["--enforce", "--include=eth*"], []], ids=" ".join)
def test_a_shared_limit_is_sold_once_at_the_speed_that_ranks_first(wire, flags):
    def sold():
        assert wire.once("--once", "--default-speed=0", *flags).returncode == 0
        (node,) = json.loads(cli(wire, "status", "-o", "json", f"--config={wire.config}"))["nodes"]
        return [nic["allocatable"] for nic in node["nics"]], node["enforcement"]["links"]

    def link(speed, source):
        return [{"nic": "eth0", "speed": speed, "source": source, "devices": ["eth0", "eth1"]}] * bool(flags)

    wire.add_nic(1)
    wire.plane.patch(o.node(NODE), {"metadata": {"labels": {KARPENTERS: "750", "type": "large"}}})
    assert sold() == ([675], link(750, f"the label {KARPENTERS}"))
    links = [{"nodeLabels": {"type": "small"}, "mbps": 1}, {"nodeLabels": {"type": "large"}, "mbps": 500}, {"mbps": 2}]
    wire.config.write_text(json.dumps({"network": {"links": links}}))
    assert sold() == ([450], link(500, "network.links"))


def test_a_nic_that_appears_later_joins_the_budget_and_one_that_goes_leaves_it(wire):
    pod = wire.pod("p", 10)
    wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    minor = wire.class_taken(pod.place)
    wire.add_nic(1)
    wire.until_reported(lambda report: report["links"]["eth0"]["devices"] == ["eth0", "eth1"])
    assert not wire.classes() and listed(wire) == {"eth0": True}
    assert {wire.class_taken(pod.place, "berth-out", target=each) for each in (PEER, SECOND_PEER)} == {minor}
    wire.node.sh("ip link delete eth1")
    until(lambda: "berth-out" not in str(wire.kernel_state()))
    assert wire.class_taken(pod.place) == minor


def test_separate_nics_under_one_default_route_each_get_the_pods_whole_request(wire):
    pod, _ = build(wire, Shape(nics="two hops"))
    assert wire.once("--enforce", "--once", "--default-speed=0").returncode == 0
    assert listed(wire) == {"eth0": True} and wire.promise(pod)["mbps"] == REQUEST
    for device in ("eth0", "eth1", "berth-in", "berth-in1"):
        assert rate_for(REQUEST) in [each["rate"] for each in wire.classes(device).values()]


def test_clear_restores_the_nic_and_leaves_other_peoples_work_alone(wire):
    wire.add_nic(1)
    wire.node.sh(
        "tc qdisc add dev eth1 root handle 1: htb", "tc qdisc add dev eth0 clsact", "nft add table inet theirs"
    )
    wire.host_pod("p", 10)
    before = wire.kernel_state()
    assert wire.once("--enforce", "--once").returncode == 0 and wire.kernel_state() != before
    for _ in range(2):
        assert wire.once("--clear").returncode == 0
        assert wire.kernel_state() == before and wire.report() == {}


@pytest.mark.parametrize("change", ["an upgrade", "no answer", "turned off", "deleted", "no rights", "other nodes"])
def test_a_stopping_agent_clears_only_if_enforcement_has_ended(wire, change):
    wire.pod("p", 10)
    plane, before = wire.plane, wire.kernel_state()
    template = o.pod("agent", containers=[o.container() | {"args": ["agent", "--enforce"]}], schedulerName="none")
    daemonset = plane.create(o.workload("DaemonSet", template))
    agent = wire.start_agent("--namespace=default", "--daemonset=agent")
    wire.until_reported(lambda report: report.get("nics"))
    changes = {
        "an upgrade": {"containers": [o.container(image="newer") | {"args": ["agent", "--enforce"]}]},
        "turned off": {"containers": [o.container() | {"args": ["agent"]}]},
        "other nodes": {"nodeSelector": {"pool": "cache"}},
    }
    if change in changes:
        plane.patch(daemonset, {"spec": {"template": {"spec": changes[change]}}})
    elif change == "deleted":
        plane.delete(daemonset)
    else:
        wire.api.refuse = lambda *_: 403 if change == "no rights" else 503
    agent.child.terminate()
    assert agent.child.wait(60) == 0
    assert (wire.kernel_state() != before) == (change in ("an upgrade", "no answer"))
    assert bool(wire.report()) == (change in ("an upgrade", "no answer", "no rights"))
