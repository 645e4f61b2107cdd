"""How a NIC is divided, and what the reports make of an agent's annotation."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.offline import config_of, report_of
from webhook.agent import classes
from webhook.agent.pods import Sender
from webhook.domain.nics import Interface, build_inventory
from webhook.planning.selectors import parse_selector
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
)
def test_the_rates_fit_the_link_starve_nobody_and_cover_what_is_reported(speed, requests, settings):
    network = config_of({"network": settings}).network
    (nic,) = build_inventory([Interface("eth0", speed)], network.rates, "test").nics
    pods = [
        Sender("", f"uid-{n}", "ns", "p", max(int(share * speed), 1), "eth0" * placed)
        for n, (share, placed) in enumerate(requests)
    ]
    numbers = classes.assign_classes(pods, {})
    tree, shares = classes.build_tree(nic, network, pods, [], numbers)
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
    pods = [Sender("", f"uid-{n}", "ns", "p", 1) for n in range(500)]
    first = classes.assign_classes(pods, {})
    assert len(set(first.values())) == 500 and classes.assign_classes(pods, {}) == first
    assert classes.assign_classes(pods[250:], first).items() <= first.items()


FORMAT_1 = '{"boot":"b","nics":{"eth0":{"mbps":97.0}},"pods":{"u":{"capped":true,"mbps":60,"nic":"eth0"}},"v":1}'
AGENT = o.pod("agent", labels={"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "agent"}, nodeName="n")


@pytest.mark.parametrize(
    ("text", "boot", "pods", "enforced", "said"),
    [
        (FORMAT_1, "b", [], True, ""),
        (FORMAT_1, "b", [AGENT], True, "no ready agent"),
        (FORMAT_1, "later", [], False, "since the node restarted"),
        (FORMAT_1.replace('"v":1', '"v":2'), "b", [], False, "cannot be read"),
        ("[{", "b", [], False, "cannot be read"),
        ('{"v":1,"boot":"b"}', "b", [], False, "lists no NIC"),
        (None, "b", [], False, "agent.enforce"),
    ],
)
def test_status_says_enforced_only_on_a_report_that_holds(text, boot, pods, enforced, said):
    node = o.node("n", [o.nic()])
    node["metadata"]["annotations"] |= {"berth.dev/enforcement": text} if text else {}
    node["status"]["nodeInfo"] = {"bootID": boot}
    (row,) = status(report_of([node, *pods]), None, parse_selector(""))["nodes"]
    assert row["enforcement"]["enforced"] == enforced and said in json.dumps(row["enforcement"])
