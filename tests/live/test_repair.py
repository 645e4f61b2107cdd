"""`berth repair --apply` on a cluster that was filled before Berth came."""

import pytest

from tests.harness import objects as o
from tests.harness.checker import node_of
from tests.harness.crowded import Crowded
from tests.harness.processes import until

TAINT = {"key": "berth.dev/repair", "effect": "NoSchedule"}


@pytest.mark.parametrize("route", ["resource", "binding"])
def test_apply_leaves_nothing_shared_oversold_or_pending_and_can_be_run_again(rig, route):
    cluster = Crowded(rig, route).fill(
        7,
        ("StatefulSet", o.worker("photos", "ml"), [0, 0, 1]),
        ("StatefulSet", o.worker("index", "search"), [0]),
        ("StatefulSet", o.worker("logs", "logs", "Shared"), [1, 2]),
        ("Deployment", o.pod("stream", "media", mbps=6000), [3, 3]),
    )
    planned = cluster.install().repair(status=1)
    assert (len(planned["moves"]), planned["stuck"]) == (4, []) and cluster.current_uids() == cluster.uids
    applied = cluster.repair("--apply", status=0)
    assert [move["pod"] for move in applied["moves"]] == [move["pod"] for move in planned["moves"]]
    assert cluster.progress.index("will lose the caches of") < cluster.progress.index("evicted")
    assert cluster.progress.count("] its replacement") == len(cluster.current_uids() - cluster.uids) == 4
    cluster.assert_clean()
    assert cluster.repair("--apply", status=0)["moves"] == []


@pytest.mark.parametrize("route", ["resource", "binding"])
def test_a_shared_worker_makes_way_and_does_not_return_to_its_node(rig, route):
    cluster = Crowded(rig, route).fill(
        3, ("StatefulSet", o.worker("photos"), [0, 0]), ("StatefulSet", o.worker("logs", mode="Shared"), [1, 2])
    )
    # As a run that was killed would leave it.
    rig.plane.patch(o.node("node-1"), {"metadata": {"labels": {TAINT["key"]: ""}}, "spec": {"taints": [TAINT]}})
    assert [move["mode"] for move in cluster.install().repair("--apply", status=0)["moves"]] == ["Shared", "Exclusive"]
    cluster.assert_clean()


def test_a_disruption_budget_stops_it_and_so_does_a_lack_of_room(rig):
    plane, cluster = rig.plane, Crowded(rig).fill(2, ("StatefulSet", o.worker("photos"), [0, 0])).install()
    budget = plane.create(o.budget("photos"))
    until(lambda: plane.get(budget)["status"].get("currentHealthy") == 2)
    assert "PodDisruptionBudget photos allows no" in cluster.repair("--apply", status=1)["stuck"][0]["reason"]
    plane.delete(budget)
    plane.patch(o.node("node-1"), {"spec": {"unschedulable": True}})
    assert "1 node: it is cordoned" in cluster.repair("--apply", status=1)["stuck"][0]["reason"]
    assert cluster.current_uids() == cluster.uids


def test_a_second_eviction_waits_for_the_budget_that_the_first_used(rig):
    plane, cluster = rig.plane, Crowded(rig).fill(3, ("StatefulSet", o.worker("photos"), [0, 0, 0])).install()
    budget = plane.create(o.budget("photos", max_unavailable=1))
    until(lambda: plane.get(budget)["status"].get("disruptionsAllowed") == 1)
    result = cluster.repair("--apply", "--timeout=8", status=1)  # No kubelet makes the first replacement ready.
    assert len(result["moves"]) == len(cluster.current_uids() - cluster.uids) == 1
    assert "disruption budget" in result["stopped"]


@pytest.mark.parametrize("placement", [None, {"observeNamespaces": ["ml"]}, {"route": "none"}])
def test_it_refuses_unless_berth_is_enforcing(rig, placement):
    cluster = Crowded(rig).fill(3, ("StatefulSet", o.worker("photos", "ml"), [0, 0]))
    if placement:
        rig.webhook(rig.berth(config={"placement": placement}))
    assert "Berth is not enforcing for ml/photos-" in cluster.repair("--apply", status=1)["stopped"]
    assert cluster.current_uids() == cluster.uids


def test_no_pod_is_evicted_whose_template_has_since_outgrown_the_nodes(rig):
    plane, cluster = rig.plane, Crowded(rig).fill(3, ("StatefulSet", o.worker("photos"), [0, 0]))
    change = {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
        "template": {"spec": {"nodeSelector": {"a": "b"}}},
    }
    plane.patch(o.statefulset(o.worker("photos")), {"spec": change})
    assert "no node has room for the replacement" in cluster.install().repair("--apply", status=1)["stopped"]
    assert cluster.current_uids() == cluster.uids


def test_it_stops_when_a_replacement_is_not_bound_and_a_second_run_finishes(rig):
    cluster = Crowded(rig).fill(3, ("StatefulSet", o.worker("photos"), [0, 0, 0])).install()
    cluster.scheduler.kill()
    result = cluster.repair("--apply", "--timeout=4", status=1)
    assert "no scheduler has tried it" in result["stopped"] and not cluster.tainted()
    assert [(each["to"], each["outcome"]) for each in result["evicted"]] == [(None, "pending")]
    assert len(cluster.current_uids() - cluster.uids) == 1
    rig.plane.scheduler()
    until(lambda: all(map(node_of, rig.plane.pods())))
    assert len(cluster.repair("--apply", status=0)["moves"]) == 1
    cluster.assert_clean()
