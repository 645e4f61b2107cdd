"""What a pod really gets beside a flood, on each sort of network, and whether the reports say so."""

import json
import os
import random

import pytest

from tests.harness.berth import berth
from tests.harness.flows import Flow, rates
from tests.harness.processes import until
from tests.harness.shapes import LINK, RECEIVING, REQUEST, SENDING, Shape, build, contest
from tests.harness.wire import NODE

pytestmark = pytest.mark.slow
QUICK = "--interval=0.5"


def has_its_request(own, neighbour):
    """The neighbour is measured too, since a pod that is alone proves nothing."""
    got, others = rates(own, neighbour)
    return got >= 0.95 * REQUEST and others > 0


def until_delivered(*flows):
    until(lambda: has_its_request(*flows), lambda: rates(*flows), seconds=20)


def said(wire, *command):
    return json.loads(berth(*command, "-o", "json", f"--kubeconfig={wire.plane.kubeconfig}").stdout)


def is_guaranteed(wire, receiving=False):
    """`status` and `explain` must agree, and give a reason if it is not."""
    (node,), pod = said(wire, "status")["nodes"], said(wire, "explain", "worker")["bandwidth"]
    node, pod = (each["receiving"] if receiving else each for each in (node["enforcement"], pod))
    assert pod["enforced"] == (node["enforced"] and not node["pods"]) and pod["enforced"] != bool(pod["reason"])
    return pod["enforced"]


def test_without_the_agent_the_neighbour_takes_the_link(wire):
    pod, neighbour = build(wire, Shape())
    for receiving in (False, True):
        with contest(wire, Shape(), pod, neighbour, receiving=receiving) as flows:
            until(lambda: rates(*flows)[0] < REQUEST / 2, seconds=20)
            assert not has_its_request(*flows)


@pytest.mark.parametrize("name", SENDING)
def test_a_pod_can_send_what_it_requests(wire, name):
    shape = SENDING[name]
    pod, neighbour = build(wire, shape)
    before = wire.kernel_state()
    agent = wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    for ipv6 in (False, True):
        with contest(wire, shape, pod, neighbour, ipv6) as flows:
            until_delivered(*flows)
            wire.config.write_text("network: {shape: true}")  # The pod can then borrow nothing.
            until(lambda: rates(*flows, seconds=0.5)[0] < 1.15 * REQUEST, seconds=20)
            until_delivered(*flows)
            wire.config.write_text("{}")
    assert wire.promise(pod)["mbps"] == REQUEST and '"cause": "sending' not in agent.output()
    agent.kill()
    assert wire.once("--clear").returncode == 0 and wire.kernel_state() == before


@pytest.mark.parametrize(
    ("name", "streams", "delay"), [(name, *load) for name in RECEIVING for load in ((16, 0), (100, 0.02))]
)
def test_a_pod_can_receive_what_it_requests(wire, name, streams, delay):
    shape = RECEIVING[name]
    pod, neighbour = build(wire, shape)
    if delay:
        wire.add_delay(delay)
    wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    for ipv6 in (False, True)[bool(delay) :]:
        with contest(wire, shape, pod, neighbour, ipv6, streams, receiving=True) as flows:
            until_delivered(*flows)
    # With delay, bursts do overflow the test's link, and on a starved machine for long enough to be reported.
    promise = wire.promise(pod, receiving=True)
    assert promise["mbps"] == REQUEST or (delay and "lost outside this node" in promise["problem"])


def test_both_directions_hold_at_once_and_a_neighbour_that_is_alone_gets_the_link(wire):
    pod, neighbour = build(wire, shape := Shape(pod="host", nics="second"))
    wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    with Flow(wire, neighbour.place, receiving=True) as alone:
        until(lambda: rates(alone)[0] >= 0.8 * LINK, seconds=20)
    with contest(wire, shape, pod, neighbour) as up, contest(wire, shape, pod, neighbour, receiving=True) as down:
        rates(*up, *down, seconds=15)  # By then the download has filled its queue.
        until(lambda: min(rates(up[0], down[0], seconds=3)) >= 0.95 * REQUEST, lambda: rates(*up, *down))
    assert is_guaranteed(wire) and is_guaranteed(wire, receiving=True)
    labels = "shared_cores", "default", "eth0", NODE, "worker"
    metrics = wire.metrics()
    assert metrics["berth_pod_received_bytes_total", *labels] > 1e6 < metrics["berth_pod_sent_bytes_total", *labels]
    assert metrics["berth_pod_receive_guaranteed_mbps", *labels] == REQUEST
    assert metrics["berth_level_received_bytes_total", "shared_cores", "eth0", NODE] > 1e6


def test_shaping_caps_what_a_pod_receives(wire):
    wire.config.write_text("network: {shape: true}")
    pod = wire.pod("worker", 20)
    wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    with Flow(wire, pod.place, receiving=True) as flow:
        until(lambda: 19 <= rates(flow.until_running(), seconds=2)[0] <= 21.5, lambda: rates(flow), seconds=20)


def test_a_flood_of_a_higher_level_does_not_starve_the_node(wire):
    flood = wire.pod("flood", level="dedicated_cores")
    wire.start_agent(QUICK)
    wire.until_reported(lambda report: report.get("nics"))
    for receiving in (False, True):
        with (
            Flow(wire, flood.place, 16, receiving=receiving) as many,
            Flow(wire, wire.node, receiving=receiving) as own,
        ):
            until(lambda: min(rates(own, many.until_running())) >= 0.2 * LINK, lambda: rates(own, many), seconds=20)


def seeded_shape(seed):
    dice = random.Random(seed)
    return Shape(
        pod=dice.choice(["routed", "routed", "bridged", "host"]),
        path=dice.choice(["direct", "vxlan", "masqueraded"]),
        nics=dice.choice(["one", "second", "two hops", "in a bridge", "macvlan"]),
        own_root=dice.random() < 0.3,
        skips_netfilter=dice.choice(["", "neighbour", "all"]),
        hook_ends=dice.random() < 0.3,
        erases_priority=dice.random() < 0.3,
        carries=dice.choice([LINK, LINK, LINK, 90, 40]),
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHAPE_SEEDS", 8))))
def test_in_any_shape_a_pod_gets_its_request_or_is_told_why_not(wire, seed):
    shape, receiving = seeded_shape(seed), seed % 4 == 3
    if receiving and shape.skips_netfilter:  # A stated limit: acknowledgements that skip netfilter show no loss.
        shape = shape._replace(carries=LINK)
    pod, neighbour = build(wire, shape)
    wire.start_agent(QUICK)
    wire.until_reported(lambda report: pod.uid in report.get("pods", {}))

    def holds():
        # Three times running, since a pod that shares a queue with the flood can be lucky for a moment.
        return "problem" in wire.promise(pod, receiving) or all(has_its_request(*flows) for _ in range(3))

    with contest(wire, shape, pod, neighbour, ipv6=seed % 3 == 1, receiving=receiving) as flows:
        until(holds, lambda: (shape, rates(*flows), wire.report()), seconds=40)
        if "problem" in wire.promise(pod, receiving):
            assert not is_guaranteed(wire, receiving)


FINDINGS = {
    "does not reach its class": (Shape(path="vxlan", skips_netfilter="all"), False),
    "WireGuard may carry it": (Shape(path="vxlan", erases_priority=True), False),
    "without passing the classes": (Shape(own_root=True, hook_ends=True), False),
    "give its true speed in network.links": (Shape(carries=90), False),
    "a sender that does not back off": (Shape(carries=70), True),
}


@pytest.mark.parametrize("cause", FINDINGS)
def test_what_the_counters_show_is_reported_and_outlasts_a_restart(wire, cause):
    shape, receiving = FINDINGS[cause]
    pod, neighbour = build(wire, shape)
    agent = wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    with contest(wire, shape, pod, neighbour, receiving=receiving):
        until(lambda: cause in wire.promise(pod, receiving).get("problem", ""), wire.report)
    assert not is_guaranteed(wire, receiving)
    agent.kill()
    late = wire.pod("late", 1)
    wire.start_agent(QUICK)
    wire.until_reported(lambda report: late.uid in report["pods"])
    assert cause in wire.promise(pod, receiving)["problem"]


def test_downloads_that_a_tc_program_takes_from_the_nic_are_reported_and_sending_still_holds(wire):
    pod, neighbour = build(wire, Shape())
    redirect = f"u32 match ip dst {neighbour.addresses[0]} action mirred egress redirect dev {neighbour.device}"
    wire.node.sh("tc qdisc add dev eth0 clsact", f"tc filter add dev eth0 ingress protocol ip {redirect}")
    wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    with contest(wire, Shape(), pod, neighbour, receiving=True):
        until(lambda: "tc ingress hook" in wire.promise(pod, receiving=True).get("problem", ""), wire.report)
    assert is_guaranteed(wire) and not is_guaranteed(wire, receiving=True)
    wire.node.sh("tc filter delete dev eth0 ingress")
    with contest(wire, Shape(), pod, neighbour, receiving=True):
        until(lambda: "problem" not in wire.promise(pod, receiving=True), wire.report)
