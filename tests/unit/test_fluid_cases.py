"""Berth agrees with Fluid where Fluid is right, and is right where it is not."""

import copy
import json

import pytest

from tests.harness.objects import APPLIED, DATASET, PLACEMENT, PREFERRED, REQUIRED, WIDE_TERM, is_in
from tests.harness.offline import admit, affinity, annotations, cache_of, mutated, node_terms, template, undone
from tests.harness.shared import cases

# What a Shared worker's pod gets besides, so that it also avoids workers with no placement label.
NOT_SHARED = {
    **WIDE_TERM,
    "labelSelector": {
        "matchExpressions": [
            {"key": DATASET, "operator": "Exists"},
            {"key": PLACEMENT, "operator": "NotIn", "values": ["SHARED", "Shared", "shared"]},
        ]
    },
}


def across_namespaces(fluid):
    wide = copy.deepcopy(fluid)
    anti = wide["podAntiAffinity"]
    for term in anti[REQUIRED] + [item["podAffinityTerm"] for item in anti.get(PREFERRED, [])]:
        term["namespaceSelector"] = {}
    return wide


@pytest.mark.parametrize("case", cases("fluid-workers.json"))
def test_a_worker_gets_fluids_affinity_across_namespaces(case):
    given, cluster, wanted = case["input"], case["objects"], across_namespaces(case["fluid_affinity"])
    assert affinity(mutated(given, cluster)) == wanted
    assert affinity(mutated(given, cluster, {"placement": {"crossNamespace": False}})) == case["fluid_affinity"]
    pod = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(template(given))}
    pod["metadata"]["namespace"] = given["metadata"]["namespace"]
    if template(mutated(given, cluster))["metadata"]["labels"][PLACEMENT] == "Shared":
        wanted["podAntiAffinity"][REQUIRED].append(NOT_SHARED)
    assert affinity(mutated(pod, cluster)) == wanted

    pod["spec"]["affinity"] = case["fluid_affinity"]
    assert affinity(mutated(pod, cluster)) == wanted, "Fluid's own terms are widened, not doubled"
    assert undone(mutated(pod, cluster)) == pod


@pytest.mark.parametrize("case", cases("fluid-apps.json"))
def test_an_application_gets_fluids_locality(case):
    result = mutated(case["input"], case["objects"])
    got, wanted = affinity(result), copy.deepcopy(case["fluid_affinity"])
    for side in (got, wanted) if case["order_varies"] else ():
        side["nodeAffinity"][PREFERRED].sort(key=lambda term: json.dumps(term, sort_keys=True))
    assert got == wanted
    assert {k: v for k, v in annotations(result).items() if "katalyst" not in k and k != APPLIED} == case[
        "fluid_annotations"
    ]


def requires(*keys, value="true"):
    return lambda case, result: (
        [sorted(t["matchExpressions"], key=str) for t in node_terms(result)] == [[is_in(key, value) for key in keys]]
    )


def keeps_own_affinity(case, result):
    preferred = affinity(result)["nodeAffinity"][PREFERRED]
    return (
        [term["preference"]["matchExpressions"][0]["key"] for term in preferred] == ["disk", "fluid.io/f-default-hbase"]
        and node_terms(result) == [{"matchExpressions": [is_in("pool", "cache")]}]
        and affinity(result)["podAntiAffinity"] == {REQUIRED: [WIDE_TERM]}
    )


def vineyard_has_rules(case, result):
    own = affinity(case["input"])["podAntiAffinity"][REQUIRED]
    labelled = template(result)["metadata"]["labels"][PLACEMENT] == "Exclusive"
    return labelled and affinity(result)["podAntiAffinity"][REQUIRED] == [*own, WIDE_TERM]


def only_avoids_caches(case, result):
    avoid = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": "fluid.io/dataset-num", "operator": "DoesNotExist"}]},
    }
    return result["spec"] == case["input"]["spec"] | {"affinity": {"nodeAffinity": {PREFERRED: [avoid]}}}


def adds_no_locality(case, result):
    # Fluid's application pods are ours, so this one still gets its QoS level and class id.
    stages = {edit.stage for edit in admit(case["input"], case["objects"]).edits}
    return result["spec"] == case["input"]["spec"] and stages == {"qos-level", "network"}


def tells_datasets_apart(case, result):
    by_id = cache_of(case["objects"]).datasets_by_id
    names = by_id["team-a", "team-a-data"].name, by_id["team", "team-a-data"].name
    in_use = annotations(result)["fluid.io/datasets-in-use"]
    return names == ("data", "a-data") and in_use == "data" and requires("fluid.io/s-team-a-data")(case, result)


RIGHT = {
    "exclusive-only-within-a-namespace": lambda case, result: (
        affinity(result)["podAntiAffinity"] == {REQUIRED: [WIDE_TERM]}
    ),
    "existing-affinity-drops-all-rules": keeps_own_affinity,
    "vineyard-never-gets-rules": vineyard_has_rules,
    "newer-pod-fields-are-deleted": only_avoids_caches,
    "two-required-datasets-are-ored": requires("fluid.io/s-ml-eval", "fluid.io/s-ml-train"),
    "two-fuse-selectors-are-ored": requires("fuse-a", "fuse-b", value="yes"),
    "zone-selector-cancels-required-locality": lambda case, result: (
        requires("fluid.io/s-default-hbase")(case, result)
        and result["spec"]["nodeSelector"] == {"topology.kubernetes.io/zone": "zone-a"}
    ),
    "not-idempotent": adds_no_locality,
    "reference-dataset-is-unschedulable": requires("fluid.io/s-source-corpus"),
    "missing-claim-denies-the-pod": only_avoids_caches,
    "ids-collide-across-namespaces": tells_datasets_apart,
}


@pytest.mark.parametrize("case", cases("fluid-faults.json"))
def test_fluids_fault_is_not_repeated(case):
    result = mutated(case["input"], case["objects"])
    assert RIGHT[case["name"]](case, result), case["right"]
    assert not admit(result, case["objects"]).patch
