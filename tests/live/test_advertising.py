"""Node figures, and what priority and local volumes do on the route resource."""

import pytest

from tests.harness import objects as o
from tests.harness.checker import node_of, reason_of
from tests.harness.processes import until
from tests.harness.rig import EXTENDER_ONLY
from tests.unit.test_network import report

ON = {"placement": {"route": "resource"}, "network": {"advertise": True}}


def set_figure(plane, name, value):
    plane.patch(
        o.node(name), {"status": {part: {o.BANDWIDTH: value} for part in ("capacity", "allocatable")}}, "/status"
    )


def put(rig, server, pod, node="node-0"):
    pod = rig.plane.create(pod)
    assert server.bind(pod, node) == ""
    return pod


def test_a_figure_is_written_only_on_change_repaired_after_a_reset_and_removed_when_turned_off(rig):
    plane = rig.plane
    rig.nodes(1, nics=o.TWO_NICS)
    plane.create(o.node("no-nics"))
    server = rig.berth(config=ON)
    until(lambda: rig.figure("node-0") == 18000)
    labels = plane.get(o.node("node-0"))["metadata"]["labels"]
    assert [labels[f"berth.dev/largest-{kind}nic"] for kind in ("", "host-", "non-host-")] == ["9000", "9000", "0"]
    plane.delete(put(rig, server, o.pod(mbps=5000)))
    until(lambda: rig.claimed("node-0") == [])
    for writes, reset in enumerate(("0", None), 2):
        set_figure(plane, "node-0", reset)
        until(lambda n=writes: rig.figure("node-0") == 18000 and server.metrics()["berth_node_writes_total",] >= n)
        assert server.metrics()["berth_node_writes_total",] == writes
    assert rig.figure("no-nics") is None

    plane.create(o.pod("bypass", mbps=15000, nodeName="node-0"))
    plane.patch(o.node("node-0"), {"metadata": o.node("node-0", [o.nic()])["metadata"]})
    until(lambda: rig.figure("node-0") == 15000, "a NIC is gone, but never less than the pods request")

    server.reconfigure({"network": {"advertise": False}})
    until(lambda: rig.figure("node-0") is None)
    assert not [key for key in plane.get(o.node("node-0"))["metadata"]["labels"] if "berth" in key]


def test_katalysts_own_figure_is_left_alone(rig):
    plane = rig.plane
    plane.install_crd(o.crd("CustomNodeResource", "node.katalyst.kubewharf.io", scope="Cluster"))
    for name in ("before", "after"):
        plane.create(o.node(name))
        plane.create({**report(), "metadata": {"name": name}})
    set_figure(plane, "before", "7777")
    rig.berth(config=ON)
    until(lambda: rig.figure("after") == 8000)
    set_figure(plane, "after", "7777")
    for name in ("before", "after"):
        until(
            lambda n=name: (
                "berth.dev/largest-nic" in (meta := plane.get(o.node(n))["metadata"])["labels"]
                and "berth.dev/advertised" not in meta.get("annotations", {})
            )
        )
        assert rig.figure(name) == 7777


def test_a_made_up_review_blocks_one_node_at_most(rig):
    nodes = rig.nodes(5)
    server = rig.berth(config={"placement": {"route": "binding"}})
    pod = rig.plane.create(o.worker())
    for node in nodes:
        assert server.ask("/binding", o.review(o.binding(pod, node)))["response"]["allowed"]
        assert [name for name in nodes if rig.claimed(name)] == [node]
    until(lambda: not rig.claimed(nodes[-1]), "the last one to be collected")


def test_an_ordinary_binding_is_answered_from_memory_or_else_by_a_live_read(rig):
    proxy = rig.proxy(delay=600)
    known = rig.plane.create(o.pod("known"))
    server = rig.berth(kubeconfig=proxy.kubeconfig, config={"placement": {"route": "binding"}})
    unseen, worker = rig.plane.create(o.pod("unseen")), rig.plane.create(o.worker())
    replies = [server.ask("/binding", o.review(o.binding(pod, "n")))["response"] for pod in (known, unseen, worker)]
    assert [(reply["allowed"], "patch" in reply) for reply in replies] == [(True, False), (True, False), (True, True)]
    assert [path.rpartition("/")[2] for _, path in proxy.calls if "/pods/" in path] == ["unseen", "worker"]
    proxy.refuse = lambda *_: 500
    assert server.post("/binding", o.review(o.binding(unseen, "n"))).status == 503, "the failure policy decides"


@pytest.mark.parametrize(("neighbour", "own"), [(0, 100), (-5, 0)])
def test_a_rejected_pod_that_outranks_its_neighbours_is_left_in_peace(rig, neighbour, own):
    plane = rig.plane
    nodes = rig.nodes(5, nics=[o.nic()])
    server = rig.berth(config=EXTENDER_ONLY)
    for node in nodes:
        put(rig, server, o.pod(f"on-{node}", mbps=9000, **plane.priority(neighbour)), node)
    rig.scheduler(server)
    pod = rig.refused(plane.create(o.routed(o.pod(mbps=5000, **plane.priority(own)))), "no NIC has room")
    assert "Preemption is not helpful" in reason_of(pod) and "victim" not in reason_of(pod)


def test_room_that_a_preemptor_has_won_is_kept_from_pods_of_lower_priority(rig):
    plane = rig.plane
    rig.nodes(1, nics=[o.nic()], cpu="4")
    server = rig.berth(config=EXTENDER_ONLY)
    rig.scheduler(server)
    quick, slow = (
        put(rig, server, o.with_cpu(o.pod(name, mbps=mbps), "2")) for name, mbps in (("quick", 8000), ("slow", 0))
    )
    urgent = plane.create(o.with_cpu(o.routed(o.pod("urgent", mbps=8000, **plane.priority(100))), "4"))
    until(lambda: all("deletionTimestamp" in plane.get(pod)["metadata"] for pod in (quick, slow)))
    plane.delete(quick)
    until(lambda: rig.claimed("node-0") == [] and server.filter(plane.get(urgent), "node-0")["NodeNames"])
    thief = rig.refused(plane.create(o.routed(o.pod("thief", mbps=8000))), "no NIC has room")
    assert "no NIC has room" in server.bind(thief, "node-0")
    plane.delete(slow)
    rig.placed(urgent)
    assert not node_of(plane.get(thief))


@pytest.mark.parametrize(
    ("sizes", "wanted", "left"),
    [([9000, 9000], 8000, 1), ([5000, 5000], 8000, 1), ([4000] * 4, 8000, None)],
    ids=["full", "fragmented", "two-victims"],
)
def test_with_advertising_priority_wins_a_nic_through_the_extender(rig, sizes, wanted, left):
    plane = rig.plane
    rig.nodes(1, nics=o.TWO_NICS)
    server = rig.berth(config=ON)
    rig.scheduler(server)
    for number, mbps in enumerate(sizes):
        put(rig, server, o.pod(f"low-{number}", mbps=mbps, terminationGracePeriodSeconds=0))
    rig.placed(plane.create(o.routed(o.pod("urgent", mbps=wanted, **plane.priority(100)))))
    assert len(plane.pods()) - 1 in ((left,) if left else (1, 2))


def test_with_advertising_local_volumes_pin_no_pod_to_a_full_node(rig):
    plane = rig.plane
    nodes = rig.nodes(5, nics=[o.nic()])
    plane.create(o.LOCAL_CLASS)
    plane.create_all(o.local_volumes(nodes, 5))
    server = rig.berth(config=ON)
    until(lambda: all(map(rig.figure, nodes)))
    for number in range(5):
        plane.create(o.with_local_volume(o.statefulset(o.routed(o.pod(f"set-{number}", mbps=8000)))))
    pods = until(lambda: len(found := plane.pods()) == 5 and found)
    rig.scheduler(server)
    assert sorted(node_of(rig.placed(pod)) for pod in pods) == nodes


def test_replicas_with_different_rates_settle_on_the_lower_until_it_is_gone(rig):
    names = rig.nodes(10, nics=[o.nic()])
    lower, higher = (rig.berth(config={"network": {"ingressCapacityRate": rate}}) for rate in (0.5, 0.9))

    def writes():
        return higher.metrics()["berth_node_writes_total",]

    until(lambda: writes() >= 10)
    first = writes()
    until(lambda: writes() > first + 1)  # It tries again, on one node at a time.
    until(lambda: {rig.figure(name) for name in names} == {5000})
    assert writes() < 30
    lower.kill()
    until(lambda: {rig.figure(name) for name in names} == {9000})
