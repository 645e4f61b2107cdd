"""The index agrees with the rule that it indexes; scores; and whom the requeuer chooses."""

from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.offline import ManualClock, cache_of, extender_of
from webhook.apiserver import kinds
from webhook.cluster.fit import check_fit
from webhook.cluster.node_index import FilterResult, NodeIndex
from webhook.cluster.pods import read_pod
from webhook.domain.claims import Claim, to_lease
from webhook.domain.datasets import Placement
from webhook.domain.departures import Departure
from webhook.domain.enhancements import NAMESPACE_TYPES
from webhook.domain.fit import Demand, Occupant

NODES = ["a", "b", "c"]
FAR = o.nic("eth1", 5000, netns="ns")
one_of = st.sampled_from
modes, uids, sizes = (
    one_of([None, *Placement]),
    one_of(["default/x", "default/y", "default/z"]),
    one_of([0, 3000, 6000]),
)
entries = st.builds(
    Occupant,
    uids,
    st.just("1"),
    st.just("default"),
    st.just("p"),
    modes,
    sizes,
    one_of(["", "eth0", "ns/eth1"]),
    priority=st.just(0),
)
priorities = one_of([0, 0, 1])
departures = st.builds(
    Departure,
    st.just("default"),
    one_of("xyw"),
    st.just("old"),
    st.just("apps/v1"),
    priorities,
    one_of(list(Placement)),
    sizes,
    one_of(["", "eth0"]),
    st.just(0),
    one_of([0, 60, 60]),
    one_of([0, 1]),
    st.booleans(),
    requests=st.just(()),
    renewed=st.just(0),
)


def lease(node, entries, departures):
    return to_lease(node, entries, Claim(node, "", "", departures=tuple(departures)))


def nominated(pod, node):
    return {**pod, "status": {"nominatedNodeName": node}}


workers = partial(st.builds, o.worker, one_of("xyz"), mode=one_of(["Shared", "Exclusive"]), mbps=sizes)
nics = one_of([None, [], [o.nic()], [FAR], [o.nic(), FAR], "bad", [o.nic(speed=0)]])
changes = st.one_of(
    st.tuples(st.just(kinds.NODE), st.builds(o.node, one_of(NODES), nics)),
    st.tuples(st.just(kinds.POD), workers(nodeName=one_of([*NODES, ""]))),
    st.tuples(st.just(kinds.POD), st.builds(nominated, workers(priority=priorities), one_of(NODES))),
    st.tuples(
        st.just(kinds.LEASE),
        st.builds(lease, one_of(NODES), st.lists(entries, max_size=2), st.lists(departures, max_size=2)),
    ),
    st.tuples(st.just(kinds.LEASE), one_of(NODES).map(lambda node: {"metadata": {"name": f"berth-node-{node}"}})),
)


def test_the_index_gives_the_rules_answer_after_every_change():
    decided_by = Counter()

    @given(
        st.lists(changes, min_size=4, max_size=12),
        st.builds(Demand, modes, sizes, one_of(["", *NAMESPACE_TYPES]), *[one_of([False] * 7 + [True])] * 2),
        one_of("xyz"),
        priorities,
        st.lists(one_of(NODES), unique=True).map(sorted) | st.just(NODES),
    )
    def check(history, demand, name, priority, offered):
        cache = cache_of([o.node(node, [o.nic()]) for node in NODES[:2]], clock=ManualClock())
        index, pod = NodeIndex(cache), cache.read_pod(o.pod(name, priority=priority))._replace(demand=demand)
        for kind, change in history:
            cache.update(kind, change)
            wanted = FilterResult([], {}, {})
            for node in offered:
                wanted.add(node, answer := check_fit(cache, pod, node))
                for field in ("holds", "nominated"):
                    without = cache.node_info(node)._replace(**{field: ()})
                    decided_by[field] += answer != check_fit(cache, pod, node, info=without)
            got = index.filter(pod, offered)
            assert got._replace(passed=sorted(got.passed)) == wanted
            assert all(0 <= score <= 10 for score in index.score(demand, NODES))

    check()
    assert min(decided_by["holds"], decided_by["nominated"]) >= 5, decided_by


def test_a_freer_nic_scores_higher_and_a_preferred_one_higher_still():
    nodes = [o.node("idle", [o.nic()]), o.node("busy", [o.nic()]), o.node("far", [FAR])]
    index = NodeIndex(cache_of([*nodes, o.pod(mbps=6000, nodeName="busy")]))
    idle, busy, far = index.score(Demand(mbps=3000), ["idle", "busy", "far"])
    assert idle > far > busy
    idle, busy, far = index.score(Demand(None, 3000, "anti_host_ns_preferred"), ["idle", "busy", "far"])
    assert far > idle > busy


def test_an_observed_pod_is_refused_no_node():
    cache = cache_of(
        [o.worker("holder", nodeName="a")], {"placement": {"observeNamespaces": ["watched"], "namespaces": []}}
    )
    pod = read_pod(o.worker(namespace="watched"), cache.config)
    assert NodeIndex(cache).filter(pod, ["a"]).passed == ["a"]


@pytest.mark.parametrize(
    ("before", "after", "requeued"),
    [
        ({"spec": {"unschedulable": True}}, {"spec": {}}, ["routed"]),
        ({"spec": {}}, {"spec": {"unschedulable": True}}, []),
        ({"spec": {}}, {"spec": {}}, []),
    ],
)
async def test_a_node_that_opens_requeues_only_pods_that_have_failed_with_the_routes_resource(before, after, requeued):
    failed = {"status": {"conditions": [{"type": "PodScheduled", "message": "1 node(s) were unschedulable"}]}}
    pods = [o.routed(o.worker("routed")) | failed, o.worker("other") | failed, o.routed(o.worker("never-tried"))]
    cache = cache_of([o.node("a") | before], clock=(clock := ManualClock()))
    requeuer = extender_of(cache).requeuer
    await requeuer.choose()
    clock.time += 100
    await requeuer.choose()  # It forgets the start.
    for pod in pods:
        cache.update(kinds.POD, pod)
    cache.update(kinds.NODE, o.node("a") | after)
    assert [pod.name for pod in await requeuer.choose()] == requeued


@pytest.mark.parametrize(("after", "requeued"), [(9000, ["urgent"]), (20000, [])])
async def test_a_node_that_advertises_less_requeues_only_pods_that_may_preempt(after, requeued):
    def advertising(mbps):
        node = o.node("a", [o.nic()])
        return node | {"status": {"allocatable": {o.BANDWIDTH: str(mbps)}}}

    refused = {"status": {"conditions": [{"type": "PodScheduled", "message": "1 berth: no NIC has room"}]}}
    cache = cache_of([advertising(10000), o.pod("low", mbps=5000, nodeName="a")], clock=(clock := ManualClock()))
    requeuer = extender_of(cache).requeuer
    await requeuer.choose()
    clock.time += 100
    await requeuer.choose()  # It forgets the start.
    for pod in (o.pod("urgent", mbps=8000, priority=10), o.pod("plain", mbps=7000)):
        cache.update(kinds.POD, pod | refused)
    cache.update(kinds.NODE, advertising(after))
    assert [pod.name for pod in await requeuer.choose()] == requeued


async def test_requeuing_starts_with_one_pod_by_priority_widens_and_ends():
    refused = {"conditions": [{"type": "PodScheduled", "message": "0/1 nodes are available: 1 berth: held"}]}
    pods = [{**o.worker(f"p{n}", priority=n), "status": refused} for n in range(30)]
    pods += [o.worker("never-tried"), {**o.worker("in-flight", priority=99), "status": refused}]
    clock = ManualClock()
    clock.time = 1000.0
    cache = cache_of([o.node("a"), *pods], clock=clock)
    cache.update(kinds.LEASE, to_lease("b", [cache.pods["default/in-flight"].occupant()], None))
    requeuer = extender_of(cache).requeuer
    requeuer.recheck_all_nodes()
    rounds = []
    for _ in range(120):
        clock.time += 0.9
        rounds.append([pod.name for pod in await requeuer.choose()])
        for name in rounds[-1]:
            requeuer.note_rejected(f"default/{name}")
    assert rounds[:2] == [["p29"], ["p28", "p27"]]
    touches = [name for names in rounds for name in names]
    assert sorted(touches) == sorted([f"p{n}" for n in range(30)] * 2)
