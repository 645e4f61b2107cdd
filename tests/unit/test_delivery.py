"""How a NIC is divided, and what the reports make of an agent's annotation."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.offline import config_of, report_of
from webhook.agent import classes
from webhook.agent.pods import NodePods, Sender, owners_of_addresses
from webhook.domain.nics import Interface, build_inventory
from webhook.domain.selectors import parse_selector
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
    assert owners_of_addresses(pods.senders) == {"10.0.0.2": next_}

    restarted = NodePods(config_of({}), lambda: None)
    listed = [with_address(next_, created, sandbox=2), with_address(last, 1, sandbox=1)]
    await restarted.keep_only(set(map(restarted.put, listed)))
    assert owners_of_addresses(restarted.senders) == {"10.0.0.2": next_}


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
    (row,) = status(report_of([node, *pods]), [], None, parse_selector(""))["nodes"]
    assert row["enforcement"]["enforced"] == enforced and said in json.dumps(row["enforcement"])
