"""Where the real scheduler puts the chart's own pods."""

import pytest

from tests.harness import objects as o
from tests.harness.checker import node_of
from tests.harness.plane import address
from tests.harness.processes import until
from tests.harness.site import render


@pytest.mark.parametrize("by_revision", [True, False])
def test_each_rollout_leaves_one_replica_on_each_of_two_starting_nodes(rig, by_revision):
    """One node has far more CPU free, so the scheduler takes it wherever the spread constraint sees no difference."""
    plane = rig.plane
    taints = {
        "spec": {"taints": [{"key": "startup-taint.cluster-autoscaler.kubernetes.io/berth", "effect": "NoSchedule"}]}
    }
    plane.create_all([o.node("roomy") | taints, o.node("tight", cpu="2") | taints])
    plane.scheduler()
    deployment = render({"config": {"placement": {"route": "binding"}}})["Deployment", "berth"]
    deployment["metadata"]["namespace"], spec = "default", deployment["spec"]["template"]["spec"]
    del spec["priorityClassName"], spec["serviceAccountName"]
    if not by_revision:
        for constraint in spec["topologySpreadConstraints"]:
            del constraint["matchLabelKeys"]

    def nodes_after(revision):
        def rolled_out():
            pods = plane.pods()
            for pod in pods:
                if node_of(pod) and pod["status"]["phase"] != "Running":
                    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                    plane.open("PATCH", address(pod) + "/status", {"status": ready})
            staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
            current = [pod for pod in staying if pod["metadata"].get("annotations", {}).get("n", "0") == revision]
            return len(staying) == len(current) == 2 and all(map(node_of, current)) and set(map(node_of, current))

        return until(rolled_out)

    plane.create(deployment)
    found = [nodes_after("0")]
    for revision in "1234":
        plane.patch(deployment, {"spec": {"template": {"metadata": {"annotations": {"n": revision}}}}})
        found.append(nodes_after(revision))
    assert all(len(nodes) == 2 for nodes in found) == by_revision, found
