"""A hold keeps CPU, memory and extended resources from a backlog, and keeps no more than that."""

import pytest

from tests.harness import objects as o
from tests.harness.altered import altered
from tests.harness.busy import BusyPool
from tests.harness.checker import node_of, reason_of
from tests.harness.processes import until

W0 = o.pod("w-0")


@pytest.fixture
def pool(rig):
    return BusyPool(rig)


@pytest.mark.slow
def test_100_workers_return_through_rolling_restarts(pool):
    pool.start(10).add_backlog(80)
    pool.fills(40)
    for number in range(10):
        old = pool.pods()
        pool.plane.tool("kubectl", "rollout", "restart", "statefulset/w")
        if number % 4 == 1:
            pool.restart_scheduler()
        assert pool.settled(10, old) == pool.home
    assert len(pool.running()) == 40 and pool.none_was_evicted() and pool.denials()


@pytest.mark.slow
def test_20_workers_return_through_drains(pool):
    pool.start(10, waitForNodeSeconds=600).add_backlog(80)
    pool.fills(40)
    names = sorted(pool.home)
    for number, batch in enumerate([names[:3], names[3:6], names[6:]] * 2):
        old = [pool.drain(name) for name in batch]
        until(lambda old=old: all(pool.plane.get(pod)["status"].get("nominatedNodeName") for pod in old))
        if number % 2:
            pool.restart_scheduler()
        for name in batch:
            pool.cordon(pool.home[name], False)
        assert pool.settled(10, old) == pool.home
        pool.fills(40)
    assert pool.none_was_evicted()


def test_with_the_defaults_a_worker_with_nowhere_else_to_go_returns_after_a_drain(pool):
    pool.start(1).add_backlog(4, "6")
    pool.fills(1)
    old = pool.drain("w-0")
    pool.rig.refused(W0, "unschedulable")
    pool.cordon("node-0", False)
    assert pool.settled(1, [old]) == pool.home
    pool.fills(2)  # One of 6 cores, and the one of 2 that the drain added.


def test_without_the_mechanism_the_backlog_takes_the_workers_cores(pool):
    pool.start(1, altered("no-kept-room"), replicas=1, waitForNodeSeconds=600).add_backlog(4, "6")
    pool.fills(1)
    quota = pool.rig.block_new_pods()  # Otherwise the worker can be quicker than the backlog.
    pool.plane.delete(W0)
    pool.fills(2)
    pool.plane.delete(quota)
    pool.plane.prompt_retry(pool.set)
    until(pool.pods)
    pool.rig.refused(W0, "Insufficient cpu")


@pytest.mark.slow
def test_a_replacement_that_has_lost_its_nomination_is_not_crowded_out_by_pods_that_are_slowly_denied(pool):
    plane, proxy = pool.plane, pool.rig.proxy()
    pool.start(1, kubeconfig=proxy.kubeconfig, holdSeconds=3600).add_backlog(30, "6")
    pool.fills(1)
    plane.create_all([o.worker(f"rival-{n}", "other") for n in range(30)])
    quota, proxy.latency = pool.rig.block_new_pods(), 0.15
    plane.delete(W0)
    until(lambda: pool.denials() > 2)
    proxy.hold = lambda _, path: "/pods" in path  # So Berth decides no Binding, and nominates no node.
    plane.delete(quota)
    plane.prompt_retry(pool.set)
    plane.patch(until(lambda: plane.get(W0)), {"spec": {"schedulingGates": None}})
    until(lambda: node_of(pod := plane.get(W0)) or "nodes are available" in reason_of(pod))
    proxy.hold = lambda *_: False
    until(lambda: (pod := plane.get(W0)) and node_of(pod), "the worker to return", 90)
    assert len(pool.running()) == 1 and pool.none_was_evicted()


def test_a_replacement_that_failed_is_created_again_if_berth_keeps_denying_others_its_room(pool):
    plane = pool.start(1, replicas=1, holdSeconds=3600).plane
    pool.scheduler.kill()
    plane.delete(W0)
    failed = until(lambda: (pod := plane.get(W0)) and not pod["spec"].get("schedulingGates") and pod)
    (job,) = pool.add_backlog(1, "12")
    unschedulable = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available"}
    plane.patch(failed, {"status": {"nominatedNodeName": None, "conditions": [unschedulable]}}, "/status")

    def is_replaced():
        assert not pool.server.ask("/binding", o.review(o.binding(job, "node-0")))["response"]["allowed"]
        return (pod := plane.get(W0)) and pod["metadata"]["uid"] != failed["metadata"]["uid"]

    until(is_replaced)
    pool.scheduler.start()
    assert pool.settled(1, [failed]) == pool.home and not pool.running()


def test_a_worker_of_higher_priority_evicts_nobody_to_return(pool):
    pool.start(3, worker=pool.plane.priority(10)).add_backlog(30)
    pool.fills(12)
    for _ in range(2):
        assert pool.delete_all() == pool.home
    assert len(pool.running()) == 12 and pool.none_was_evicted()


def test_with_no_replacement_yet_it_keeps_only_the_workers_share_and_gives_way_to_higher_priority(pool):
    plane = pool.start(1, holdSeconds=3600).plane
    pool.leave_without_a_replacement()
    pool.scheduler.kill()  # So that it posts all of these Bindings at once.
    pool.add_backlog(12)
    pool.scheduler.start()
    pool.fills(4)
    until(lambda: pool.denials() >= 12)
    assert len(pool.running()) == 4
    assert "node's cpu is kept for a returning worker" in "".join(map(reason_of, pool.backlog()))
    pool.rig.placed(plane.create(o.with_cpu(o.pod("urgent", "other", **plane.priority(10)), "4")))
    plane.patch(pool.set, {"spec": {"replicas": 0}})
    until(lambda: len(pool.running()) == 6)
    assert pool.none_was_evicted()


@pytest.mark.parametrize("resource", ["memory", "example.com/gpu"])
def test_it_keeps_other_resources_from_the_moment_that_the_worker_terminates(pool, resource):
    plane, rig = pool.plane, pool.rig

    def wanting(pod):
        pod["spec"]["containers"][0]["resources"] = {"limits": {resource: "6"}}
        return pod

    pool.start(0, replicas=1)
    node = o.node("node-0")
    node["status"]["allocatable"][resource] = "10"
    plane.create(node)
    plane.create(o.statefulset(wanting(o.worker("v"))))
    old = rig.placed(until(lambda: plane.get(o.pod("v-0"))))
    rival = rig.refused(plane.create(wanting(o.pod("rival", "other"))), "Insufficient")
    quota = rig.block_new_pods()
    plane.delete(old, grace=30)
    plane.delete(old)
    rig.refused(rival, f"{resource} is kept")
    plane.delete(quota)
    plane.prompt_retry(o.statefulset(o.worker("v")))
    rig.placed(until(lambda: plane.get(old)))
    assert not node_of(plane.get(rival))


def test_the_room_stays_kept_while_the_workers_binding_may_still_fail_also_if_that_pod_is_deleted(pool):
    proxy = pool.rig.proxy()
    plane = pool.start(1, replicas=1, kubeconfig=proxy.kubeconfig, holdSeconds=3600).plane
    pool.scheduler.kill()
    plane.delete(W0)
    worker = until(lambda: (pod := plane.get(W0)) and not pod["spec"].get("schedulingGates") and pod)
    (job,) = pool.add_backlog(1, "12")

    def is_allowed(pod):
        """It asks Berth, and posts no Binding."""
        return pool.server.ask("/binding", o.review(o.binding(pod, "node-0")))["response"]["allowed"]

    assert is_allowed(worker) and pool.rig.claimed("node-0") == ["w-0"]
    assert not is_allowed(job)

    # Its entry outlives it for as long as Berth cannot read that it is gone.
    proxy.hold = lambda method, path: path.endswith("/pods/w-0")
    pool.rig.block_new_pods()
    plane.delete(worker)
    pool.server.holds(pods=0)
    assert not is_allowed(job) and pool.rig.claimed("node-0") == ["w-0"]


def test_a_denied_pod_goes_to_another_node_that_scores_lower(pool):
    plane = pool.start(1, replicas=1, holdSeconds=3600).plane
    pool.leave_without_a_replacement()
    plane.create(o.node("other") | {"spec": {"taints": [{"key": "less", "effect": "PreferNoSchedule"}]}})
    (pod,) = pool.add_backlog(1, "12")
    assert node_of(pool.rig.placed(pod, 30)) == "other" and pool.denials()


def test_with_no_hold_an_ordinary_binding_causes_no_read(rig):
    plane, proxy = rig.plane, rig.proxy()
    rig.nodes(1)
    server = rig.berth(kubeconfig=proxy.kubeconfig)
    rig.enforce(server, "binding")
    plane.create(o.statefulset(o.worker("w")))
    rig.placed(until(lambda: plane.get(W0)))
    pods = plane.create_all([o.with_cpu(o.pod(f"job-{n}", "batch", schedulerName="by-hand"), "1") for n in range(20)])
    rig.placed(plane.create(o.worker("marker", "other", "Shared", nodeName="elsewhere")))
    server.holds(pods=2)  # So its watch has shown the pods before this one.
    proxy.calls.clear()
    for pod in pods:
        plane.call("POST", f"/api/v1/namespaces/batch/pods/{pod['metadata']['name']}/binding", o.binding(pod, "node-0"))
    assert server.metrics()["berth_requests_total", "unchanged", "binding"] == 20
    assert not [
        call
        for call in proxy.calls
        if "watch=true" not in str(call) and ("batch" in str(call) or "spec.nodeName" in str(call))
    ]
