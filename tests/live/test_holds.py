"""Holds strand nobody, and a worker keeps its cache through maintenance. On both routes."""

import json
import time
from datetime import datetime

import pytest

from tests.harness import objects as o
from tests.harness.checker import Checker, annotation, node_of, reason_of, required_terms
from tests.harness.plane import address
from tests.harness.pool import AT_ONCE, Pool, on_route
from tests.harness.processes import until
from tests.harness.rig import LEASES

GATE = [{"name": "berth.dev/wait-for-node"}]
LESS = {"spec": {"taints": [{"key": "less", "effect": "PreferNoSchedule"}]}}  # The scheduler scores such a node lower.
IN_THE_POOL = {"nodeSelector": {"pool": "cache"}}
W0 = o.pod("w-0")


@pytest.fixture(params=["resource", "binding"])
def pool(rig, request):
    return Pool(rig, request.param)


def report(pool, *arguments, status=0):
    return pool.rig.run(
        *arguments, "--kubeconfig", pool.plane.kubeconfig, "--config", pool.server.config, status=status
    ).stdout


def cordon(pool, node, cordoned=True):
    pool.plane.patch(o.node(node), {"spec": {"unschedulable": cordoned}})


def drain(pool, name="w-0"):
    """Returns the old pod, once its replacement exists and a hold of `holdSeconds: 1` would be over."""
    old, node = pool.plane.get(o.pod(name)), pool.home[name]
    cordon(pool, node)
    pool.plane.delete(old)
    until(
        lambda: any(
            each["uid"] == old["metadata"]["uid"] and each["left"] + 1.2 < time.time() for each in pool.departures(node)
        )
    )
    until(lambda: pool.plane.get(old))
    return old


def test_no_volume_is_bound_on_a_kept_node(pool):
    plane = pool.start(3, 3, holdSeconds=3600).plane
    pool.add_local_volumes(pool.home.values())
    plane.create(o.with_local_volume(o.statefulset(o.worker("rival", "other"), 3)))
    until(lambda: sum(bool(reason_of(pod)) for pod in plane.items("/api/v1/namespaces/other/pods")) == 3)
    old, quota = pool.pods(), pool.rig.block_new_pods()
    for pod in old:
        plane.delete(pod)
    until(lambda: pool.kept() == 3)
    for number in range(3):
        rival = o.pod(f"rival-{number}", "other")
        plane.prompt_retry(rival)
        pool.rig.refused(rival, "kept for a returning worker")
    plane.delete(quota)
    plane.prompt_retry(pool.set)
    assert pool.settled(3, old) == pool.home
    plane.create_all([o.node(name) for name in "abc"])
    pool.add_local_volumes("abc")
    assert {node_of(pool.rig.placed(o.pod(f"rival-{number}", "other"))) for number in range(3)} == set("abc")


@pytest.mark.parametrize("lag", [0, 0.5], ids=["prompt watch", "slow watch"])
def test_a_node_is_not_selected_for_a_provisioner_if_it_is_kept_and_is_then_kept_for_that_pod(pool, lag):
    rig, plane = pool.start(1, 1, proxy=pool.rig.proxy(lag), holdSeconds=3600).rig, pool.plane
    pool.add_local_volumes([])
    plane.create({**o.LOCAL_CLASS, "metadata": {"name": "slow"}, "provisioner": "example.com/slow"})
    pool.leave_without_a_replacement()
    plane.create(o.node("free") | LESS)
    rivals = o.with_local_volume(o.statefulset(o.worker("rival", "other")))
    rivals["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] = "slow"
    plane.create(rivals)
    pvc = o.pvc("data-rival-0", "other")
    assert (
        until(lambda: (found := plane.get(pvc)) and annotation(found, "volume.kubernetes.io/selected-node")) == "free"
    )
    until(lambda: rig.claimed("free") == [], "its entry to be released, since the volume takes so long")
    late = plane.create(o.worker("late", "other", schedulerName="absent"))
    assert "node held by an Exclusive dataset" in pool.server.bind(late, "free")


def test_a_made_up_review_of_a_volume_changes_nothing_unless_it_has_the_pvcs_uid(rig):
    plane, server = rig.plane, rig.berth()
    rig.nodes(1)
    pvc = plane.create(o.pvc())
    pod = plane.create(o.worker(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]))
    server.holds(pods=1, nodes=1)

    def send(**uid):
        selecting = o.pvc()
        selecting["metadata"] |= {"annotations": {"volume.kubernetes.io/selected-node": "node-0"}, **uid}
        volume = o.local_volumes(["node-0"])[0]
        volume["spec"]["claimRef"] = {"namespace": "default", "name": "data", **uid}
        assert all(server.ask("/volume", o.review(each))["response"]["allowed"] for each in (selecting, volume))
        return plane.get(pod)["status"].get("nominatedNodeName"), rig.claimed("node-0")

    assert send() == send(uid="guessed") == (None, None)
    assert send(uid=pvc["metadata"]["uid"]) == ("node-0", ["worker"])


def test_a_worker_whose_node_is_kept_for_another_goes_elsewhere_and_no_pod_names_that_node(pool):
    rig, plane = pool.start(1, 1, holdSeconds=3600).rig, pool.plane
    pool.scale(0)
    plane.create(o.statefulset(o.worker("v", "other", **AT_ONCE)))
    rig.placed(until(lambda: plane.get(o.pod("v-0", "other"))))
    pool.rig.block_new_pods("other")
    plane.delete(o.pod("v-0", "other"))
    until(lambda: "v-0" in json.dumps(pool.departures("node-0")) and pool.kept() == 1)
    plane.create_all([o.node(name) | LESS for name in "abc"])
    plane.patch(pool.set, {"spec": {"replicas": 1}})
    assert node_of(rig.placed(until(pool.pods)[0], seconds=30)) in "abc" and pool.kept() == 1


@on_route("binding")
def test_a_worker_that_names_a_kept_node_is_refused(pool):
    pool.start(1, 1, holdSeconds=3600).leave_without_a_replacement()
    pool.plane.namespace("other")
    refused = pool.plane.open("POST", "/api/v1/namespaces/other/pods", o.worker("direct", "other", nodeName="node-0"))
    assert refused.status == 403 and b"kept for a returning worker" in refused.data


def test_a_waiting_pod_is_steered_past_a_kept_node_and_full_ones_to_one_that_scores_lower(pool):
    rig, plane = pool.start(1, 1, holdSeconds=3600).rig, pool.plane
    waiting = rig.refused(plane.create(o.with_cpu(o.worker("waiting", "other"), "2")), "nodes are available")
    pool.scheduler.kill()
    pool.leave_without_a_replacement()
    plane.create_all([o.node("free") | LESS, *(o.node(f"full-{n}", cpu="1") for n in range(12))])
    started = time.monotonic()
    pool.scheduler.start()
    assert node_of(rig.placed(waiting, seconds=30)) == "free"
    print(f"{pool.route}: placed in {time.monotonic() - started:.1f} s, after {pool.bindings('refused')} denial(s)")
    assert pool.bindings("refused") <= 3


def test_without_cross_namespace_terms_workers_of_three_namespaces_are_steered_apart(rig):
    rig.plane.create_all([o.node("liked"), o.node("second") | LESS, o.node("third") | LESS])
    rig.enforce(rig.berth(config={"placement": {"crossNamespace": False}}), "binding")
    pods = rig.plane.create_all([o.worker(namespace=f"team-{n}") for n in range(3)])
    assert len({node_of(rig.placed(pod)) for pod in pods}) == 3


@pytest.mark.slow
def test_a_pod_is_steered_to_a_node_whose_nic_of_its_namespace_type_has_room(rig):
    plane, nics = rig.plane, [o.nic(), o.nic("eth1", address="198.51.100.1", netns="fast")]
    wish = {"annotations": {o.K + "network_enhancement": '{"namespace_type": "host_ns"}'}}
    plane.create(o.node("liked", nics))
    rig.enforce(rig.berth(config={"placement": {"route": "binding"}}), "binding")
    rig.placed(plane.create(o.pod("first", mbps=8000, **wish)))
    plane.create(o.node("other", nics) | LESS)
    assert node_of(rig.placed(plane.create(o.pod("second", mbps=8000, **wish)), seconds=30)) == "other"


def test_a_worker_that_its_volume_ties_to_a_node_keeps_it_except_from_higher_priority(pool):
    rig, plane = pool.start(1, 1, local=True, holdSeconds=1).rig, pool.plane
    old = drain(pool)
    # It tolerates the cordon, so nothing but the hold keeps it off.
    rival = plane.create(o.worker("rival", "other", tolerations=[{"operator": "Exists"}]))
    until(lambda: node_of(now := plane.get(rival)) or "berth: " in reason_of(now))
    assert "kept for a returning worker whose volume is there" in reason_of(plane.get(rival))
    assert "node-0: default/w-0, until it is bound" in report(pool, "status")
    cordon(pool, "node-0", False)
    assert pool.settled(1, [old]) == pool.home and not node_of(plane.get(rival))

    plane.delete(rival)
    drain(pool)
    rig.placed(plane.create(o.worker("urgent", "other", tolerations=[{"operator": "Exists"}], **plane.priority(10))))
    cordon(pool, "node-0", False)
    volume = plane.get(o.pvc("data-w-0"))["spec"]["volumeName"]
    for said in (report(pool, "explain", "w-0"), report(pool, "audit", status=1)):
        assert f"PVC data-w-0 is bound to volume {volume}, which is only on node-0" in said and "delete the PVC" in said


@on_route("binding")
def test_the_node_of_a_workers_volume_is_kept_while_it_has_no_pod_until_the_pvc_goes(pool):
    rig, plane = pool.start(1, 1, local=True, holdSeconds=1).rig, pool.plane
    old = drain(pool)
    quota = rig.block_new_pods()
    plane.delete(W0)  # While it waits.
    pool.server.holds(pods=0)
    until(lambda: "until" not in pool.departures("node-0")[0])
    cordon(pool, "node-0", False)
    rival = rig.refused(plane.create(o.worker("rival", "other")), "kept for a returning worker whose volume is there")
    plane.delete(quota)
    plane.prompt_retry(pool.set)
    assert pool.settled(1, [old]) == pool.home

    pool.leave_without_a_replacement()  # While it runs.
    until(lambda: "until" not in pool.departures("node-0")[0])
    assert pool.kept() == 1 and not node_of(plane.get(rival))
    pvc = o.pvc("data-w-0")
    plane.patch(pvc, {"metadata": {"finalizers": None}})
    plane.delete(pvc)
    assert node_of(rig.placed(rival)) == "node-0"


@pytest.mark.parametrize(
    ("pool", "settings"),
    [("binding", {"waitForNodeSeconds": 600}), ("binding", {"local": True}), ("resource", {"local": True})],
    ids=["waiting", "local-volumes", "local-volumes-resource"],
    indirect=["pool"],
)
@pytest.mark.slow
def test_eight_workers_return_while_rivals_wait_and_their_nodes_are_drained_in_turn(pool, settings):
    plane = pool.start(8, holdSeconds=1, **settings).plane
    plane.create(o.node("spare"))
    rivals = plane.create_all([o.worker(f"rival-{n}", "other", **IN_THE_POOL) for n in range(3)])
    with Checker(plane) as checker:
        for name, node in pool.home.items():
            old = drain(pool, name)
            cordon(pool, node, False)
            assert pool.settled(8, [old]) == pool.home
    assert not checker.violations and not any(node_of(plane.get(rival)) for rival in rivals)


def test_a_worker_says_what_it_waits_for_and_goes_when_it_is_let_go_or_its_node_is_leaving(rig):
    pool = Pool(rig, "binding").start(5, 5, holdSeconds=1, waitForNodeSeconds=600)
    plane, home = pool.plane, pool.home
    plane.create_all([o.node(f"spare-{n}") for n in range(5)])
    plane.patch(o.node(home["w-4"]), {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, "/status")
    old = [plane.delete(o.pod("w-4")), *(drain(pool, f"w-{n}") for n in range(4))]
    for pod in pool.pods():
        # Autoscalers act only on the reason Unschedulable.
        assert (pod["spec"]["schedulingGates"], pod["status"]["conditions"][0]["reason"]) == (GATE, "SchedulingGated")
    (event,) = until(lambda: plane.items("/api/v1/events?fieldSelector=reason=WaitingForNode,involvedObject.name=w-0"))
    advice = "kubectl -n default annotate pod w-0 berth.dev/wait=false"
    for said in (event["message"], report(pool, "explain", "w-0"), report(pool, "status")):
        assert f"waits for its previous node {home['w-0']} (it is cordoned) until 20" in said and advice in said
    assert "(it is not ready)" in report(pool, "explain", "w-4")
    plane.tool(*advice.split())
    plane.delete(o.node(home["w-1"]))
    for name, taint in (("w-2", "ToBeDeletedByClusterAutoscaler"), ("w-3", "karpenter.sh/disrupted")):
        plane.patch(o.node(home[name]), {"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}})
    plane.patch(o.node(home["w-4"]), {"status": o.node("n")["status"]}, "/status")
    now = pool.settled(5, old)
    assert [now[name].startswith("spare") for name in sorted(now)] == [True] * 4 + [False] and now["w-4"] == home["w-4"]


@on_route("binding")
def test_the_wait_ends_on_time_though_berth_restarts(pool):
    plane = pool.start(1, 1, holdSeconds=1, waitForNodeSeconds=6).plane
    plane.create(o.node("spare"))
    old = drain(pool)
    pool.server.kill()
    waiting = plane.get(W0)
    assert waiting["spec"]["schedulingGates"] == GATE
    created = datetime.fromisoformat(waiting["metadata"]["creationTimestamp"]).timestamp()
    until(lambda: time.time() > created + 6)
    # The limit is now past. A replica that counted from its own start would wait again, and say so again.
    pool.server.configure({"placement": {"route": pool.route, "waitForNodeSeconds": int(time.time() - created)}})
    pool.server.start()
    assert pool.settled(1, [old]) == {"w-0": "spare"}
    assert not plane.items(
        f"/api/v1/events?fieldSelector=reason=WaitingForNode,involvedObject.uid={waiting['metadata']['uid']}"
    )[1:]


@pytest.mark.parametrize("change", ["no longer a worker", "other nodes", "node deleted"])
def test_a_hold_ends_when_its_worker_cannot_come(rig, change):
    pool = Pool(rig, "binding").start(1, 1, holdSeconds=3600)
    quota = pool.rig.block_new_pods()
    pool.plane.delete(W0)
    until(lambda: pool.kept() == 1)
    if change == "node deleted":
        pool.plane.delete(o.node("node-0"))
    elif change == "other nodes":
        pool.plane.delete(quota)
        pool.plane.patch(pool.set, {"spec": {"template": {"spec": {"nodeSelector": {"pool": "other"}}}}})
    else:
        pool.plane.patch(pool.set, {"spec": {"template": {"metadata": {"labels": {o.DATASET: None}}}}})
    until(lambda: pool.kept() == 0, seconds=30)


def test_a_reservation_whose_binding_someone_else_denies_keeps_no_node(pool):
    rig, plane = pool.start(1, 0).rig, pool.plane
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name != 'denied'"}],
    }
    for plural, body in (
        ("policies", spec),
        ("policybindings", {"policyName": "theirs", "validationActions": ["Deny"]}),
    ):
        path = f"/apis/admissionregistration.k8s.io/v1/validatingadmission{plural}"
        plane.call("POST", path, {"metadata": {"name": "theirs"}, "spec": body})
        rig.callback(plane.call, "DELETE", f"{path}/theirs")
    probe = plane.create(o.pod("denied", schedulerName="absent"))
    until(lambda: plane.open("POST", f"{address(probe)}/binding?dryRun=All", o.binding(probe, "node-0")).status == 422)
    plane.delete(probe)
    denied = rig.refused(plane.create(o.worker("denied")), "theirs")
    pool.scheduler.kill()
    rival = plane.create(o.worker("rival", "other"))
    until(lambda: pool.server.metrics()["berth_cache_objects", "pods"] == 2)
    # The worst case: the rival comes just after each retry.
    for pod in (denied, rival):
        if pool.route == "binding":
            plane.open("POST", f"{address(pod)}/binding", o.binding(pod, "node-0"))
        else:
            pool.server.bind(pod, "node-0")
    assert (node_of(plane.get(denied)), node_of(plane.get(rival))) == (None, "node-0")


@on_route("binding")
def test_the_latest_departure_wins_over_one_from_a_clock_that_is_fast(pool):
    plane = pool.start(1, 1, holdSeconds=3600).plane
    plane.create(o.node("latest") | LESS)
    assert pool.settled(1, [drain(pool)]) == {"w-0": "latest"}
    cordon(pool, "node-0", False)
    (first,) = pool.departures("node-0")
    ahead = json.dumps({"v": 1, "pods": [first | {"left": first["left"] + 300, "until": first["left"] + 3900}]})
    plane.call("PATCH", f"{LEASES}/berth-node-node-0", {"metadata": {"annotations": {"berth.dev/departed": ahead}}})
    pool.scheduler.kill()
    old = pool.plane.delete(W0)
    until(lambda: pool.departures("latest"))
    pool.scheduler.start()
    assert pool.settled(1, [old]) == {"w-0": "latest"}


def test_a_worker_returns_though_the_scheduler_has_nominated_its_own_pick(pool):
    plane = pool.start(1, 1, holdSeconds=3600).plane
    plane.create(o.node("picked"))
    pool.scheduler.kill()
    old = plane.delete(W0)
    until(lambda: pool.pods() and pool.kept() == 1)
    plane.patch(W0, {"status": {"nominatedNodeName": "picked"}}, "/status")
    pool.scheduler.start()
    assert pool.settled(1, [old]) == pool.home


@on_route("binding")
def test_workers_stay_where_their_template_says_after_the_datasets_affinity_changes(pool):
    def zone(name):
        return [{"matchExpressions": [o.is_in("zone", name)]}]

    plane = pool.plane
    plane.install_crd(o.crd("Dataset"))
    dataset = plane.create(o.dataset(terms=zone("a")))
    plane.create_all([o.node(name, labels={"zone": name}) for name in "ab"])
    assert pool.start(0, 1).home == {"w-0": "a"}
    plane.patch(dataset, {"spec": o.dataset(terms=zone("b"))["spec"]})
    until(lambda: required_terms(plane.create(o.worker("new"), dry_run=True)) == zone("b"))
    assert pool.delete_all() == {"w-0": "a"} and required_terms(plane.get(W0)) == zone("a")
