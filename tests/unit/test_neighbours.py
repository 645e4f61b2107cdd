"""What pods get, and what nodes offer, as autoscalers, Kueue and kubelets would read it."""

import itertools
import json
import time
from collections import Counter

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.checker import passes_affinity, required_terms
from tests.harness.offline import admit, affinity, cache_of, mutated
from tests.unit.test_one_answer import hold, lease
from webhook.advertising.bandwidth import safe_room
from webhook.advertising.desired import DesiredStatuses
from webhook.domain.errors import BadInput
from webhook.domain.selectors import parse_selector
from webhook.inspection.findings import audit
from webhook.reports.autoscaler_config import as_yaml, autoscaler_config

BINDING = {"placement": {"route": "binding"}}
LABEL = "berth.dev/largest-nic"
ONE_NIC = [o.node("small", [o.nic()]), o.node("large", [o.nic(speed=25000)])]


def labelled(value):
    return o.node("n", labels=value and {LABEL: value})


@pytest.mark.parametrize(
    ("cluster", "mbps", "needed"),
    [([], 12000, False), (ONE_NIC, 12000, False)]
    + [([o.node("n", o.TWO_NICS)], mbps, 9000 < mbps <= 18000) for mbps in (9000, 9001, 18000, 18001)],
)
def test_affinity_is_required_only_while_a_node_has_the_bandwidth_in_total_but_on_no_nic(cluster, mbps, needed):
    pod = mutated(o.pod(mbps=mbps), cluster, BINDING)
    assert bool(affinity(pod)) == needed
    assert [passes_affinity(pod, labelled(value)) for value in ("9000", "22500", None)] == [not needed, True, True]
    assert len(required_terms(pod)) == 1, "Karpenter keeps only the last term"


def test_a_namespace_type_is_judged_by_the_nics_that_suit_it():
    cluster = [o.node("n", [o.nic(speed=1000), o.nic("eth1", netns="fast")])]
    for wish, key in (("host_ns", "berth.dev/largest-host-nic"), ("anti_host_ns", None), ("host_ns_preferred", None)):
        pod = o.pod(mbps=5000, annotations={o.K + "network_enhancement": json.dumps({"namespace_type": wish})})
        (term,) = required_terms(mutated(pod, cluster, BINDING))
        assert term == ({"matchExpressions": [{"key": key, "operator": "NotIn", "values": ["900"]}]} if key else {})


def test_the_pods_of_a_kueue_group_get_the_same_affinity_whatever_the_nodes_and_holds():
    kept = lease("n", holds=[hold("default", "left", left=time.time())])
    clusters = [ONE_NIC, [o.node("n", o.TWO_NICS)], [o.node("n", [o.nic()]), kept]]

    def affinities(labels):
        return [affinity(mutated(o.pod(mbps=12000, labels=labels), cluster, BINDING)) for cluster in clusters]

    first, *others = affinities({"kueue.x-k8s.io/pod-group-name": "group"})
    assert others == [first, first] and len(set(map(json.dumps, affinities({})))) == 3
    assert first["nodeAffinity"][o.REQUIRED]["nodeSelectorTerms"][-1]["matchExpressions"][0]["operator"] == "Gt"


TOPOLOGY, QUEUED = {"kueue.x-k8s.io/podset-required-topology": "rack"}, {"kueue.x-k8s.io/queue-name": "team"}


@pytest.mark.parametrize(
    ("obj", "route", "warning"),
    [
        (o.worker(annotations=TOPOLOGY), "binding", "ignores anti-affinity"),
        (o.statefulset(o.worker(annotations=TOPOLOGY)), "binding", "ignores anti-affinity"),
        (o.workload("Job", o.worker(annotations=TOPOLOGY)), "binding", "ignores anti-affinity"),
        (o.worker(mode="Shared", annotations=TOPOLOGY), "binding", None),
        (o.pod(mbps=1, labels=QUEUED), "resource", "excludeResourcePrefixes"),
        (o.workload("Deployment", o.pod(mbps=1, labels=QUEUED)), "resource", "excludeResourcePrefixes"),
        (o.pod(mbps=1, labels=QUEUED), "binding", None),
        (o.pod(labels=QUEUED), "resource", None),
    ],
)
def test_what_kueue_gets_wrong_is_warned_of(obj, route, warning):
    found = [each for each in admit(obj, config={"placement": {"route": route}}).warnings if "Kueue" in each]
    assert [warning in each for each in found] == ([True] if warning else [])


def is_placed_largest_first(sizes, free):
    free = list(free)
    for size in sorted(sizes, reverse=True):
        free[free.index(max(free))] -= size
    return min(free) >= 0


@given(st.lists(st.integers(0, 20), min_size=1, max_size=3), st.lists(st.integers(1, 15), max_size=6))
@example([9, 9], [5, 5, 5])
@example([4, 9], [5, 5])
def test_any_requests_that_fit_the_advertised_room_fit_the_nics(free, sizes):
    room = safe_room(free, sum(free), Counter(sizes))
    assert max(free) <= room <= sum(free)
    for count in range(1, len(sizes) + 1):
        assert all(
            is_placed_largest_first(some, free) for some in itertools.combinations(sizes, count) if sum(some) <= room
        )


@pytest.mark.parametrize(
    ("free", "requests", "room"),
    [
        ([9000, 9000], {5000: 2}, 18000),
        ([9000, 9000], {5000: 3}, 14999),
        ([9000, 9000], {4000: 99}, 18000),
        ([9000, 9000], {100: 999, 8000: 9}, 18000),
        ([4000, 4000], {5000: 1}, 4000),
        ([4000, 4000], {8001: 1}, 8000),
    ],
)
def test_room_is_held_back_only_for_requests_that_it_would_mislead(free, requests, room):
    assert safe_room(free, sum(free), requests) == room


def settings(cluster, selector="pool=cache", config=BINDING, requests=()):
    return autoscaler_config(cache_of(cluster, config), parse_selector(selector), requests)


def in_pool(name, nics, **labels):
    return o.node(name, nics, {"pool": "cache", **labels})


def test_a_pool_of_mixed_machines_gets_an_overlay_for_each_type_and_tags_for_the_smallest():
    nodes = [
        in_pool(name, nics, **{"node.kubernetes.io/instance-type": name, "karpenter.sh/nodepool": "Fast"})
        for name, nics in (("m.small", [o.nic()]), ("m.large", [o.nic(speed=25000)]))
    ]
    found = settings([*nodes, o.node("elsewhere", [o.nic(speed=100)])])
    overlays = {each["metadata"]["name"]: each["spec"] for each in found["karpenter"]["nodeOverlays"]}
    assert {name: spec["capacity"][o.BANDWIDTH] for name, spec in overlays.items()} == {
        "berth-fast-m-large": "22500",
        "berth-fast-m-small": "9000",
    }
    assert overlays["berth-fast-m-small"]["requirements"][0] == o.is_in("karpenter.sh/nodepool", "Fast")
    assert LABEL not in found["karpenter"]["nodePool"]["spec"]["template"]["metadata"]["labels"]
    assert f"extended_resources={o.BANDWIDTH}=9000;" in found["clusterAutoscaler"]["gce"]["AUTOSCALER_ENV_VARS"]
    assert "different NICs" in yaml.dump(found["notes"], width=999)


def test_a_machine_with_two_nics_is_given_as_its_largest_so_that_no_node_is_added_in_vain():
    found = settings([in_pool("n", o.TWO_NICS), o.pod(mbps=3000)], requests=[3000, 12000])
    assert found["karpenter"]["nodeOverlays"][0]["spec"]["capacity"] == {o.BANDWIDTH: "9000"}
    assert found["clusterAutoscaler"]["resources"] == {o.BANDWIDTH: "9000"}
    assert [note for note in found["notes"] if "fits no NIC" in note] == [
        "A request of 12000 Mbps fits no NIC of this pool, so no node is added for it."
    ]


def test_nothing_is_printed_for_the_node_pool_of_running_nodes():
    printed = as_yaml(settings([in_pool("n", [o.nic()], **{"karpenter.sh/nodepool": "cache"})]), "aws")
    assert "leave the NodePool as it is" in printed and "startupTaints" not in printed and "NodeOverlay" in printed
    empty = settings([], config={"network": {"links": [{"nodeLabels": {"pool": "cache"}, "mbps": 10000}]}})
    assert "startupTaints" in as_yaml(empty, "aws") and "only while the NodePool has no nodes" in as_yaml(empty, "aws")


def test_instance_types_that_do_not_run_yet_get_an_overlay_and_gce_keeps_the_pools_labels():
    kind = "node.kubernetes.io/instance-type"
    config = {"network": {"links": [{"nodeLabels": {kind: "m.large"}, "mbps": 25000}]}}
    found = settings([in_pool("n", [o.nic()], **{kind: "m.small"})], config=config)
    assert [each["spec"]["capacity"][o.BANDWIDTH] for each in found["karpenter"]["nodeOverlays"]] == ["22500", "9000"]
    assert "only these instance types: m.large, m.small" in " ".join(found["notes"])
    assert "node_labels=pool=cache" in found["clusterAutoscaler"]["gce"]["AUTOSCALER_ENV_VARS"]


@pytest.mark.parametrize(("wish", "elsewhere"), [("host_ns", 4000), ("host_ns_preferred", 13000)])
def test_an_autoscaler_sees_no_room_for_a_pod_on_a_nic_that_it_may_not_use(wish, elsewhere):
    notes = {o.K + "network_enhancement": json.dumps({"namespace_type": wish}), o.Q + "nic_name": "eth0"}
    nodes = [o.node(name, [o.nic(), o.nic("eth1", netns="fast")]) for name in "ab"]
    pods = [o.pod(f"on-{name}", mbps=5000, annotations=notes, nodeName=name) for name in "ab"]
    cache = cache_of(nodes + pods)
    free = DesiredStatuses(cache).of("a", cache.nodes["a"], cache.node_info("a")).mbps - 5000
    assert (free < 5000, free >= elsewhere) == (wish == "host_ns", True)


def test_a_node_that_karpenter_waits_for_in_vain_is_a_finding():
    node = o.node("new", labels={"karpenter.sh/nodepool": "cache"})
    assert audit(cache_of([node]), {}) == []
    assert "no_inventory" in [each.kind for each in audit(cache_of([node, o.pod(mbps=5)]), {})]


@pytest.mark.parametrize(
    ("cluster", "more", "message"),
    [
        ([], {}, "no node has these labels.*network.links"),
        ([in_pool("n", None)], {}, "has a usable NIC"),
        ([in_pool("n", [o.nic()])], {"selector": "pool"}, "KEY=VALUE"),
        ([in_pool("n", [o.nic()])], {"config": {"network": {"advertise": False}}}, "network.advertise is off"),
    ],
)
def test_a_pool_that_cannot_be_described_is_an_error(cluster, more, message):
    with pytest.raises(BadInput, match=message):
        settings(cluster, **more)
