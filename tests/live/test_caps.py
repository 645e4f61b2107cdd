"""A worker that its quota should not have admitted gains no node in any way. The tests lower the quota afterwards."""

import pytest

from tests.harness import objects as o
from tests.harness.checker import Watcher, node_of, reason_of
from tests.harness.plane import address
from tests.harness.pool import Pool
from tests.harness.processes import until

CAPPED = "ResourceQuota cap caps the namespace at 1 worker(s)"
W1 = o.pod("w-1")


def cap_at_one(pool):
    quota = pool.plane.create(o.quota({"pods": "1"}, scopes=["CrossNamespacePodAffinity"]))
    pool.rig.callback(pool.plane.open, "DELETE", address(quota))
    until(lambda: pool.server.metrics().get(("berth_namespace_cap", "default")) == 1)
    return quota


def add_a_worker_beyond_the_cap(pool):
    pool.scheduler.kill()
    pool.plane.patch(pool.set, {"spec": {"replicas": 2}})
    until(lambda: pool.plane.get(W1))
    return cap_at_one(pool)


def test_the_cap_of_a_namespace_that_uses_nothing_is_exported_until_its_quota_goes(rig):
    pool = Pool(rig, "binding").start(1, 0)
    rig.plane.delete(cap_at_one(pool))
    until(lambda: ("berth_namespace_cap", "default") not in pool.server.metrics())


@pytest.mark.parametrize("recreated", [False, True])
def test_no_node_is_nominated_for_it(rig, recreated):
    pool, plane = Pool(rig, "binding").start(3, 1 + recreated), rig.plane
    if recreated:
        pool.scheduler.kill()
        plane.patch(o.node(pool.home["w-1"]), {"spec": {"taints": [{"key": "less", "effect": "PreferNoSchedule"}]}})
        old = plane.get(W1)["metadata"]["uid"]
        plane.delete(W1)
        until(lambda: (new := plane.get(W1)) and new["metadata"]["uid"] != old and "schedulingGates" not in new["spec"])
    quota = add_a_worker_beyond_the_cap(pool)
    with Watcher(plane, "/api/v1/pods") as pods:
        pool.scheduler.start()
        until(lambda: pool.bindings("refused") >= 2)
    # A recreated worker's node was nominated before there was a cap.
    nominations = [
        pod["status"].get("nominatedNodeName") for _, pod in pods.history if pod["metadata"]["name"] == "w-1"
    ]
    assert None in nominations and not any(nominations[nominations.index(None) * recreated :])
    binding = {
        "metadata": o.meta("w-1", "default") | {"uid": plane.get(W1)["metadata"]["uid"]},
        "target": {"name": "node-0"},
    }
    assert CAPPED in plane.open("POST", f"{address(W1)}/binding?dryRun=All", binding).data.decode()
    plane.delete(quota)
    node = node_of(rig.placed(W1))
    assert node == pool.home.get("w-1", node)


@pytest.mark.parametrize("route", ["resource", "binding"])
def test_no_volume_is_bound_for_it(rig, route):
    pool = Pool(rig, route).start(2, 1, local=True)
    quota = add_a_worker_beyond_the_cap(pool)
    pool.scheduler.start()
    rig.refused(W1, CAPPED)
    assert sum("claimRef" in volume["spec"] for volume in rig.plane.items("/api/v1/persistentvolumes")) == 1
    rig.plane.delete(quota)
    rig.placed(W1)


def test_a_hold_beyond_the_cap_also_ends_when_its_worker_is_not_wanted(rig):
    """Otherwise it would keep its node again as soon as the cap has room."""
    pool = Pool(rig, "binding").start(2, 2, holdSeconds=3600)
    pool.leave_without_a_replacement()
    cap_at_one(pool)
    assert pool.kept() == 0 and "until" in pool.departures(pool.home["w-0"])[0]
    rig.plane.patch(pool.set, {"spec": {"replicas": 1, "ordinals": {"start": 1}}})
    until(lambda: "until" not in pool.departures(pool.home["w-0"])[0], seconds=15)
    assert node_of(rig.plane.get(W1))


def test_the_extender_lets_it_preempt_nobody(rig):
    pool, plane = Pool(rig, "resource").start(2, 1), rig.plane
    victim = rig.placed(plane.create(o.worker("victim", "other")))
    pool.scheduler.kill()
    urgent = plane.create(o.worker("urgent", **plane.priority(10)))
    cap_at_one(pool)
    pool.scheduler.start()
    until(lambda: reason_of(plane.get(urgent)))
    assert not plane.get(urgent)["status"].get("nominatedNodeName")
    assert "deletionTimestamp" not in plane.get(victim)["metadata"] and node_of(plane.get(o.pod("w-0")))
