"""Workers: their mode, their affinity, their route, and updates to their StatefulSets."""

import copy
import json

import pytest

from tests.harness import objects as o
from tests.harness.offline import admit, affinity, annotations, codes, mutated, node_terms, template, undone


def term(*keys):
    return {"matchExpressions": [o.is_in(key, "x") for key in keys]}


def requiring(*terms):
    return {"nodeAffinity": {o.REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def test_a_pod_that_is_not_ours_gets_no_patch_and_no_warning():
    assert admit(o.pod(annotations={"x": "y", o.APPLIED: "junk"}))[1:4] == ([], [], ())


@pytest.mark.parametrize(
    ("label", "dataset", "ends_as", "avoids", "warning"),
    [
        (None, None, "Exclusive", o.DATASET, "not found"),
        (None, "Shared", "Shared", o.PLACEMENT, None),
        ("shared", "Shared", "shared", o.PLACEMENT, None),
        ("EXCLUSIVE", "Shared", "EXCLUSIVE", o.DATASET, "the label is used"),
    ],
)
def test_the_label_decides_the_mode_and_is_never_changed(label, dataset, ends_as, avoids, warning):
    verdict = admit(o.worker(mode=label), [o.dataset(mode=dataset)] if dataset else [])
    assert verdict.result["metadata"]["labels"][o.PLACEMENT] == ends_as
    assert (
        affinity(verdict.result)["podAntiAffinity"][o.REQUIRED][0]["labelSelector"]["matchExpressions"][0]["key"]
        == avoids
    )
    assert [warning in text for text in verdict.warnings] == [True] * bool(warning)


def test_a_label_that_berth_added_stays_when_the_dataset_changes():
    once = mutated(o.worker(mode=None), [o.dataset(mode="Shared")])
    assert mutated(once, [o.dataset(mode="Exclusive")]) == once


@pytest.mark.parametrize("value", ["", "Sharde"])
def test_a_refusal_names_the_field_the_value_and_what_is_allowed(value):
    message = admit(o.worker(mode=value)).message
    assert all(part in message for part in (o.PLACEMENT, json.dumps(value), "Exclusive, Shared"))


def test_two_sets_of_required_terms_combine_pairwise():
    cluster = [o.dataset(terms=[term("c"), term("d")])]
    result = mutated(o.worker(affinity=requiring(term("a"), term("b"), term("b", "d"), {})), cluster)
    keys = sorted("".join(e["key"] for e in each.get("matchExpressions", ())) for each in node_terms(result))
    assert keys == ["", "ac", "ad", "bc", "bd", "bd"]


def test_too_many_terms_are_refused():
    many = [term(f"k{n}") for n in range(30)]
    other = [term(f"j{n}") for n in range(30)]
    assert codes(admit(o.worker(affinity=requiring(*many)), [o.dataset(terms=other)])) == ["too_many_terms"]


def test_terms_that_would_combine_to_too_many_bytes_are_refused():
    wide = {"matchExpressions": [o.is_in("host", *map(str, range(10_000)))]}
    cluster = [o.dataset(terms=[term(f"j{n}") for n in range(100)])]
    assert "bytes" in admit(o.worker(affinity=requiring(wide)), cluster).message


def test_what_a_person_edited_since_is_theirs_and_stays():
    edited = mutated(o.worker())
    edited["metadata"]["annotations"][o.LEVEL] = "reclaimed_cores"
    affinity(edited)["nodeAffinity"][o.PREFERRED][0]["weight"] = 1
    affinity(edited)["podAntiAffinity"][o.REQUIRED].insert(0, own := {"topologyKey": "zone", "namespaceSelector": {}})
    assert annotations(mutated(edited))[o.LEVEL] == "reclaimed_cores"
    left = undone(edited)
    assert annotations(left) == {o.LEVEL: "reclaimed_cores"}
    assert affinity(left)["podAntiAffinity"][o.REQUIRED] == [own]
    assert [each["weight"] for each in affinity(left)["nodeAffinity"][o.PREFERRED]] == [1]


@pytest.mark.parametrize(
    "record",
    [
        "{",
        '{"v": 2, "edits": []}',
        '{"v": 1, "edits": [["set", "spec", "hostNetwork", "25cbfc4f", 0, "true"]]}',
        '{"v": 1, "edits": [["set", "label", "fluid.io/dataset", "0", 0]]}',
    ],
)
def test_a_record_that_is_broken_or_reaches_too_far_takes_nothing_off(record):
    verdict = admit(o.worker(annotations={o.APPLIED: record}), [o.dataset()])
    assert verdict.result["spec"] == mutated(o.worker())["spec"]
    assert "cannot be read" in verdict.warnings[0]


def test_a_record_cannot_smuggle_a_level_past_a_guard():
    record = '{"v": 1, "edits": [["unset", "annotation", "%s", "25cbfc4f", 0, "system_cores"]]}' % o.LEVEL  # noqa: UP031
    config = {"qos": {"allowedNamespaces": {"system_cores": []}}}
    assert codes(admit(o.pod(annotations={o.APPLIED: record}), config=config)) == ["level_forbidden"]


@pytest.mark.parametrize(
    ("placement", "given", "labelled", "limited"),
    [
        ({}, {}, True, False),
        ({}, {"schedulerName": "volcano"}, True, False),
        ({}, {"nodeName": "n"}, False, False),
        ({"route": "resource"}, {}, False, True),
        ({"route": "resource"}, {"schedulerName": "volcano"}, True, False),
        ({"route": "resource", "bindingWebhook": False}, {"schedulerName": "volcano"}, False, True),
        ({"route": "none"}, {}, False, False),
    ],
)
def test_pods_are_routed_and_templates_are_not(placement, given, labelled, limited):
    config = {"placement": placement}
    for pod in (o.worker(**given), o.pod(mbps=5, **given)):
        routed = mutated(pod, config=config)
        assert routed["spec"].get("schedulerName") == given.get("schedulerName")
        assert ("berth.dev/claim" in routed["metadata"].get("labels", {})) == labelled
        assert ("berth.dev/placement" in json.dumps(routed["spec"]["containers"])) == limited
        kept = template(mutated(o.statefulset(pod), config=config))["spec"]
        assert {key: value for key, value in kept.items() if key != "affinity"} == pod["spec"]


def test_opting_out_keeps_placement_accounting_and_the_guards():
    out = {"berth.dev/inject": "false", "opni.io/service": "drain"}
    config = {
        "qos": {"rules": [{"level": "reclaimed_cores"}], "allowedNamespaces": {"system_cores": []}},
        "services": {"global": {"nodeSelector": {"a": "b"}}},
    }
    assert not admit(o.pod(labels=out, annotations={o.LEVEL: "nonsense"}), config=config).patch
    assert {edit.stage for edit in admit(o.worker(labels=out, mbps=5), config=config).edits} == {
        "placement",
        "network",
        "route",
    }
    assert codes(admit(o.pod(labels=out, annotations={o.LEVEL: "system_cores"}), config=config)) == ["level_forbidden"]


def test_a_statefulsets_own_label_opts_its_pods_in():
    workload = o.statefulset(o.pod())
    workload["metadata"]["labels"] = {"berth.dev/inject": "true"}
    pod = {"apiVersion": "v1", "kind": "Pod", **template(mutated(workload))}
    assert annotations(mutated(pod))[o.LEVEL] == "shared_cores"


@pytest.mark.parametrize(
    ("pod", "config", "copied"),
    [
        (o.pod(), {}, False),
        (o.pod(), {"qos": {"rules": [{"match": {"namespaces": ["other"]}}]}}, False),
        (o.pod(), {"qos": {"rules": [{"match": {"when": "object.spec.?priority.orValue(0) > 5"}}]}}, True),
        (o.pod(labels={"opni.io/service": "drain"}), {"services": {"profiles": {"drain": {}}}}, True),
        (o.worker(), {}, True),
    ],
)
def test_a_statefulsets_opt_out_is_copied_only_where_berth_would_otherwise_act(pod, config, copied):
    workload = o.statefulset(pod)
    workload["metadata"]["labels"] = {"berth.dev/inject": "false"}
    verdict = admit(workload, config=config)
    assert bool(verdict.patch) == ("berth.dev/inject" in template(verdict.result)["metadata"]["labels"]) == copied


def test_placement_namespaces_limits_who_may_hold_a_node():
    config = {"placement": {"namespaces": ["ml"]}}
    outcomes = [
        codes(admit(pod, config=config)) for pod in (o.worker(), o.worker(mode="Shared"), o.worker(namespace="ml"))
    ]
    assert outcomes == [["exclusive_forbidden"], [], []]
    assert codes(admit(o.worker(), config=config, stored=o.worker(mode="Shared"))) == ["exclusive_forbidden"]


def test_an_update_is_refused_only_for_a_fault_that_it_brings():
    stored = o.statefulset(o.worker(annotations={o.LEVEL: "old-typo"}))
    update = copy.deepcopy(stored)
    template(update)["spec"]["containers"][0]["image"] = "example.com/app:2"
    verdict = admit(update, stored=stored)
    assert not verdict.refusals and any("its pods will be refused" in text for text in verdict.warnings)
    template(update)["metadata"]["annotations"][o.K + "net_class_id"] = "new-typo"
    assert codes(admit(update, config={"qos": o.OPEN_GUARDS}, stored=stored)) == ["invalid_class_id"]

    pod = o.worker(mode="typo", annotations={o.LEVEL: "typo", o.K + "cpu_enhancement": "typo"})
    relabelled = copy.deepcopy(pod)
    relabelled["metadata"]["labels"]["x"] = "y"
    assert admit(relabelled, stored=pod).outcome == "unchanged"
    assert codes(admit(pod, stored=o.worker())) == ["invalid_placement", "unknown_level", "invalid_enhancement"]


@pytest.mark.parametrize("placement", [{"mode": "observe"}, {"observeNamespaces": ["default"]}])
def test_observing_changes_and_refuses_nothing_and_starts_no_rollout(placement):
    config = {"placement": placement}
    for pod, outcome in ((o.worker(), "would_patch"), (o.worker(mode="typo"), "would_refuse")):
        verdict = admit(pod, config=config)
        assert (verdict.outcome, verdict.result, bool(verdict.refusals)) == (outcome, pod, False)
    assert admit(o.worker(namespace="other"), config=config).outcome == (
        "would_patch" if "mode" in placement else "patched"
    )
    stored = mutated(o.statefulset(o.worker()))
    assert mutated(o.statefulset(o.worker()), config=config, stored=stored) == stored


def test_a_pod_that_names_its_node_is_checked_against_the_cache():
    cluster = [o.node("n", [o.nic()]), o.worker("holder", mode="Shared", nodeName="n")]
    pods = [
        o.worker(nodeName="n"),
        o.worker(mode="Shared", nodeName="n"),
        o.pod(mbps=9001, nodeName="n"),
        o.pod(mbps=9, nodeName="n"),
    ]
    assert [codes(admit(pod, cluster)) for pod in pods] == [["node_unavailable"], [], ["node_unavailable"], []]


def test_the_route_binding_keeps_the_scheduler_and_labels_only_pods():
    config = {"placement": {"route": "binding"}}
    given = o.worker(
        mode="sHared",
        mbps=5000,
        schedulerName="volcano",
        annotations={o.K + "network_enhancement": '{"namespace_type": "host_ns"}'},
    )
    verdict = admit(given, [o.dataset(mode="Shared"), o.node("n", [o.nic(netns="other")])], config)
    pod = verdict.result
    assert (pod["spec"]["schedulerName"], pod["metadata"]["labels"]["berth.dev/claim"], verdict.warnings) == (
        "volcano",
        "pending",
        [],
    )
    assert "sHared" in affinity(pod)["podAntiAffinity"][o.REQUIRED][1]["labelSelector"]["matchExpressions"][1]["values"]
    assert [term["matchExpressions"] for term in node_terms(pod)] == [
        [{"key": "berth.dev/largest-host-nic", "operator": "NotIn", "values": ["0"]}]
    ]
    assert mutated(o.statefulset(given), config=config) == mutated(o.statefulset(given))
