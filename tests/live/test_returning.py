"""A StatefulSet's workers get their nodes back, with the extender and with only the Binding webhook."""

import json
import time

import pytest

from tests.harness import objects as o
from tests.harness.checker import Checker, node_of, reason_of
from tests.harness.pool import Pool, on_route
from tests.harness.processes import until


@pytest.fixture(params=["resource", "binding"])
def pool(rig, request):
    return Pool(rig, request.param)


@pytest.mark.parametrize("mode", ["Exclusive", "Shared"])
def test_all_return_after_a_rollout_a_deletion_and_a_scale_down_with_a_restart_of_berth(pool, mode):
    pool.start(30, mode=mode)
    template = pool.plane.get(pool.set)["spec"]["template"]
    with Checker(pool.plane) as checker:
        assert pool.roll() == pool.home
        assert pool.delete_all() == pool.home
        until(lambda: pool.count("returned") == 16)
        pool.scale(3)
        pool.server.kill()
        pool.server.start()
        pool.server.ready()
        assert pool.scale(8) == pool.home
    assert not checker.violations and pool.count("moved") == 0
    assert pool.plane.get(pool.set)["spec"]["template"]["spec"] == template["spec"]


@pytest.mark.parametrize("hold_seconds", [60, 0])
def test_all_return_while_another_namespaces_workers_wait_only_with_the_hold(pool, hold_seconds):
    plane = pool.start(8, ordered=True, holdSeconds=hold_seconds).plane
    rivals = [plane.create(o.worker(f"rival-{n}", "other")) for n in range(4)]
    until(lambda: all(reason_of(plane.get(rival)) for rival in rivals))
    old = pool.pods()
    for pod in old:
        plane.delete(pod)
    # The controller now waits for the first worker to be ready, and the other seven nodes stand empty.
    if not hold_seconds:
        until(lambda: any(node_of(plane.get(rival)) for rival in rivals), "a rival to take a node")
        return
    # The scheduler may have tried the rivals last before any hold began, so only a new pod is sure to show the reason.
    until(lambda: pool.server.metrics()["berth_nodes_kept",] == 7)
    rivals.append(pool.rig.refused(plane.create(o.worker("late", "other")), "kept for a returning worker until"))
    assert pool.settled(8, old) == pool.home
    assert not any(node_of(plane.get(rival)) for rival in rivals)


@on_route("binding")
def test_a_drained_nodes_worker_moves_and_gets_an_event_with_the_cause(pool):
    plane = pool.start(2, 2, holdSeconds=3600).plane
    plane.tool("kubectl", "cordon", pool.home["w-0"])
    plane.create(o.node("spare"))
    pool.server.holds(nodes=3)  # So Berth has seen the cordon too. With no kubelet, a drain takes no time.
    old, started = [plane.get(o.pod("w-0"))], time.monotonic()
    plane.tool("kubectl", "drain", pool.home["w-0"])
    assert pool.settled(2, old)["w-0"] == "spare"
    print(f"{pool.route}: drained and placed in {time.monotonic() - started:.1f} s")
    (event,) = until(lambda: plane.items("/api/v1/namespaces/default/events?fieldSelector=reason=WorkerMoved"))
    assert event["message"].endswith(f"previous node {pool.home['w-0']}: it is cordoned")
    plane.delete({**event, "apiVersion": "v1", "kind": "Event"})
    assert (pool.count("moved"), pool.server.metrics()["berth_nodes_kept",]) == (1, 0)


def test_a_hold_is_shown_and_a_preemptor_ignores_it(pool):
    rig, plane = pool.start(1, 1, holdSeconds=3600).rig, pool.plane
    pool.leave_without_a_replacement()
    rig.refused(plane.create(o.worker("equal", "other")), "kept for a returning worker until 20")
    flags = "--kubeconfig", plane.kubeconfig, "--config", pool.server.config
    (hold,) = json.loads(rig.run("status", *flags, "-o", "json").stdout)["nodes"][0]["keptFor"]
    assert f"node-0: default/w-0, until {hold['until']}" in rig.run("status", *flags).stdout
    explained = rig.run("explain", "other/equal", *flags).stdout
    assert f"kept for a returning worker until {hold['until']}" in explained and "pod default/w-0" in explained
    plane.delete(o.pod("equal", "other"))
    urgent = rig.placed(plane.create(o.worker("urgent", "other", **plane.priority(10))))
    assert not plane.items(
        f"/api/v1/namespaces/other/events?fieldSelector=involvedObject.uid={urgent['metadata']['uid']},type=Warning"
    )


@pytest.mark.parametrize(
    ("pool", "end"),
    [("binding", "scale-down"), ("binding", "deletion"), ("binding", "time"), ("resource", "deletion")],
    indirect=["pool"],
)
def test_a_hold_keeps_bandwidth_until_it_ends(pool, end):
    rig, plane = pool.start(1, 1, "Shared", 6000, holdSeconds=8 if end == "time" else 3600).rig, pool.plane
    pool.leave_without_a_replacement()
    rig.placed(plane.create(o.pod("small", "other", mbps=3000)))
    waiting = rig.refused(plane.create(o.pod("large", "other", mbps=6000)), "kept for a returning worker")
    if end == "scale-down":
        plane.patch(pool.set, {"spec": {"replicas": 0}})
    elif end == "deletion":
        plane.delete(pool.set)
    rig.placed(waiting)


@pytest.mark.parametrize("lag", [0, 2])
@on_route("binding")
def test_all_return_on_a_thousand_nodes_with_or_without_a_lagging_watch(pool, lag):
    pool.start(1000, proxy=pool.rig.proxy(delay=lag) if lag else None)
    assert pool.delete_all() == pool.home
    until(lambda: pool.count("returned") == 8, lambda: f"8 returns, not {pool.count('returned')}")
    print(pool.route, "sent back:", pool.bindings("sent_back"))


def test_a_victims_hold_does_not_stop_its_preemptor(pool):
    rig, plane = pool.start(1, 1, holdSeconds=3600).rig, pool.plane
    urgent = o.worker("urgent", "other", **plane.priority(10))
    started = time.monotonic()
    rig.placed(plane.create(urgent))
    print(f"{pool.route}: preempted in {time.monotonic() - started:.1f} s")
    assert not node_of(until(pool.pods)[0])
