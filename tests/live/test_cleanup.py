"""`berth cleanup` on what an uninstalled Berth has left."""

import json

from tests.harness import objects as o
from tests.harness.berth import BERTH
from tests.harness.checker import annotation, node_of
from tests.harness.processes import Process, until
from tests.harness.rig import LEASES

MARK, OTHER_MARK = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def flags(rig):
    return "cleanup", f"--kubeconfig={rig.plane.kubeconfig}"


def cleanup(rig, *more, status=0):
    return json.loads(rig.run(*flags(rig), "-o", "json", *more, status=status).stdout)


def advertised(rig):
    return len(rig.plane.items("/api/v1/nodes?labelSelector=berth.dev/largest-nic"))


def test_it_can_be_killed_and_run_again_and_shows_progress(rig):
    rig.nodes(400, nics=[o.nic()])
    server = rig.berth()
    until(lambda: advertised(rig) == 400)
    server.kill()
    assert len(cleanup(rig)["wouldRemove"]) == advertised(rig) == 400
    slow = rig.proxy(delay=0.05)
    first = Process([*BERTH, "cleanup", "--apply", f"--kubeconfig={slow.kubeconfig}"], rig.dir / "cleanup.log")
    first.wait_for(lambda: "write(s) done" in first.output(), "progress")
    first.kill()
    assert 0 < advertised(rig) < 400
    assert cleanup(rig, "--apply")["failed"] == [] and not advertised(rig)
    assert all(o.BANDWIDTH not in node["status"]["capacity"] for node in rig.plane.items("/api/v1/nodes"))
    assert "nothing to remove" in rig.run(*flags(rig), "--apply").stdout


def test_it_removes_only_what_berth_wrote(rig):
    plane = rig.plane
    node = o.node("node", [o.nic()])
    node["metadata"]["annotations"] |= {
        MARK: "true",
        OTHER_MARK: "true",
        "berth.dev/protected": json.dumps({"v": 1, "annotations": [MARK]}),
        "berth.dev/advertised": json.dumps({"v": 1, "mbps": 9000}),
    }
    node["status"]["capacity"][o.BANDWIDTH] = node["status"]["allocatable"][o.BANDWIDTH] = "7000"  # Katalyst's.
    plane.create(node)
    plane.call("POST", LEASES, {"metadata": {"name": "berth-node-of-someone-else"}})
    plane.call("POST", LEASES, {"metadata": {"name": "berth-usage-node-0", "labels": {"berth.dev/usage": "true"}}})
    theirs = {"name": "example.com/theirs"}
    gated = plane.create(o.worker("gated", schedulingGates=[{"name": "berth.dev/wait-for-node"}, theirs]))
    bare, bound = plane.create_all([o.routed(o.worker("bare")), o.routed(o.worker("bound", nodeName="node"))])
    plane.create(o.workload("Job", o.routed(o.worker("job"))))
    plane.create(o.statefulset(o.routed(o.worker("set", terminationGracePeriodSeconds=0))))
    replaced = until(lambda: len(plane.pods()) == 5 and plane.get(o.pod("set-0")))
    plane.patch(
        o.statefulset(o.worker("set")),
        {
            "spec": {
                "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
                "template": {"spec": {"containers": [o.container()]}},
            }
        },
    )

    result = cleanup(rig, "--apply")
    now = plane.get(node)
    assert sorted(now["metadata"]["annotations"]) == ["berth.dev/nics", OTHER_MARK] and rig.figure("node") == 7000
    assert plane.get(gated)["spec"]["schedulingGates"] == [theirs]
    assert [lease["metadata"]["name"] for lease in plane.items(LEASES)] == ["berth-node-of-someone-else"]
    assert [row["name"][:11] for row in result["left"]] == ["default/bar", "default/job"]
    assert plane.get(bare) == bare and node_of(plane.get(bound))
    until(lambda: (pod := plane.get(replaced)) and pod["metadata"]["uid"] != replaced["metadata"]["uid"])


def test_it_refuses_beside_a_berth_outside_the_cluster(rig):
    plane = rig.plane
    rig.nodes(1, nics=[o.nic()])
    server = rig.berth()
    rig.webhook(server)
    until(lambda: rig.figure("node-0"))
    assert cleanup(rig, "--apply", status=1)["berth"] == "installed"
    assert annotation(plane.get(o.node("node-0")), "berth.dev/advertised")


def test_it_fails_and_names_what_it_may_not_remove(rig):
    taint = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/berth", "effect": "NoSchedule"}
    rig.plane.create_all([o.node(name) | {"spec": {"taints": [taint]}} for name in "ab"])
    proxy = rig.proxy()
    proxy.refuse = lambda *call: call == ("PATCH", "/api/v1/nodes/a") and 403
    result = json.loads(
        rig.run("cleanup", "--apply", f"--kubeconfig={proxy.kubeconfig}", "-o", "json", status=2).stdout
    )
    assert [[row["name"] for row in result[key]] for key in ("removed", "failed")] == [["b"], ["a"]]
