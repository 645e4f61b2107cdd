"""What is recorded when a worker leaves, and for how long."""

import json
import time
from asyncio import run

import pytest

from tests.harness import objects as o
from tests.harness.autoscalers import is_ignored_by_karpenter
from tests.harness.offline import ManualClock, affinity, cache_of, mutated
from tests.simulation.world import finish
from webhook.apiserver import kinds
from webhook.apiserver.memory import InMemoryClient
from webhook.binding.binding_webhook import BindingRequest, BindingWebhook
from webhook.binding.steps import Binder
from webhook.claims.release import release
from webhook.claims.store import ClaimStore
from webhook.domain.departures import MAX_ON_A_NODE, REMEMBER_SECONDS, read_departures, recent
from webhook.domain.volumes import lasting_pvcs
from webhook.returning.departures import previous_node, previous_node_of
from webhook.returning.holds import Holds
from webhook.returning.ordinals import wants_pod
from webhook.returning.recreating import recreate_if_it_fits
from webhook.returning.tracker import SENT_BACK, ReturnTracker

OWNERS = [
    ("apps/v1", "StatefulSet"),
    ("apps.kruise.io/v1beta1", "StatefulSet"),
    ("workload.fluid.io/v1alpha1", "AdvancedStatefulSet"),
]
DEPARTED = (
    '{"v":1,"pods":[{"namespace":"default","name":"w-0","uid":"u","owner":"apps/v1","mode":"Shared","left":5.0}]}'
)


def owned(version="apps/v1", kind="StatefulSet", uid="first"):
    pod = o.worker("w-0")
    pod["metadata"] |= {"uid": uid, "ownerReferences": [{"apiVersion": version, "kind": kind, "name": "w"}]}
    return pod


class Node:
    def __init__(self):
        self.clock, self.writes, self.watch_lags = ManualClock(), 0, False
        self.cache = cache_of([o.node("n")], clock=self.clock)
        self.client = InMemoryClient(self.announce)
        self.client.statefulsets["default", "w"] = {"spec": {"replicas": 1}}
        self.store = ClaimStore(self.cache, self.client)
        self.binder = Binder(self.store, ReturnTracker(self.store, None))

    def reserve(self, pod):
        return run(self.binder.reserve(self.binder.begin(self.cache.read_pod(self.client.save_pod(pod)), "n")))

    def announce(self, kind, obj, deleted):
        self.writes += kind.name == "Lease"
        if not self.watch_lags:
            self.cache.apply_event(kind, obj, deleted)

    def come_and_go(self, pod):
        entry, _ = self.reserve(pod)
        finish(self.client.bind(entry, "n", {}, {}))
        self.client.delete_pod("default", "w-0")
        run(release(self.store, "n", [entry]))
        return self

    def lease(self):
        return self.client.leases["berth-node-n"]


@pytest.mark.parametrize("owner", OWNERS)
def test_the_release_records_the_departure_with_no_extra_write_and_the_replacement_prefers_the_node(owner):
    node = Node().come_and_go(owned(*owner)).come_and_go(owned(*owner, uid="second"))
    assert node.writes == 4
    assert [(hold.uid, hold.until) for hold in node.cache.index(Holds).by_node["n"]] == [("second", 60)]
    assert json.loads(node.lease()["metadata"]["annotations"]["berth.dev/claims"]) == {"v": 1, "pods": []}
    lease = node.lease()
    lease["metadata"]["annotations"]["berth.dev/departed"] = DEPARTED.replace("5.0", str(time.time()))
    cluster, prefers = (
        [lease, o.node("n", labels={"kubernetes.io/hostname": "host"})],
        o.is_in("kubernetes.io/hostname", "host"),
    )
    preferred = affinity(mutated(owned(*owner), cluster))["nodeAffinity"][o.PREFERRED]
    assert {"weight": 100, "preference": {"matchExpressions": [prefers]}} in preferred
    assert '"host"' not in json.dumps(mutated(o.statefulset(owned(*owner)), cluster))
    beside_karpenter = [*cluster, o.node("other", labels={"karpenter.sh/nodepool": "pool"})]
    assert not is_ignored_by_karpenter(mutated(owned(*owner), beside_karpenter))
    assert is_ignored_by_karpenter(mutated(owned(*owner), cluster))


@pytest.mark.parametrize(("bound", "previous"), [(True, "n"), (False, "")])
def test_a_worker_cached_as_pending_leaves_a_departure_unless_it_was_seen_deleted_while_pending(bound, previous):
    node = Node()
    entry, _ = node.reserve(owned())
    if bound:
        node.watch_lags = True
        finish(node.client.bind(entry, "n", {}, {}))
    node.client.delete_pod("default", "w-0")
    run(release(node.store, "n", [entry]))
    assert previous_node(node.cache, "default/w-0") == previous


def test_a_replica_that_has_not_seen_the_nomination_gives_the_binding_the_pods_present_version():
    node = Node().come_and_go(owned())
    cached = node.cache.read_pod(node.client.save_pod(owned(uid="second")))
    node.watch_lags = True
    finish(node.client.nominate(cached.occupant(), "n"))
    webhook = BindingWebhook(node.binder)
    request = BindingRequest({"target": {"name": "n"}}, "default", "w-0", "second", "", "n", False, False)
    version = run(webhook.decide(request, cached)).result["metadata"]["resourceVersion"]
    assert version == node.client.pods["default", "w-0"]["metadata"]["resourceVersion"] != cached.version


def test_a_scheduler_that_does_not_record_the_denial_is_denied_only_once():
    node = Node().come_and_go(owned())
    pod, returns = node.cache.read_pod(node.client.save_pod(owned(uid="second"))), ReturnTracker(node.store, None)
    assert [run(returns.should_send_back(pod, "other", previous_node_of(node.cache, pod))) for _ in range(2)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("volumes", "templates", "allowed", "tied"),
    [
        ([], ["data"], ["n"], True),
        ([{"name": "v", "persistentVolumeClaim": {"claimName": "data-w-0"}}], [], ["n"], True),
        ([], ["data"], ["n", "other"], False),
        ([{"name": "v", "persistentVolumeClaim": {"claimName": "data-w-0"}}], ["v"], ["n"], False),
        ([{"name": "data", "ephemeral": {}}], [], ["n"], False),
    ],
    ids=["claim template", "named PVC", "two nodes", "overridden volume", "ephemeral"],
)
def test_the_release_notes_whether_a_volume_ties_the_next_pod_to_the_node(volumes, templates, allowed, tied):
    node = Node()
    for name in ("n", "other"):
        node.client.save_node(o.node(name, labels={"kubernetes.io/hostname": name}))
    terms = [{"matchExpressions": [o.is_in("kubernetes.io/hostname", *allowed)]}]
    for obj in o.bound_claim("data-w-0", "default", terms):
        kind = kinds.VOLUME if obj["kind"] == "PersistentVolume" else kinds.PVC
        node.client.objects[kind, obj["metadata"].get("namespace"), obj["metadata"]["name"]] = obj
    statefulset = node.client.statefulsets["default", "w"] = o.statefulset(o.worker("w", volumes=volumes))
    statefulset["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": name}} for name in templates]
    node.come_and_go(owned())
    node.clock.time += 3600
    (holds := node.cache.index(Holds)).refresh(["n"])
    assert (node.writes, "n" in holds.by_node) == (2, tied)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"volumeClaimTemplates": 5, "template": {"spec": {"volumes": True}}}, []),
        ({"volumeClaimTemplates": [None, {"metadata": {}}]}, []),
        ({"template": {"spec": {"volumes": [7, {"persistentVolumeClaim": {"claimName": 5}}]}}}, ["5"]),
        ({"volumeClaimTemplates": [{"metadata": {"name": "d"}}] * 1000}, ["d-w-0"] * 8),
    ],
)
def test_no_template_breaks_or_holds_up_a_release(spec, expected):
    assert lasting_pvcs({"spec": spec}, "w-0") == expected


def test_other_pods_leave_no_departure():
    assert "berth.dev/departed" not in Node().come_and_go(owned(kind="ReplicaSet")).lease()["metadata"]["annotations"]


def test_a_scale_down_is_remembered_with_no_hold_and_not_for_ever():
    node = Node()
    node.client.statefulsets["default", "w"] = {"spec": {"replicas": 0}}
    node.come_and_go(owned())
    assert (node.writes, node.cache.index(Holds).by_node, previous_node(node.cache, "default/w-0")) == (2, {}, "n")
    node.clock.time += REMEMBER_SECONDS
    assert previous_node(node.cache, "default/w-0") == ""
    run(ReturnTracker(node.store, None).recorder.forget_old_departures())
    assert "berth.dev/departed" not in node.lease()["metadata"]["annotations"]


def test_departures_format_1():
    (departure,) = read_departures(DEPARTED)
    assert departure == ("default", "w-0", "u", "apps/v1", 0, "Shared", 0, "", 5.0, 0, 0, False, (), 0)
    (later,) = read_departures(DEPARTED.replace("5.0", '5.0,"turn":3,"tied":true'))
    assert (later.turn, later.tied) == (3, True)
    (later,) = read_departures(DEPARTED.replace("5.0", '5.0,"requests":{"cpu":8000},"renewed":9.5'))
    assert (later.requests, later.renewed) == ((("cpu", 8000),), 9.5)
    assert len(recent((departure._replace(name=str(n)) for n in range(99)), 6)) == MAX_ON_A_NODE
    for damaged in (
        "{",
        DEPARTED.replace('"v":1', '"v":2'),
        DEPARTED.replace("5.0", "1e99"),
        DEPARTED.replace("apps", "x"),
    ):
        assert read_departures(damaged) == ()


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        ({}, [0]),
        ({"replicas": 0}, []),
        ({"replicas": 2, "ordinals": {"start": 3}}, [3, 4]),
        ({"replicas": 3, "reserveOrdinals": [1, "3-5", 4]}, [0, 2, 6]),
        ({"replicas": 2, "ordinals": {"start": 2}, "reserveOrdinals": ["0-2"]}, [3, 4]),
    ],
)
def test_which_ordinals_a_statefulset_wants(spec, wanted):
    assert [n for n in range(10) if wants_pod({"spec": spec}, f"w-{n}")] == wanted
    assert not wants_pod({"spec": spec, "metadata": {"deletionTimestamp": "now"}}, "w-0")


@pytest.mark.parametrize(
    ("message", "sent_back"),
    [
        (f"berth: not bound to n: {SENT_BACK}", True),
        ("berth: not bound to n: in other words (sent_back)", True),
        ("berth: not bound to n: node held by an Exclusive dataset", False),
    ],
)
def test_a_worker_that_was_sent_back_is_known_by_the_code(message, sent_back):
    pod = {**owned(), "status": {"conditions": [{"type": "PodScheduled", "message": message}]}}
    assert cache_of().read_pod(pod).sent_back == sent_back


@pytest.mark.parametrize(("nominated", "is_deleted"), [("", True), ("elsewhere", False)])
def test_a_waiting_worker_is_deleted_only_if_its_latest_version_is_still_stuck(nominated, is_deleted):
    node = Node()
    node.client.save_node(o.node("n"))
    cached = node.cache.read_pod(node.client.save_pod(owned()))
    node.watch_lags = True
    node.client.save_pod(owned() | {"status": {"nominatedNodeName": nominated}})
    assert run(recreate_if_it_fits(node.store, cached, "n", lambda pod: not pod.nominated)) == is_deleted
    assert bool(node.client.pods) != is_deleted
