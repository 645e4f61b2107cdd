"""How a NIC is divided, and what the reports make of an agent's annotation."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.offline import config_of, report_of
from tests.unit.test_formats import REPORT_1
from webhook.agent import classes
from webhook.agent.devices import Device, Traffic
from webhook.agent.enforcer import Reading
from webhook.agent.evidence import Evidence, Promise, Sample
from webhook.agent.links import Link, Listing
from webhook.agent.meter import Totals
from webhook.agent.pods import NodePod, NodePods, owners_of_addresses
from webhook.agent.usage import Usage
from webhook.domain.delivery import Direction
from webhook.domain.nics import Interface, build_inventory
from webhook.domain.selectors import parse_selector
from webhook.inspection.findings import audit
from webhook.reports.status import status


@given(
    st.sampled_from([20, 100, 1000, 25000]),
    st.lists(st.tuples(st.floats(0.001, 0.5), st.booleans()), max_size=12),
    st.sampled_from(
        [
            {},
            {"reservedBandwidth": 3},
            {"shape": True},
            {"egressCapacityRate": 0.5},
            {"egressCapacityRate": 1, "ingressCapacityRate": 1},
        ]
    ),
    st.sampled_from(Direction),
)
def test_the_rates_fit_the_link_starve_nobody_and_cover_what_is_reported(speed, requests, settings, direction):
    network = config_of({"network": settings}).network
    (nic,) = build_inventory([Interface("eth0", speed)], network.rates, "test").nics
    pods = [
        NodePod("", f"uid-{n}", "ns", "p", max(int(share * speed), 1), "eth0" * placed)
        for n, (share, placed) in enumerate(requests)
    ]
    numbers = classes.assign_classes(pods, {})
    tree, shares = classes.build_tree(nic, network, direction, pods, [], numbers)
    link = tree.pop(classes.ROOT).rate
    assert sum(each.rate for each in tree.values()) <= link <= speed * 1000
    assert all(0 < each.rate <= each.ceiling <= link for each in tree.values())
    assert tree[classes.NODE].rate >= settings.get("reservedBandwidth", 0) * 1000
    within_its_means = not settings and sum(pod.mbps for pod in pods) <= nic.allocatable
    for pod in pods:
        mbps, problem = shares[pod.uid]
        assert tree[numbers[pod.uid]].rate >= (mbps - 0.06) * 1000 and (problem or mbps == pod.mbps)
        assert not (problem and within_its_means)


def test_pods_get_distinct_classes_keep_them_and_get_the_same_after_a_restart():
    pods = [NodePod("", f"uid-{n}", "ns", "p", 1) for n in range(500)]
    first = classes.assign_classes(pods, {})
    assert len(set(first.values())) == 500 and classes.assign_classes(pods, {}) == first
    assert classes.assign_classes(pods[250:], first).items() <= first.items()


def with_address(uid, created, sandbox=None):
    pod = o.pod(uid, nodeName="n")
    pod["metadata"] |= {"uid": uid, "creationTimestamp": f"2026-01-01T00:00:0{created}Z"}
    ready = {"type": "PodReadyToStartContainers", "status": "True"}
    conditions = [ready | {"lastTransitionTime": f"2026-01-01T00:01:0{sandbox}Z"}] if sandbox else []
    return pod | {"status": {"podIPs": [{"ip": "10.0.0.2"}], "conditions": conditions}}


@pytest.mark.parametrize("created", [0, 1, 2], ids=["an older pod", "one of the same second", "a newer one"])
@pytest.mark.parametrize(("last", "next_"), ["ab", "ba"])
async def test_a_reused_address_belongs_to_the_pod_that_got_it_last(created, last, next_):
    pods = NodePods(config_of({}), lambda: None)
    await pods.keep_only({pods.put(with_address(last, 1))})
    pods.put(with_address(next_, created))
    pods.put(with_address(last, 1))  # Another write to the pod that had it.
    assert owners_of_addresses(pods.pods) == {"10.0.0.2": next_}

    restarted = NodePods(config_of({}), lambda: None)
    listed = [with_address(next_, created, sandbox=2), with_address(last, 1, sandbox=1)]
    await restarted.keep_only(set(map(restarted.put, listed)))
    assert owners_of_addresses(restarted.pods) == {"10.0.0.2": next_}


AGENT = o.pod(
    "agent",
    "berth-system",
    labels={"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "agent"},
    nodeName="n",
)


@pytest.mark.parametrize(
    ("text", "boot", "pods", "enforced", "said"),
    [
        (REPORT_1, "b", [], True, "shapes only sending"),
        (REPORT_1, "b", [AGENT], False, "no ready agent"),
        (REPORT_1, "later", [], False, "since the node restarted"),
        (REPORT_1.replace('"v":1', '"v":2'), "b", [], False, "cannot be read"),
        ("[{", "b", [], False, "cannot be read"),
        ('{"v":1,"boot":"b"}', "b", [], False, "lists no NIC"),
        (None, "b", [], False, "agent.enforce"),
    ],
)
def test_status_says_enforced_only_on_a_report_that_holds(text, boot, pods, enforced, said):
    node = o.node("n", [o.nic()])
    node["metadata"]["annotations"] |= {"berth.dev/enforcement": text} if text else {}
    node["status"]["nodeInfo"] = {"bootID": boot}
    (row,) = status(report_of([node, *pods]), [], None, parse_selector(""))["nodes"]
    assert row["enforcement"]["enforced"] == enforced and said in json.dumps(row["enforcement"])


LABEL = "eks.amazonaws.com/instance-network-bandwidth"
TWO_NICS = [o.nic("ens10", 0), o.nic("ens5", 25000, "192.0.2.2")]


@pytest.mark.parametrize(
    ("labels", "sold"),
    [
        ({"type": "large", LABEL: "750"}, {"ens5": 4500}),
        ({LABEL: "750"}, {"ens5": 675}),
        ({LABEL: "up to 10"}, {"ens10": 90, "ens5": 22500}),
        ({}, {"ens10": 90, "ens5": 22500}),
    ],
)
def test_the_server_takes_a_speed_from_the_config_then_the_label_then_the_nic_then_the_default(labels, sold):
    network = {"links": [{"nodeLabels": {"type": "large"}, "mbps": 5000}], "defaultSpeed": 100}
    cache = report_of([o.node("n", TWO_NICS, labels), o.node("bare", labels=labels)], {"network": network}).cache
    assert {nic.id: nic.allocatable for nic in cache.inventory("n").nics} == sold
    assert not cache.inventory("bare").nics, "a label alone must not turn bandwidth on"


def test_a_node_that_offers_nothing_for_lack_of_a_speed_is_a_finding():
    cache = report_of([o.node("none", TWO_NICS[:1]), o.node("some", TWO_NICS)]).cache
    assert [each[:2] for each in audit(cache, {})] == [("unknown_speed", "none")]


@pytest.mark.parametrize(("throttled", "is_found"), [(5, False), (500, True)])
def test_throttling_by_the_provider_is_a_finding_for_five_minutes(throttled, is_found):
    def look(now, size, held):
        sample = Sample(
            *(Counter(eth0=each) for each in (size, size, size // 1500, held)), *(Counter() for _ in range(5))
        )
        evidence.look(now, sample, sample.on_wire, {"eth0": 97}, {"u": Promise("eth0", 0x100, 60)})
        return "throttling by the provider" in evidence.of_nics.get("eth0", "")

    evidence = Evidence(Direction.SENDING)
    seen = [look(0, 0, 0), look(3, 10**7, throttled), look(290, 10**8, throttled), look(310, 10**9, throttled)]
    assert seen == [False, is_found, is_found, False]


@pytest.mark.parametrize(
    ("samples", "is_found"),
    [("..x....", False), ("..xx...", False), ("..xxx", True), ("..x.x.x", True), ("..xx........x", False)],
)
def test_loss_that_leaves_a_pod_short_is_a_finding_only_if_it_goes_on(samples, is_found):
    evidence, total = Evidence(Direction.RECEIVING), Sample(*(Counter() for _ in Sample._fields))
    for number, sample in enumerate(samples):
        own, whole = (mbps * 3 * 10**6 // 8 for mbps in (40 if sample == "x" else 70, 90))
        total.on_wire["eth0"] += whole
        total.passed["eth0"] += whole
        total.in_class.update({("eth0", 0x100): own, ("eth0", classes.ROOT): whole})
        total.losses.update({0x100: 100, classes.ROOT: 600})
        copy = Sample(*map(Counter, total))
        evidence.look(3 * number, copy, copy.on_wire, {"eth0": 90}, {"u": Promise("eth0", 0x100, 60)})
    assert ("lost outside this node" in evidence.of_nics.get("eth0", "")) == is_found


async def test_a_busy_node_writes_its_usage_every_30_seconds_and_an_idle_one_does_not():
    class Api:
        async def call(self, *_):
            writes.append((now, usage.latest["pods"][0].sent, usage.latest["pods"][0].peak_sent))

    usage, writes, sent = Usage(), [], 0
    for now in range(0, 600, 3):
        sent += 3 * (1_250_000 if 100 < now <= 160 else 1000 * (now % 7))
        devices = {"eth0": Device(1, "eth0", sent=Traffic(sent))}
        listing = Listing([Interface("eth0", 100)], [Link("eth0", ("eth0",), "")], devices=devices)
        usage.add(now, now, [NodePod("", "u", "ns", "p")], {"u": Totals(sent)}, listing, Reading({"v": 1}))
        if usage.is_due(now):
            await usage.write(Api(), "berth-system", {"metadata": {"name": "n", "uid": "1"}}, now)
    assert [when for when, _, _ in writes] == [9, 102, 132, 162, 192]
    assert writes[2][1:] == (10, 10) and writes[-1][1:] == (0, 10)
