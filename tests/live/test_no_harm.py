"""What Berth writes on nodes, as a kubelet, an autoscaler and a scheduler that preempts would read it."""

import json

import pytest

from tests.harness import objects as o
from tests.harness.checker import Watcher, annotation, failed_by_a_starting_kubelet, node_of, required_terms
from tests.harness.processes import until

BINDING = {"placement": {"route": "binding"}}
LABEL, TAINT = "berth.dev/largest-nic", "startup-taint.cluster-autoscaler.kubernetes.io/berth"
KARPENTERS, AUTOSCALERS = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SMALL, LARGE = o.nic("eth0", 5000), o.nic("eth1", 10000, "198.51.100.1")
AT_ONCE = {"terminationGracePeriodSeconds": 0}
LOSSES = {
    "a lost link": json.dumps([SMALL, LARGE | {"enabled": False}]),
    "a smaller speed": json.dumps([SMALL, LARGE | {"speed": 1000}]),
    "an unknown speed": json.dumps([SMALL, LARGE | {"speed": -1}]),
    "a malformed inventory": "[{",
    "no inventory": None,
}


def set_nics(plane, text, name="node-0"):
    plane.patch(o.node(name), {"metadata": {"annotations": {"berth.dev/nics": text}}})


def label(plane, name="node-0"):
    return plane.get(o.node(name))["metadata"]["labels"].get(LABEL)


def until_the_scheduler_sees(rig, value):
    """Its watch of nodes can lag behind its watch of pods. Until it has caught up, it preempts as on a healthy node."""
    rig.plane.delete(rig.placed(rig.plane.create(o.pod("probe", nodeSelector={LABEL: value}))))


def is_leaving(plane, pod):
    now = plane.get(pod)
    return now is None or "deletionTimestamp" in now["metadata"]


def test_a_bound_pod_stays_admissible_and_unevicted_whatever_becomes_of_its_nic(rig):
    plane = rig.plane
    rig.nodes(1, nics=[SMALL, LARGE])
    plane.create(o.node("small-nics", [SMALL, SMALL | {"name": "eth1"}]))
    rig.enforce(rig.berth(config=BINDING), "binding")
    pod, urgent = rig.placed(plane.create(o.pod(mbps=8000))), plane.priority(100)
    assert node_of(pod) == "node-0" and LABEL in json.dumps(required_terms(pod))
    with Watcher(plane, "/api/v1/nodes") as nodes:
        for loss, text in LOSSES.items():
            set_nics(plane, text)
            until(lambda: label(plane) == "08000", loss)
            until_the_scheduler_sees(rig, "08000")
            rival = rig.refused(plane.create(o.pod("rival", mbps=8000, **urgent)), "didn't match Pod's node affinity")
            assert not node_of(rival) and not is_leaving(plane, pod), loss
            plane.delete(rival)
            set_nics(plane, json.dumps([SMALL, LARGE]))
            until(lambda: label(plane) == "9000" and rig.figure("node-0") == 13500, loss)
            until_the_scheduler_sees(rig, "9000")
        set_nics(plane, LOSSES["a lost link"])
        until(lambda: label(plane) == "08000")
    assert not any(failed_by_a_starting_kubelet(node, [pod]) for _, node in nodes.history)
    plane.delete(pod)
    until(lambda: label(plane) == "4500" and rig.figure("node-0") == 4500)
    assert rig.placed(plane.create(o.pod("small", mbps=4000, nodeSelector={"kubernetes.io/hostname": "node-0"})))


def test_a_label_that_is_too_low_for_a_stored_pod_is_mended(rig):
    plane = rig.plane
    plane.create(o.node("node-0", [SMALL], {LABEL: "4500"}))
    pod = plane.create(o.pod(mbps=8000, nodeName="node-0", affinity=o.stored_nic_affinity(8000)))
    assert failed_by_a_starting_kubelet(plane.get(o.node("node-0")), [pod]) == "NodeAffinity"
    rig.berth()
    until(lambda: not failed_by_a_starting_kubelet(plane.get(o.node("node-0")), [pod]))


@pytest.mark.parametrize(("sizes", "figure"), [([5000], 11999), ([7000, 7000], None)])
def test_a_request_for_no_nic_evicts_nobody_though_it_is_older_than_the_inventory(rig, sizes, figure):
    plane = rig.plane
    rig.nodes(1)
    low = [
        plane.create(o.pod(f"low-{n}", mbps=mbps, nodeName="node-0", annotations={o.Q + "nic_name": f"eth{n}"}))
        for n, mbps in enumerate(sizes)
    ]
    rig.enforce(rig.berth(config=BINDING), "binding")
    urgent = rig.refused(plane.create(o.pod("urgent", mbps=12000, **plane.priority(100))), "Insufficient")
    assert "affinity" not in urgent["spec"]
    until(lambda: rig.servers[0].metrics()["berth_cache_objects", "pods"] == len(sizes) + 1)
    set_nics(plane, json.dumps(o.TWO_NICS))
    until(lambda: label(plane) == "9000")
    assert rig.figure("node-0") == figure
    plane.create(o.node("large", [o.nic(speed=25000)]))
    assert node_of(rig.placed(urgent)) == "large" and not any(is_leaving(plane, pod) for pod in low)
    until(lambda: rig.figure("node-0") is not None and rig.figure("node-0") >= sum(sizes))


def test_a_gang_that_waits_is_shown_no_more_room_than_the_nics_have_for_it(rig):
    plane = rig.plane
    rig.nodes(1, nics=o.TWO_NICS)
    rig.enforce(rig.berth(config=BINDING), "binding")
    for number in range(3):
        plane.create(o.pod(f"member-{number}", mbps=5000, schedulerName="volcano"))
    assert any("Volcano leaves the rest of a gang bound" in warning for warning in plane.warnings)
    until(lambda: rig.figure("node-0") == 14999)


def test_the_startup_taint_goes_once_the_node_advertises_or_turns_out_to_have_no_inventory(rig):
    plane, other = rig.plane, {"key": "other", "effect": "NoSchedule"}
    ours, not_ready = (
        {"key": TAINT, "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"},
    )

    def taints(name):
        return plane.get(o.node(name))["spec"].get("taints")

    server = rig.berth(config=BINDING | {"network": {"inventoryWaitSeconds": 3600}})
    with Watcher(plane, "/api/v1/nodes") as nodes:
        for name, more in (("late", [other]), ("none", []), ("booting", [not_ready])):
            plane.create({**o.node(name), "spec": {"taints": [ours, *more]}})
        server.holds(nodes=3)
        set_nics(plane, json.dumps([o.nic()]), "late")
        until(lambda: taints("late") == [other])
    assert all(
        ours in node["spec"]["taints"] or o.BANDWIDTH in node["status"]["allocatable"] for _, node in nodes.history
    )
    server.reconfigure(BINDING | {"network": {"inventoryWaitSeconds": 1}})
    until(lambda: not taints("none"))
    assert taints("booting") == [ours, not_ready]
    plane.patch(o.node("booting"), {"spec": {"taints": [ours]}})
    until(lambda: not taints("booting"))
    until(lambda: server.metrics()["berth_audit_findings", "no_inventory"] == 2)
    set_nics(plane, json.dumps([o.nic()]), "none")
    until(lambda: "berth.dev/no-inventory" not in plane.get(o.node("none"))["metadata"]["labels"])


def test_only_berths_own_marks_go_when_a_hold_ends_even_after_a_crash(rig):
    plane = rig.plane
    rig.nodes(1)
    plane.patch(o.node("node-0"), {"metadata": {"annotations": {KARPENTERS: "true"}}})
    server = rig.berth(config=BINDING)
    rig.enforce(server, "binding")
    workers = plane.create(o.statefulset(o.worker("w", **AT_ONCE)))
    rig.placed(until(plane.pods)[0])
    rig.block_new_pods()
    plane.delete(o.pod("w-0"))
    node = until(lambda: "berth.dev/kept" in (found := plane.get(o.node("node-0")))["metadata"]["labels"] and found)
    assert annotation(node, AUTOSCALERS) == "true"
    assert json.loads(annotation(node, "berth.dev/protected")) == {"v": 1, "annotations": [AUTOSCALERS]}
    plane.create(o.node("free"))
    assert node_of(rig.placed(plane.create(o.worker("rival", "other")))) == "free"
    assert server.metrics()["berth_requests_total", "refused", "binding"] == 0, "the label steers it"
    server.kill()
    plane.delete(workers)
    server.start()
    node = until(lambda: "berth.dev/kept" not in (found := plane.get(o.node("node-0")))["metadata"]["labels"] and found)
    assert node["metadata"]["annotations"] == {KARPENTERS: "true"}
