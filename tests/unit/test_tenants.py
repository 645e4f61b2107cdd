"""Policies and caps, with no cluster. tests/chart/test_tenants.py has them with the chart."""

import pytest

from tests.harness import objects as o
from tests.harness.offline import admit, annotations, cache_of, codes, mutated
from tests.unit.test_one_answer import hold, lease
from webhook.apiserver import kinds
from webhook.returning import holds as holds_module
from webhook.returning.holds import Holds

OPT_OUT = {"berth.dev/inject": "false"}
POLICIES = {"policies": {"low": {"levels": ["reclaimed_cores", "shared_cores"], "placements": []}, "open": {}}}
SCOPED = {"scopes": ["CrossNamespacePodAffinity"]}


def namespace(policy):
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": o.meta("default", labels=policy and {"berth.dev/policy": policy}),
    }


def test_where_a_guard_and_a_policy_both_apply_the_stricter_wins():
    config = POLICIES | {
        "qos": {"allowedNamespaces": {"reclaimed_cores": []}, "rules": [{"level": "dedicated_cores", "force": True}]}
    }
    verdict = admit(o.pod(), [namespace("low")], config)
    assert annotations(verdict.result)[o.LEVEL] == "shared_cores" and "policy low forbids" in verdict.warnings[0]
    for level in ("reclaimed_cores", "system_cores"):
        assert codes(admit(o.pod(annotations={o.LEVEL: level}), [namespace("low")], config)) == ["level_forbidden"]


def test_a_star_opens_class_ids_except_under_a_policy_that_lists_levels():
    pod, config = o.pod(annotations={o.K + "net_class_id": "7"}), POLICIES | {"qos": o.OPEN_GUARDS}
    assert [codes(admit(pod, [namespace(name)], config)) for name in ("open", "low")] == [[], ["class_id_forbidden"]]


def test_what_each_label_means():
    assert codes(admit(o.worker(mode="Shared"), [namespace("low")], POLICIES)) == ["placement_forbidden"]
    assert admit(o.pod(), [namespace("open")], POLICIES).outcome == "unchanged"
    assert codes(admit(o.pod(), [namespace("low")])) == ["unknown_policy"]
    required = POLICIES | {"requirePolicy": True}
    assert codes(admit(o.worker(), [namespace(None)], required)) == ["policy_required"]
    assert admit(o.pod(annotations={o.LEVEL: "typo"}), [namespace(None)], required).outcome == "unchanged"


def test_a_template_gets_no_level_from_the_policy_and_a_pod_is_settled():
    cluster, config = [namespace("low")], {"policies": {"low": {"levels": ["reclaimed_cores"]}}}
    assert o.LEVEL not in annotations(mutated(o.statefulset(o.worker()), cluster, config))
    pod = mutated(o.worker(labels=OPT_OUT), cluster, config)
    assert annotations(pod)[o.LEVEL] == "reclaimed_cores" and mutated(pod, cluster, config) == pod


def test_opting_out_gets_no_pod_a_level_that_a_guard_forbids():
    rule = {"level": "reclaimed_cores", "force": True}
    config = {"qos": {"allowedNamespaces": {"shared_cores": [], "system_cores": []}, "rules": [rule]}}
    assert annotations(mutated(o.pod(), config=config))[o.LEVEL] == "reclaimed_cores"
    assert codes(admit(o.pod(labels=OPT_OUT), config=config)) == ["level_forbidden"]
    never = {o.K + "memory_enhancement": '{"oom_priority": "+300"}'}
    assert codes(admit(o.pod(annotations=never), config=config)) == ["oom_priority_forbidden"]


@pytest.mark.parametrize(
    ("node", "cluster", "refused"),
    [
        (None, [], True),
        ("n", [], False),
        ("n", [o.quota({"pods": 1}, **SCOPED)], True),
        ("n", [o.quota({"pods": 9})], False),
    ],
)
def test_a_pod_becomes_a_worker_only_if_it_is_bound_and_no_cap_would_miss_it(node, cluster, refused):
    verdict = admit(o.worker(nodeName=node), [o.node("n"), *cluster], stored=o.pod("worker", nodeName=node))
    assert codes(verdict) == ["late_worker"] * refused


@pytest.mark.parametrize("scope", [{}, SCOPED])
def test_holds_share_what_the_workers_leave_of_the_cap_latest_first(scope):
    claims = [lease(f"n{n}", holds=[hold("default", f"w{n}-0")]) for n in range(6)]
    cache = cache_of(claims)
    assert len(cache.index(Holds).by_node) == 6
    cache.update(kinds.QUOTA, quota := o.quota({"pods": 2}, **scope))
    assert cache.index(Holds).by_node.keys() == {"n4", "n5"}
    cache.update(kinds.POD, o.owned(o.worker("w0-0")))  # A replacement is counted already, and keeps its hold.
    assert cache.index(Holds).by_node.keys() == {"n0", "n5"}
    other = o.worker("other")
    other["metadata"]["creationTimestamp"] = "1969-01-01T00:00:00Z"
    cache.update(kinds.POD, other)  # It was waiting before the holds began.
    assert cache.index(Holds).by_node.keys() == {"n0", "n5"}
    other["metadata"]["creationTimestamp"] = "2100-01-01T00:00:00Z"
    cache.update(kinds.POD, other)
    assert cache.index(Holds).by_node.keys() == {"n0"}
    cache.apply_event(kinds.QUOTA, quota, True)
    assert len(cache.index(Holds).by_node) == 6


@pytest.mark.parametrize(("scope", "holds"), [({}, 1), (SCOPED, 0)])
def test_a_quota_of_no_pods_is_a_cap_only_with_the_scope(scope, holds):
    cache = cache_of([lease("n", holds=[hold("default", "w-0")])])
    cache.update(kinds.QUOTA, o.quota({"pods": 0}, **scope))
    assert len(cache.index(Holds).by_node) == holds


def test_holds_are_ranked_against_the_cap_once_for_a_whole_listing(monkeypatch):
    ranked, replacement_of = [], holds_module.replacement_of
    monkeypatch.setattr(holds_module, "replacement_of", lambda *given: ranked.append(1) or replacement_of(*given))
    claims = [lease(f"n{n}", holds=[hold("default", f"w{n}-0")]) for n in range(20)]
    workers = [o.worker(f"p{n}", nodeName=f"m{n}") for n in range(100)]
    cache = cache_of([*claims, o.quota({"pods": 15}, **SCOPED), *workers[:10]])
    assert len(cache.index(Holds).by_node) == 5
    few = len(ranked)
    cache_of([*claims, o.quota({"pods": 15}, **SCOPED), *workers])
    assert 0 < len(ranked) - few <= few


def test_a_worker_that_its_claim_has_as_shared_stays_so_without_its_label_and_dataset():
    pod = o.worker(mode=None, nodeName="n")
    pod["metadata"]["uid"] = "worker"
    granted = o.worker(mode="Shared") | {"metadata": o.worker(mode="Shared")["metadata"] | {"uid": "worker"}}
    for claims, placement in (([], "Exclusive"), ([lease("n", [granted])], "Shared")):
        assert cache_of([*claims, pod]).pods["worker"].demand.placement == placement


def test_a_pod_that_stops_being_a_worker_stops_keeping_workers_away():
    stored = o.worker(nodeName="n", labels={"app": "a"})
    assert mutated(o.pod("worker", labels={o.PLACEMENT: "Exclusive", "app": "a"}, nodeName="n"), stored=stored)[
        "metadata"
    ]["labels"] == {"app": "a"}
