"""The node keeps its connection whatever happens to the agent, its IFB devices or its rules."""

import os
import shutil
import socket
from contextlib import suppress

import pytest

from tests.harness.flows import Flow
from tests.harness.processes import until
from tests.harness.shapes import Shape, build
from tests.harness.wire import PEER

QUICK = "--interval=0.3"
THROUGH_IFBS = Shape(nics="second", own_root=True)


def is_connected(wire, seconds=0.3):
    """The peer refuses the connection, which takes a packet each way."""

    def connect():
        with suppress(TimeoutError), socket.socket() as probe:
            probe.settimeout(seconds)
            return probe.connect_ex((PEER, 9)) == 111

    return wire.node.call(connect)


def stopping_after(folder, writes):
    """An environment in which the agent's programs change the kernel so often, and then kill it. Each line of a batch
    counts as one change."""
    count = folder / "count"
    count.write_text("")
    for program in ("ip", "tc", "nft"):
        real = shutil.which(program)
        (path := folder / program).write_text(
            f"""#!/bin/bash
agent=$PPID
step() {{ [ "$(wc -l <{count})" -lt {writes} ] || {{ kill -9 $agent; exit 1; }}; echo >>{count}; }}
case "$*" in
  *-json*|*show*|*list*|*--check*) exec {real} "$@";;
  *-batch*) while read -r line; do
    case "$line" in "class replace"*|"qdisc replace"*|"filter add"*flowid*) ;; *) step;; esac
    {real} $line || exit
  done;;
  *) step; exec {real} "$@";;
esac
"""
        )
        path.chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.mark.slow
def test_an_agent_that_is_killed_at_any_step_leaves_the_node_connected_and_can_be_cleared(wire):
    build(wire, THROUGH_IFBS)
    before = wire.kernel_state()
    for action in ("--enforce", "--clear"):
        for writes in range(100):
            if action == "--clear":
                assert wire.once("--enforce", "--once").returncode == 0
            status = wire.once(action, "--once", env=stopping_after(wire.dir, writes)).returncode
            assert is_connected(wire, 5), (action, writes)
            assert wire.once("--clear").returncode == 0
            # An empty clsact qdisc has no sign of who made it.
            assert wire.kernel_state(without="clsact") == before, (action, writes)
            wire.node.sh("for nic in eth0 eth1; do tc qdisc delete dev $nic clsact || true; done")
            if status == 0:
                break
        assert 4 < writes < 99


def test_it_mends_what_is_taken_down_with_no_api_server(wire):
    pod, _ = build(wire, THROUGH_IFBS)
    agent = wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    wire.api.refuse, wire.api.silent = lambda *_: 503, True
    minor = wire.class_taken(pod.place, "berth-out")
    for damage in (
        "ip link set berth-out down",
        "ip link set berth-in down",
        "ip link delete berth-out",
        "ip link delete berth-in",
        "nft flush ruleset",
        "tc qdisc delete dev eth0 clsact",
        "tc qdisc delete dev berth-in root",
    ):
        wire.node.sh(damage)
        until(lambda: is_connected(wire), damage, seconds=20)
        until(lambda: "fwd to" in wire.node.sh("nft list ruleset") and wire.is_redirected("eth0"), damage)
        until(lambda: minor in wire.classes("berth-in") and minor in wire.classes("berth-out"), damage)
        assert wire.class_taken(pod.place, "berth-out") == minor

    agent.kill()
    wire.node.sh("ip link set berth-out down", "ip link delete berth-in")
    assert not is_connected(wire), "so the agent is what mends it"
    wire.start_agent(QUICK)
    until(lambda: is_connected(wire))


def test_a_flush_under_traffic_is_repaired_with_no_false_finding(wire):
    pod, _ = build(wire, Shape(path="vxlan"))
    agent = wire.start_agent("--interval=1.1")
    wire.until_guaranteed(pod)
    with Flow(wire, pod.place, target=Shape(path="vxlan").target(False)) as flow:
        for _ in range(2):
            flow.until_running()
            wire.node.sh("nft flush ruleset")
            until(lambda: "table inet berth" in wire.node.sh("nft list tables"))
            sent = flow.count()[1]
            until(lambda sent=sent: flow.count()[1] > sent + 30e6)
    assert "not enforced" not in agent.output()


def test_other_peoples_tc_programs_see_each_packet_once(wire):
    pod, _ = build(wire, THROUGH_IFBS)
    wire.start_agent(QUICK)
    wire.until_guaranteed(pod)
    mirror = "u32 match ip dport 9 0xffff action mirred egress mirror dev seen continue"
    wire.node.sh("ip link add seen up type ifb", f"tc filter add dev eth0 egress protocol ip {mirror}")
    assert wire.class_taken(pod.place, "berth-out") != "10"
    assert " 30 pkt" in wire.node.sh("tc -s filter show dev eth0 egress | grep -A4 'device seen'")
    wire.agent.kill()
    assert wire.once("--clear").returncode == 0
    assert "device seen" in (left := wire.node.sh("tc filter show dev eth0 egress")) and "berth" not in left
