"""Workers that Kubernetes itself would leave waiting, or restart for no reason."""

import pytest

from tests.harness import objects as o
from tests.harness.checker import Starter, node_of
from tests.harness.processes import until

AT_ONCE = {"terminationGracePeriodSeconds": 0}
OWN_TERM = {"labelSelector": {"matchLabels": {"app": "database"}}, "topologyKey": "kubernetes.io/hostname"}


@pytest.mark.parametrize(
    ("label", "spec"), [("Exclusive", {"affinity": {"podAntiAffinity": {o.REQUIRED: [OWN_TERM]}}}), ("exclusive", {})]
)
def test_a_waiting_worker_gets_the_node_that_has_become_free(rig, label, spec):
    """Left to itself, kube-scheduler tries again after five minutes."""
    plane = rig.plane
    rig.nodes(1)
    holder = plane.create(o.worker("holder", mode=label, nodeName="node-0", **AT_ONCE))
    rig.enforce(rig.berth(), "binding")
    plane.create(o.statefulset(o.worker("w", mode="Shared", dataset="other", **AT_ONCE, **spec)))
    rig.refused(until(lambda: plane.get(o.pod("w-0"))), "anti-affinity")
    plane.delete(holder)
    until(lambda: node_of(plane.get(o.pod("w-0")) or {"spec": {}}), seconds=60)


def test_a_statefulset_that_is_created_again_adopts_its_orphans_without_a_restart(rig):
    plane, manifest = rig.plane, o.statefulset(o.worker("w", **AT_ONCE), 2)
    rig.nodes(2)
    rig.enter_context(Starter(plane))
    plane.create(manifest)
    until(lambda: len(plane.pods()) == 2)
    rig.enforce(rig.berth(), "binding")
    until(lambda: plane.get(manifest)["status"].get("readyReplicas") == 2)
    revision, uids = plane.get(manifest)["status"]["updateRevision"], [pod["metadata"]["uid"] for pod in plane.pods()]
    plane.tool("kubectl", "delete", "statefulset", "w", "--cascade=orphan")
    plane.create(manifest)
    until(lambda: plane.get(manifest)["status"].get("readyReplicas") == 2)
    assert plane.get(manifest)["status"]["updateRevision"] == revision
    assert [pod["metadata"]["uid"] for pod in plane.pods()] == uids
