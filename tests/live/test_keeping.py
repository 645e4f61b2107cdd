"""A wait ends well, a hold stays within its limits, and trouble of Berth's costs no worker its place."""

import json
import time

import pytest

from tests.harness import objects as o
from tests.harness.checker import annotation, node_of
from tests.harness.plane import WEBHOOKS, address
from tests.harness.pool import AT_ONCE, Pool
from tests.harness.processes import until
from tests.harness.rig import LEASES, is_mutating
from tests.live.test_holds import W0, cordon, drain, report

MARKS = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"]
CAP = {"scopes": ["CrossNamespacePodAffinity"]}


@pytest.fixture
def pool(rig):
    return Pool(rig, "binding")


def protected(plane):
    return [
        node["metadata"]["name"]
        for node in plane.items("/api/v1/nodes")
        if all(annotation(node, each) for each in MARKS)
    ]


def test_a_workers_node_is_protected_unless_the_worker_or_the_config_says_otherwise(rig):
    plane, evictable = rig.plane, {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    rig.nodes(4)
    old = plane.create(o.worker("older-than-berth", nodeName="node-0"))
    plane.create_all(
        [o.worker("evictable", nodeName="node-1", annotations=evictable), o.pod(mbps=1, nodeName="node-2")]
    )
    plane.create(o.worker("observed", "watched", nodeName="node-3"))
    server = rig.berth(config={"placement": {"observeNamespaces": ["watched"]}})
    until(lambda: protected(plane) == ["node-0"])
    assert "berth.dev/kept" not in plane.get(o.node("node-0"))["metadata"]["labels"]
    server.reconfigure({"placement": {"protectWorkers": False}})
    until(lambda: not protected(plane))
    server.reconfigure({})
    until(lambda: protected(plane) == ["node-0", "node-3"])
    plane.delete(old)
    until(lambda: protected(plane) == ["node-3"])


def test_a_wait_does_not_stall_the_drain_of_its_node(pool):
    plane = pool.start(1, 2, "Shared", waitForNodeSeconds=600).plane
    plane.create(o.node("spare"))
    budget = plane.create(o.budget("w", max_unavailable=1))
    until(lambda: plane.get(budget)["status"]["disruptionsAllowed"] == 1)
    assert "keptIfNodeReturns" not in report(pool, "plan", "--without", "node-0", "-o", "json")

    def evict(name):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return plane.open("POST", f"{address(o.pod(name))}/eviction", body).status == 201

    old = plane.get(W0)
    cordon(pool, "node-0")
    assert evict("w-0") and not evict("w-1")
    assert pool.settled(2, [old]) == {"w-0": "spare", "w-1": "node-0"}
    old = plane.get(o.pod("w-1"))
    until(lambda: evict("w-1"))
    (event,) = until(lambda: plane.items("/api/v1/events?fieldSelector=reason=NotWaitingForNode"))
    assert "PodDisruptionBudget w keeps w-1 from being drained" in event["message"]
    until(lambda: len(plane.items("/api/v1/events?fieldSelector=reason=WaitingForNode,involvedObject.name=w-1")))
    cordon(pool, "node-0", False)
    assert pool.settled(2, [old])["w-1"] == "node-0", "the last one to leave still waits"


@pytest.mark.parametrize("why", ["taken", "too small"])
def test_a_worker_does_not_wait_for_a_node_that_could_not_take_it(pool, why):
    plane = pool.start(1, 1, holdSeconds=1, waitForNodeSeconds=600).plane
    plane.create(o.node("spare", cpu="200"))
    if why == "too small":
        bigger = {"spec": {"containers": o.with_cpu(o.pod(), "100")["spec"]["containers"]}}
        plane.patch(
            pool.set, {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}, "template": bigger}}
        )
        until(lambda: plane.get(pool.set)["status"]["observedGeneration"] == 2)
    old = drain(pool)
    if why == "taken":
        here = {"nodeSelector": {"kubernetes.io/hostname": "node-0"}, "tolerations": [{"operator": "Exists"}]}
        pool.rig.placed(plane.create(o.worker("urgent", "other", **here, **plane.priority(10))))
    assert pool.settled(1, [old]) == {"w-0": "spare"}


def test_plan_says_which_caches_are_kept_if_the_node_returns_and_status_forgets_a_deleted_node(pool):
    plane = pool.start(1, 1, waitForNodeSeconds=600).plane
    plane.create(o.node("spare"))
    (lost,) = json.loads(report(pool, "plan", "--without", "node-0", "-o", "json"))["cachesLost"]
    assert (lost["workers"], lost["keptIfNodeReturns"]) == (1, 1)
    text = report(pool, "plan", "--without", "node-0")
    assert "kept if the node returns" in text and "are lost" not in text
    pool.leave_without_a_replacement()
    assert "node-0: default/w-0" in report(pool, "status")
    pool.server.kill()
    plane.delete(o.node("node-0"))
    assert "node-0" not in report(pool, "status")


@pytest.mark.parametrize("left", ["during the outage", "before it"])
def test_a_worker_returns_after_an_outage_that_outlasts_its_hold(pool, left):
    rig, plane = pool.start(1, 1, holdSeconds=15).rig, pool.plane
    rival = rig.refused(plane.create(o.worker("rival", "other")), "nodes are available")
    if left == "before it":
        quota = rig.block_new_pods()
        old = plane.delete(W0)
        until(lambda: pool.departures("node-0"))
    pool.server.kill()
    if left == "before it":
        plane.delete(quota)
    else:
        old = plane.delete(W0)

    def failures():
        return sum(
            each["count"]
            for each in plane.items("/api/v1/events?fieldSelector=reason=FailedCreate,involvedObject.name=w")
        )

    # Each failure doubles the controller's backoff, so this stands for an outage of many minutes.
    until(
        lambda: (
            plane.patch(pool.set, {"metadata": {"annotations": {"n": str(time.time_ns())}}}, "/status")
            and failures() > 18
        )
    )
    until(lambda: all(each["until"] < time.time() for each in pool.departures("node-0")))
    pool.server.start()
    assert pool.settled(1, [old]) == pool.home and not node_of(plane.get(rival))
    status = plane.get(pool.set)
    assert status["status"]["observedGeneration"] == status["metadata"]["generation"]


def test_a_hold_that_ended_before_a_restart_does_not_start_again(pool):
    pool.start(1, 1, holdSeconds=3).rig.block_new_pods()
    pool.plane.delete(W0)
    until(lambda: ["until" in each for each in pool.departures("node-0")] == [False])
    pool.server.kill()
    pool.server.start()
    assert pool.server.ready() and pool.kept() == 0


def test_workers_that_are_older_than_berth_keep_their_places_under_a_new_cap(rig):
    plane, pool = rig.plane, Pool(rig, "binding")
    rig.nodes(5)
    first = plane.scheduler()
    apart = {"podAntiAffinity": {o.REQUIRED: [o.FLUID_TERM]}}
    pool.set = plane.create(o.statefulset(o.worker("w", affinity=apart, **AT_ONCE), 3))
    home = pool.settled(3)
    first.kill()
    pool.server = rig.berth()
    rig.enforce(pool.server, "binding")
    cap = plane.create(o.quota({"pods": "3"}, **CAP))
    until(lambda: plane.get(cap)["status"].get("used") and all(map(rig.claimed, home.values())))
    (manifest := rig.dir / "more.json").write_text(json.dumps(more := o.statefulset(o.worker("more"), 2)))
    assert "ResourceQuota cap" in report(pool, "plan", "-f", manifest, status=1)
    until(lambda: not is_mutating(plane))
    plane.create(more)
    until(lambda: "cap_reached" in str(plane.items("/api/v1/events?fieldSelector=involvedObject.name=more")))
    old = [plane.delete(o.pod(name)) for name in ("w-0", "w-1")]
    plane.prompt_retry(more)
    assert pool.settled(3, old) == home


def test_a_worker_that_waited_before_the_cap_does_not_take_a_returning_workers_place(pool):
    rig, plane = pool.start(1, 1, holdSeconds=3600).rig, pool.plane
    waiting = rig.refused(plane.create(o.worker("waiting", nodeSelector={"pool": "new"})), "nodes are available")
    created = time.time()
    until(lambda: time.time() > created + 1)
    plane.create(o.quota({"pods": "1"}, **CAP))
    until(lambda: pool.server.metrics().get(("berth_namespace_cap", "default")) == 1)
    plane.delete(W0)
    until(lambda: pool.kept() == 1)
    plane.create(o.node("new", labels={"pool": "new"}))
    assert not node_of(rig.refused(waiting, "caps the namespace at 1")) and pool.kept() == 1


def test_behind_another_gate_a_hold_has_the_replacements_size_and_lasts_hold_seconds(pool):
    rig, plane = pool.start(1, 1, "Shared", 9000, holdSeconds=12, waitForNodeSeconds=600).rig, pool.plane
    template = {"spec": {"schedulingGates": [{"name": "example.com/theirs"}], "containers": [o.container(mbps=1000)]}}
    plane.patch(pool.set, {"spec": {"template": template}})
    until(
        lambda: (
            pool.departures("node-0") and (pod := plane.get(W0)) and len(pod["spec"].get("schedulingGates", ())) == 1
        )
    )
    rig.placed(plane.create(o.pod("beside", "other", mbps=8000)))
    assert pool.kept() == 1 and not plane.get(W0)["status"].get("nominatedNodeName")
    rig.placed(plane.create(o.pod("after", "other", mbps=1000)), 30)


@pytest.mark.slow
def test_a_hold_ends_if_a_quota_has_no_room_for_its_replacement(pool):
    rig, plane = pool.start(1, 1, "Shared", 6000, holdSeconds=3600).rig, pool.plane
    pool.leave_without_a_replacement()
    waiting = rig.refused(plane.create(o.pod("waiting", "other", mbps=6000)), "kept for a returning worker")
    plane.create(o.quota({f"requests.{o.BANDWIDTH}": "5000"}))
    rig.placed(waiting)


@pytest.mark.parametrize("settings", [{"local": True}, {"waitForNodeSeconds": 600}], ids=["local-volume", "waiting"])
def test_a_worker_returns_though_its_nodes_lease_is_deleted(pool, settings):
    rig, plane = pool.start(1, 1, holdSeconds=1, **settings).rig, pool.plane
    old = drain(pool)
    until(lambda: pool.kept() == 1)
    rival = plane.create(o.worker("rival", "other", tolerations=[{"operator": "Exists"}]))
    rig.refused(rival, "berth: " if "local" in settings else "nodes are available")
    plane.call("DELETE", f"{LEASES}/berth-node-node-0")
    until(lambda: rig.lease("node-0") and pool.departures("node-0"))
    cordon(pool, "node-0", False)
    assert pool.settled(1, [old]) == pool.home and not node_of(plane.get(rival))


def test_a_worker_that_was_bound_while_berth_was_not_called_waits_like_any_other(pool):
    rig, plane = pool.start(1, 1, "Shared", holdSeconds=1, waitForNodeSeconds=600).rig, pool.plane
    hooks = plane.find(f"{WEBHOOKS}/berth")
    plane.call("DELETE", f"{WEBHOOKS}/berth")
    until(lambda: not is_mutating(plane))
    pool.home = pool.scale(2)
    plane.create({**hooks, "metadata": {"name": "berth"}})
    until(lambda: is_mutating(plane) and rig.claimed("node-0") == ["w-0", "w-1"])
    plane.create(o.node("spare"))
    old = drain(pool, "w-1")
    cordon(pool, "node-0", False)
    assert pool.settled(2, [old]) == pool.home


def test_a_hold_lasts_while_an_ordered_set_waits_for_an_earlier_worker_but_not_for_ever(pool):
    plane = pool.start(2, 2, ordered=True, holdSeconds=6).plane
    plane.patch(pool.set, {"spec": {"minReadySeconds": 1}})
    for pod in pool.pods():
        plane.delete(pod)
    (first,) = until(lambda: pool.departures(pool.home["w-1"]))
    (last,) = until(lambda: (now := pool.departures(pool.home["w-1"])) and "until" not in now[0] and now)
    assert 0 < last["renewed"] - first["left"] < 6 + 2 * 1
