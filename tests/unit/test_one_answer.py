"""Filter, bind, the Binding webhook, the nodeName check, `explain`, `status` and `plan` agree on where a pod fits."""

import asyncio
import json
import random
import time
from collections import Counter

import pytest
from hypothesis import settings

from tests.harness import objects as o
from tests.harness.offline import admit, admitted, cache_of, codes, report_of
from tests.harness.rig import EXTENDER_ONLY
from webhook.admission.chain import Chain
from webhook.apiserver.events import EventRecorder
from webhook.apiserver.memory import InMemoryClient
from webhook.binding.binding_webhook import BindingWebhook
from webhook.binding.steps import Binder
from webhook.claims.store import ClaimStore
from webhook.cluster.reader import ClusterReader
from webhook.domain.claims import to_lease
from webhook.domain.selectors import parse_selector
from webhook.extender.verbs import Extender
from webhook.inspection.admitted import admit_existing
from webhook.reports.explain import explain
from webhook.reports.plan import plan_report
from webhook.reports.status import status
from webhook.returning.tracker import ReturnTracker

SEEDS = settings().max_examples  # As many as the other property tests, so `make fuzz` runs more.
NODES = ["a", "b", "c"]
TRIED = {"conditions": [{"type": "PodScheduled", "message": "no node has room"}]}
CONFIGS = [{}, {}, EXTENDER_ONLY, {"placement": {"observeNamespaces": ["team"]}}]
CONFIGS += [{"placement": {"namespaces": ["default"]}}]


def some_pod(dice, name, namespace="default", **spec):
    mode, mbps = dice.choice([("Exclusive", 0), ("Shared", 0), ("Shared", 5000), (None, 3000), (None, 6000)])
    spec = {"mbps": mbps, "priority": dice.choice([0, 0, 1, 2]), **spec}
    return o.worker(name, namespace, mode, **spec) if mode else o.pod(name, namespace, **spec)


def waiting(pod, nominated=""):
    return {**pod, "status": TRIED | ({"nominatedNodeName": nominated} if nominated else {})}


def hold(namespace, name, mode="Exclusive", **more):
    times = {"left": time.time(), "until": time.time() + 60}
    return {"namespace": namespace, "name": name, "uid": f"old-{name}", "owner": "apps/v1", "mode": mode} | times | more


def lease(node, reserved=(), holds=()):
    entries = [cache_of().read_pod(pod).occupant()._replace(nic="eth0") for pod in reserved]
    result = to_lease(node, entries, None)
    result["metadata"]["annotations"]["berth.dev/departed"] = json.dumps({"v": 1, "pods": list(holds)})
    return result


def some_cluster(dice):
    cluster = []
    for node in NODES:
        cluster.append(o.node(node, dice.choice([[o.nic()], [o.nic()], o.TWO_NICS, o.TWO_NICS, None])))
        if dice.random() < 0.4:
            cluster.append(some_pod(dice, f"on-{node}", nodeName=node, annotations={o.Q + "nic_name": "eth0"}))
            if dice.random() < 0.3:
                cluster[-1]["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
        nominated = [f"nominated-{node}-{number}" for number in range(dice.choice([0, 1, 1, 2]))]
        cluster += [waiting(some_pod(dice, name), node) for name in nominated]
        reserved = [waiting(some_pod(dice, f"reserved-{node}"))] * (dice.random() < 0.2)
        kept_for = dice.choice([("default", f"left-{node}")] * 2 + [("default", f"nominated-{node}-0"), ("team", "p")])
        size = dice.choice([{}, {"mode": "Shared"}, {"mode": "Shared", "mbps": 5000, "nic": "eth0"}])
        holds = [hold(*kept_for, priority=dice.choice([0, 1]), **size)] * (dice.random() < 0.5)
        cluster += [*reserved, lease(node, reserved, holds)]
    return cluster


class Replica:
    """A server with a copy of the cluster of its own, since a bind changes it."""

    def __init__(self, cluster, config):
        cache = cache_of([obj for obj in cluster if obj["kind"] == "Node"], config)
        client = InMemoryClient(cache.apply_event)
        for obj in cluster:
            {"Pod": client.save_pod, "Lease": client.save_lease, "Node": client.save_node}[obj["kind"]](obj)
        store, events = ClaimStore(cache, client), EventRecorder(client, cache.clock)
        returns = ReturnTracker(store, events)
        self.extender = Extender(binder := Binder(store, returns, events))
        self.webhook = BindingWebhook(binder)


async def answers(cluster, config, manifest):
    """By whom was asked: the nodes on which the pod fits."""
    pod = waiting({**manifest, "metadata": manifest["metadata"] | {"uid": "the-pod"}})
    with_pod, meta = [*cluster, pod], pod["metadata"]

    async def binds(node):
        names = {"PodName": meta["name"], "PodNamespace": meta["namespace"], "PodUID": meta["uid"], "Node": node}
        return not (await Replica(with_pod, config).extender.bind(names))[0]["Error"]

    async def is_granted(node):
        return (await Replica(with_pod, config).webhook.handle(o.review(o.binding(pod, node))))[0]["response"][
            "allowed"
        ]

    def is_planned(node):
        report = report_of(with_pod, config)
        pinned = {**manifest, "spec": manifest["spec"] | {"nodeSelector": {"kubernetes.io/hostname": node}}}
        return plan_report(report, [admitted(report, pinned)], [])["fits"]

    report = report_of(with_pod, config)
    found = {
        "filter": sorted(
            (await Replica(with_pod, config).extender.filter({"Pod": pod, "NodeNames": NODES}))[0]["NodeNames"]
        ),
        "bind": [node for node in NODES if await binds(node)],
        "the Binding webhook": [node for node in NODES if await is_granted(node)],
        "explain": explain(admit_existing(Chain(report.cache.config), pod, ClusterReader(report.cache)), report)[
            "allowed"
        ],
        "explain -f": explain(admitted(fresh := report_of(cluster, config), manifest), fresh)["allowed"],
        "plan": list(filter(is_planned, NODES)),
    }
    (row,) = status(report, [], meta["namespace"], parse_selector("", ""))["waiting"]
    assert row["fits"] == len(found["filter"]), ("status", found)
    # Such a pod's bandwidth is not checked on a node with no inventory, where it could otherwise never run.
    with_nics = {
        obj["metadata"]["name"] for obj in cluster if "berth.dev/nics" in obj["metadata"].get("annotations", ())
    }
    found["nodeName"] = [
        node
        for node in NODES
        if (
            not codes(admit({**manifest, "spec": manifest["spec"] | {"nodeName": node}}, cluster, config))
            if node in with_nics
            else node in found["filter"]
        )
    ]
    return found


@pytest.mark.slow
def test_every_caller_gives_the_same_answer_on_generated_clusters():
    decided_by = Counter()

    async def check(seed):
        dice = random.Random(seed)
        cluster, config, manifest = some_cluster(dice), dice.choice(CONFIGS), some_pod(dice, "p", "team")
        found = await answers(cluster, config, manifest)
        assert found == dict.fromkeys(found, found["filter"]), f"seed {seed}"
        decided_by.update({"fits": len(found["filter"])})
        for what, rest in {
            "a hold": json.loads(json.dumps(cluster).replace("berth.dev/departed", "unread")),
            "a nomination": [obj for obj in cluster if "nominatedNodeName" not in obj.get("status", ())],
        }.items():
            reply, _ = await Replica(rest, config).extender.filter({"Pod": manifest, "NodeNames": NODES})
            decided_by[what] += len(reply["NodeNames"]) > len(found["filter"])

    for seed in range(SEEDS):
        asyncio.run(check(seed))
    assert min(decided_by.values()) >= SEEDS / 20, decided_by


@pytest.mark.parametrize(("priority", "fits"), [(0, False), (5, False), (6, True)])
async def test_a_nominated_pod_keeps_its_node_from_pods_of_lower_or_equal_priority(priority, fits):
    cluster = [*map(o.node, NODES), waiting(o.worker("first", priority=5), "a")]
    found = await answers(cluster, {}, o.worker("p", "team", priority=priority))
    assert found == dict.fromkeys(found, NODES if fits else ["b", "c"])


async def test_two_pods_that_are_nominated_for_one_node_do_not_block_each_other():
    pods = [waiting(o.worker(name), "a") for name in ("first", "second")]
    extender = Replica([o.node("a"), *pods], {}).extender
    assert [(await extender.filter({"Pod": pod, "NodeNames": ["a"]}))[0]["NodeNames"] for pod in pods] == [["a"], []]


async def test_a_nomination_for_a_kept_node_does_not_keep_the_returning_worker_out():
    cluster = [*map(o.node, NODES), lease("a", holds=[hold("team", "p")]), waiting(o.worker("rival"), "a")]
    found = await answers(cluster, {}, o.worker("p", "team"))
    assert found == dict.fromkeys(found, NODES)


def test_explain_and_plan_both_count_the_cpu_of_a_nominated_pod():
    cluster = [o.node("a", cpu="4"), waiting(o.with_cpu(o.pod("first", priority=5), "3"), "a")]
    for priority, fits in ((5, False), (6, True)):
        report = report_of(cluster)
        pod = admitted(report, o.with_cpu(o.pod(priority=priority), "3"))
        assert bool(explain(pod, report)["allowed"]) == plan_report(report, [pod], [])["fits"] == fits


def test_a_preview_of_a_pod_with_a_node_name_knows_the_priority_of_its_class():
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}
    report = report_of([o.node("a"), lease("a", holds=[hold("default", "left")]), urgent])
    assert codes(admitted(report, o.worker(nodeName="a")).verdict) == ["node_unavailable"]
    assert codes(admitted(report, o.worker(nodeName="a", priorityClassName="urgent")).verdict) == []


@pytest.mark.parametrize("size", [{}, {"mode": "Shared", "mbps": 6000, "nic": "eth0"}])
async def test_of_two_workers_whose_holds_exclude_each_other_the_last_to_leave_returns(size):
    holds = [hold("default", name, left=time.time() - ago, **size) for name, ago in (("first", 9), ("last", 1))]
    extender = Replica([o.node("a", [o.nic()]), lease("a", holds=holds)], {}).extender
    pods = [o.worker(name, mode=size.get("mode", "Exclusive"), mbps=size.get("mbps")) for name in ("first", "last")]
    assert [(await extender.filter({"Pod": pod, "NodeNames": ["a"]}))[0]["NodeNames"] for pod in pods] == [[], ["a"]]
