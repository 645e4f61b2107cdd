"""Quantities, inventories, NIC accounting, and the effect of each of Katalyst's flags."""

import json

import pytest

from tests.harness import objects as o
from tests.harness.offline import admit, annotations, cache_of, codes, mutated
from webhook.binding.steps import allocation_keys
from webhook.cluster.pods import read_pod
from webhook.domain.fit import Demand, Occupant, Unschedulable, check_demand
from webhook.domain.quantity import parse_quantity

FAR = o.nic("eth1", 10000, "198.51.100.1", ipv6=["2001:DB8:0::1/64", "fe80::1%eth1"], netns="ns2", netnsPath="/run/ns2")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1000", 1000),
        ("1k", 1000),
        ("1Ki", 1024),
        ("1M", 10**6),
        ("1.5", 2),
        ("100m", 1),
        ("+2e3", 2000),
        ("1E", 10**18),
        (".5k", 500),
        (7, 7),
        ("99Ei", 2**63 - 1),
    ],
)
def test_a_quantity_is_read_as_kubernetes_reads_it(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "-1", "1K", "1 k", "1e", "0x10", "1_0", "\u0663", "1e999999999", "9" * 5000, True, None, [1]]
)
def test_a_bad_quantity_is_refused(text):
    with pytest.raises(ValueError, match=r"quantity|exponent"):
        parse_quantity(text)


def test_only_the_main_container_gets_bandwidth():
    pod = o.pod(containers=[o.container("a", 100), o.container("b", 700)], initContainers=[o.container("init", 900)])
    verdict = admit(pod)
    assert (annotations(verdict.result)[o.Q + "net_bandwidth"], len(verdict.warnings)) == ("100", 2)
    pod["metadata"]["annotations"] = {o.MAIN: "b"}
    assert annotations(mutated(pod))[o.Q + "net_bandwidth"] == "700"
    assert codes(admit(o.pod(mbps="lots"))) == ["invalid_bandwidth"]


def test_shaping_writes_the_cnis_keys_and_lets_a_pod_ask_only_for_less():
    keys = ["kubernetes.io/egress-bandwidth", "kubernetes.io/ingress-bandwidth"]
    pod = o.pod(mbps=500, annotations=dict(zip(keys, ["10G", "1M"], strict=True)))
    assert [annotations(mutated(pod, config={"network": {"shape": True}}))[key] for key in keys] == ["500M", "1M"]
    assert keys[0] not in annotations(mutated(o.pod(mbps=500)))


def report(*allocations, children=None):
    held = [{"consumer": f"ns/pod/{uid}", "requests": {o.BANDWIDTH: mbps}} for uid, mbps in allocations]
    zones = [
        {"type": "NIC", "name": "eth0", "resources": {"allocatable": {o.BANDWIDTH: "5k"}}, "allocations": held},
        {
            "type": "NIC",
            "name": "ns2-eth1",
            "resources": {"allocatable": {o.BANDWIDTH: "3k"}},
            "attributes": [{"name": o.K + "netns_name", "value": "ns2"}],
        },
    ]
    status = {"topologyZone": [{"type": "Socket", "children": zones if children is None else children}]}
    return {
        "apiVersion": "node.katalyst.kubewharf.io/v1alpha1",
        "kind": "CustomNodeResource",
        "metadata": {"name": "n"},
        "status": status,
    }


def entry(uid, mbps, nic):
    return Occupant(uid, "1", "ns", uid, None, mbps, nic)


def test_the_first_inventory_that_exists_is_used():
    config = {"network": {"inventories": [{"nodeLabels": {"size": "big"}, "nics": [{"name": "bond0", "speed": 1000}]}]}}
    big, annotated = o.node("n", labels={"size": "big"}), o.node("n", [FAR], {"size": "big"})
    clusters = [o.node("n")], [big], [annotated], [annotated, report(children=[])], [annotated, report()]
    assert [cache_of(cluster, config).node_info("n").free() for cluster in clusters] == [
        {},
        {"bond0": 900},
        {"ns2/eth1": 9000},
        {"ns2/eth1": 9000},
        {"eth0": 5000, "ns2/eth1": 3000},
    ]
    assert cache_of(clusters[-1]).inventory("n").nics[1].interface.ipv6 == ("2001:db8::1",)


def test_a_pod_counts_once_and_katalysts_choice_beats_our_forecast():
    cache = cache_of([report(("a", "1k"), ("b", "500"), ("theirs", "100"))])
    entries = [
        entry("a", 1000, "eth0"),
        entry("b", 500, "ns2/eth1"),
        entry("new", 200, "eth0"),
        entry("new", 200, "eth0"),
    ]
    assert cache.node_info("n", entries).free() == {"eth0": 3200, "ns2/eth1": 3000}


def test_a_pod_with_no_allocation_or_on_a_nic_that_is_no_longer_known_counts_on_every_nic():
    cache = cache_of([o.node("n", [o.nic(), FAR])])
    node = cache.node_info("n", [entry("a", 1000, ""), entry("b", 5000, "gone")])
    assert node.free() == {"eth0": 3000, "ns2/eth1": 3000}


@pytest.mark.parametrize(
    ("cluster", "network", "code", "unresolvable"),
    [
        ([o.node("n")], {}, "no_inventory", True),
        ([o.node("n", {"not": "a list"})], {}, "malformed_inventory", True),
        ([o.node("n", [o.nic(address="nonsense")])], {}, "malformed_inventory", True),
        ([o.node("n", [o.nic(), o.nic()])], {}, "malformed_inventory", True),
        ([report(children=["junk"])], {}, "malformed_inventory", True),
        ([o.node("n", [o.nic(speed=-1)])], {}, "unknown_speed", True),
        ([o.node("n", [o.nic(speed=-1)])], {"defaultSpeed": 2000}, None, None),
        ([o.node("n", [o.nic(future="ignored")])], {"reservedBandwidth": 9000}, "reservation_too_large", True),
        ([o.node("n", [o.nic(speed=1000)])], {}, "no_nic_fits", True),
        ([o.node("n", [o.nic(address="127.0.0.1")])], {}, "no_nic_fits", True),
        ([o.node("n", [o.nic()]), o.pod(mbps=20000, nodeName="n")], {}, "no_nic_fits", False),
    ],
)
def test_each_way_to_lack_a_nic_has_its_own_answer_and_closes_the_node_to_bandwidth_alone(
    cluster, network, code, unresolvable
):
    node = cache_of(cluster, {"network": network}).node_info("n")
    answer = check_demand(node, Demand(mbps=1000))
    assert ((answer.code, answer.unresolvable) if isinstance(answer, Unschedulable) else (None, None)) == (
        code,
        unresolvable,
    )
    assert check_demand(node, read_pod(o.worker(), cache_of().config).demand) == []


def test_the_allocation_keys_follow_the_flags():
    stems = ("ipv4", "ipv6", "nsPath", "nicName", "classId", "bandwidth")
    network = {f"{stem}AllocationAnnoKey": stem for stem in stems} | {
        "netAttributesKeys": ["team", "absent"],
        "classIdSystemCores": 4,
    }
    cache = cache_of([o.node("n", [FAR])], {"network": network})
    pod = read_pod(o.pod(mbps="2k", annotations={"team": "ml", "other": "x", o.LEVEL: "system_cores"}), cache.config)
    written = allocation_keys(cache, pod, "n", "ns2/eth1")
    assert json.loads(written.pop("berth.dev/allocation")) == {
        "v": 1,
        "nic": "ns2/eth1",
        "mbps": 2000,
        "attributes": {"team": "ml"},
    }
    assert written == dict(zip(stems, ["198.51.100.1", "2001:db8::1", "/run/ns2", "eth1", "4", "2000"], strict=True))


def sidecar(mbps):
    return {**o.container("sidecar", mbps), "restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "counted"),
    [
        ({"initContainers": [sidecar(8000)]}, 8100),
        ({"initContainers": [o.container("init", 900)]}, 900),
        ({"initContainers": [o.container("init", 900), sidecar(50)]}, 900),
        ({"initContainers": [sidecar(50), o.container("init", 900)]}, 950),
        ({"containers": [o.container(mbps=100), o.container("other", 700)]}, 800),
        ({"overhead": {o.BANDWIDTH: "1k"}}, 1100),
    ],
)
def test_a_pod_counts_for_its_effective_request_and_the_key_stays_the_main_containers(spec, counted):
    cache = cache_of([o.node("n", [o.nic()])])
    pod = read_pod(mutated(o.pod(mbps=100, **spec)), cache.config)
    assert (pod.demand.mbps, allocation_keys(cache, pod, "n", "eth0")[o.Q + "net_bandwidth"]) == (counted, "100")
