"""Clusters in which a careless `berth repair --apply` would lose a pod, or evict one in vain."""

import json
import signal

import pytest

from tests.harness import objects as o
from tests.harness.checker import node_of
from tests.harness.crowded import Crowded
from tests.harness.processes import until


def workers(name, *places, kind="StatefulSet", **more):
    return kind, o.worker(name, dataset=name, **more), places


def stays(cluster, reason):
    result = cluster.repair("--apply", "--timeout=5", status=1)
    assert cluster.current_uids() == cluster.uids, "nothing may be evicted"
    (stuck,) = result["stuck"]
    assert reason in stuck["reason"] and stuck["remedy"] and not result["evicted"]


def moves(cluster, *pods, status=0):
    result = cluster.repair("--apply", "--timeout=20", status=status)
    assert [each["pod"] for each in result["moves"]] == [f"default/{name}" for name in pods]
    assert all(map(node_of, cluster.plane.pods()))
    return result


def test_a_pod_whose_spread_leaves_it_no_node_is_not_the_one_that_moves(rig):
    spread = {"topologySpreadConstraints": [o.spread("spread")]}
    cluster = Crowded(rig).fill("abb", workers("plain", 0), workers("spread", 1, 0, **spread))
    cluster.install()
    # Its next pod could only be in zone a, which has one node.
    result = moves(cluster, "plain-0")
    assert [(each["from"], each["to"], each["outcome"]) for each in result["evicted"]] == [
        ("node-0", "node-2", "bound")
    ]
    (event,) = rig.plane.items("/api/v1/events?fieldSelector=reason=RepairEvicted")
    assert event["involvedObject"]["name"] == "plain-0"


def test_an_ordered_statefulsets_pod_stays_while_a_lower_ordinal_is_not_ready(rig):
    cluster = Crowded(rig).fill(4, workers("ordered", 0, 1, 1, kind="OrderedReady"))
    cluster.make_unready(o.pod("ordered-0"))
    stays(cluster.install(), "while ordered-0 is not ready")


def test_a_pod_whose_controller_is_another_pod_stays(rig):
    cluster = Crowded(rig).fill(2)
    driver = rig.plane.create(o.pod("driver", nodeName="node-0"))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": driver["metadata"]["uid"], "controller": True}
    for name in ("one", "two"):
        pod = o.worker(name, restartPolicy="Never", terminationGracePeriodSeconds=0)
        pod["metadata"]["ownerReferences"] = [owner]
        cluster.run_on(rig.plane.create(pod), 0)
    stays(cluster.install(), "not known to recreate pods")


@pytest.mark.parametrize(("nics", "said"), [(json.dumps([o.nic(speed=-1)]), "speed unknown"), ("[{", "malformed")])
def test_a_nic_that_cannot_be_judged_is_reported_and_moves_nothing(rig, nics, said):
    cluster = Crowded(rig).fill(3, ("Deployment", o.pod("stream", mbps=3000), [0, 0])).install()
    rig.plane.patch(o.node("node-0"), {"metadata": {"annotations": {"berth.dev/nics": nics}}})
    result = cluster.repair("--apply", status=1)
    assert cluster.current_uids() == cluster.uids and said in result["unknown"][0]["reason"]
    assert "oversold_nic" not in json.dumps(cluster.ask("audit", status=1))


def test_no_node_is_freed_that_a_waiting_pod_would_take(rig):
    cluster = Crowded(rig).fill(3, workers("photos", 0, 0), workers("logs", 1, 2, mode="Shared")).install()
    rig.refused(rig.plane.create(o.worker("waiting")), "nodes are available")
    cluster.uids = cluster.current_uids()
    stays(cluster, "no node has room")


def test_a_pod_that_tolerates_the_taint_and_would_come_back_stays(rig):
    logs = workers("logs", 1, 2, mode="Shared", tolerations=[{"operator": "Exists"}])
    stays(Crowded(rig).fill(3, workers("photos", 0, 0), logs).install(), "no node has room")


def test_a_full_quota_is_no_obstacle_when_the_eviction_frees_it(rig):
    cluster = Crowded(rig).fill(2, workers("photos", 0, 0))
    cluster.install().limit(o.quota({"pods": "2"}))
    moves(cluster, "photos-1")


def test_a_pod_stays_if_the_quota_would_not_let_it_back(rig):
    cluster = Crowded(rig).fill(2, workers("photos", 0, 0)).install()
    cluster.limit(o.quota({"pods": "2"}))
    rival = rig.plane.create(o.statefulset(o.pod("rival")))
    stays(cluster, "StatefulSet rival could take")
    rig.plane.delete(rival)
    cluster.limit(o.quota({"pods": "0"}, name="workers", scopes=["CrossNamespacePodAffinity"]))
    stays(cluster, "ResourceQuota workers")


def test_a_template_with_a_node_name_is_stuck_and_blocks_no_other_move(rig):
    cluster = Crowded(rig).fill(4, workers("photos", 1, 1))
    rig.plane.create(o.statefulset(o.worker("fixed", nodeName="node-0", terminationGracePeriodSeconds=0), 2))
    until(lambda: len(rig.plane.pods()) == 4)
    (stuck,) = moves(cluster.install(), "photos-1", status=1)["stuck"]
    assert stuck["pod"].startswith("default/fixed") and "nodeName" in stuck["reason"]


@pytest.mark.parametrize("policy", ["AlwaysAllow", "IfHealthyBudget"])
def test_an_unready_pod_follows_its_budgets_policy(rig, policy):
    cluster, budget = Crowded(rig).fill(2, workers("photos", 0, 0)), o.budget("photos")
    cluster.make_unready(o.pod("photos-0"))
    budget["spec"]["unhealthyPodEvictionPolicy"] = policy
    rig.plane.create(budget)
    until(lambda: rig.plane.get(budget)["status"].get("currentHealthy") == 1)
    if policy == "AlwaysAllow":
        moves(cluster.install(), "photos-0")
    else:
        stays(cluster.install(), "allows no disruption")


def in_mid_move(rig):
    """The first replacement cannot be bound, since no scheduler runs."""
    cluster = Crowded(rig).fill(3, workers("photos", 0, 0), workers("logs", 1, 2, mode="Shared")).install()
    cluster.scheduler.kill()
    repair = cluster.start_repair()
    repair.wait_for(lambda: cluster.current_uids() - cluster.uids, "an eviction")
    assert cluster.tainted()
    return cluster, repair


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_removes_the_taint_and_the_evicted_pod_is_still_reported(rig, number):
    cluster, repair = in_mid_move(rig)
    repair.signal(number)
    status = repair.child.wait(60)
    assert not cluster.tainted() and status == 128 + number
    result = json.loads(repair.output()[repair.output().index("{") :])
    assert [each["outcome"] for each in result["evicted"]] == ["pending"]


def test_what_a_killed_run_leaves_is_reported_and_the_next_run_clears_it(rig):
    cluster, repair = in_mid_move(rig)
    repair.kill()
    assert "repair_taint" in json.dumps(cluster.ask("status", status=1)["notices"])
    assert "repair_taint" in {each["kind"] for each in cluster.ask("audit", status=1)["findings"]}
    planned = cluster.repair(status=1)
    assert planned["tainted"] == cluster.tainted() and not planned["moreNodes"]
    rig.plane.scheduler()
    cluster.repair("--apply", status=None)
    until(lambda: all(map(node_of, rig.plane.pods())))
    assert "berth.dev/repair" not in json.dumps([node["spec"] for node in rig.plane.items("/api/v1/nodes")])


def test_a_second_run_evicts_nothing_while_the_first_is_at_work(rig):
    cluster = Crowded(rig).fill(4, workers("photos", 0, 0), workers("index", 1, 1)).install()
    cluster.scheduler.kill()
    runs = [cluster.start_repair(name) for name in ("one", "two")]
    until(lambda: not all(each.alive for each in runs), "one run to give way", 30)
    (loser,), (winner,) = ([each for each in runs if each.alive == alive] for alive in (False, True))
    assert "another `berth repair --apply` is running" in loser.output() and '"evicted": []' in loser.output()
    rig.plane.scheduler()
    assert winner.child.wait(60) == 0 and len(cluster.current_uids() - cluster.uids) == 2
    cluster.assert_clean()


@pytest.mark.parametrize("route", ["binding", "resource"])
def test_the_destination_is_kept_from_a_pod_that_arrives_during_the_move(rig, route):
    cluster = Crowded(rig, route).fill(2, workers("photos", 0, 0)).install()
    for name in ("photos-0", "photos-1"):  # So that the evicted pod stays until the test lets it go.
        rig.plane.patch(o.pod(name), {"metadata": {"finalizers": ["example.com/wait"]}})
    rig.callback(
        rig.plane.open, "PATCH", "/api/v1/namespaces/default/pods/photos-0", {"metadata": {"finalizers": None}}
    )
    repair = cluster.start_repair()
    repair.wait_for(lambda: "deletionTimestamp" in rig.plane.get(o.pod("photos-1"))["metadata"], "the eviction")
    rival = rig.plane.create(o.worker("rival", "other"))
    until(lambda: rig.plane.get(rival)["status"].get("conditions"))
    rig.plane.patch(o.pod("photos-1"), {"metadata": {"finalizers": None}})
    assert not node_of(rig.plane.get(rival))
    assert repair.child.wait(60) == 0, repair.output()
    assert node_of(rig.plane.get(o.pod("photos-1"))) == "node-1" and not node_of(rig.plane.get(rival))
