"""Service profiles, and locality beyond Fluid's own cases."""

import copy

import pytest

from tests.harness import objects as o
from tests.harness.offline import admit, affinity, annotations, codes, mutated, node_terms

A, B = {"key": "a", "operator": "Exists"}, {"key": "b", "value": "1"}
SERVICES = {
    "global": {"nodeSelector": {"pool": "general", "os": "linux"}, "tolerations": [A]},
    "profiles": {"drain": {"nodeSelector": {"pool": "ml"}, "tolerations": [B], "level": "reclaimed_cores"}},
}
ZONE = "topology.kubernetes.io/zone"


def opni(kind, **more):
    return o.pod(labels={"opni.io/service": kind}, **more)


@pytest.mark.parametrize(
    ("pod", "selector", "tolerations"),
    [
        (opni("drain"), {"pool": "ml"}, [A, B]),
        (opni("metrics"), {"pool": "general", "os": "linux"}, [A]),
        (opni("unheard-of"), {"pool": "general", "os": "linux"}, [A]),
        (o.pod(labels={"app": "opensearch", "role": "master"}), {"pool": "general", "os": "linux"}, [A]),
        (o.pod(labels={"role": "master"}), None, None),
        (
            opni("drain", nodeSelector={"pool": "own"}, tolerations=[{**B, "operator": "Equal"}]),
            {"pool": "own"},
            [{**B, "operator": "Equal"}, A],
        ),
    ],
)
def test_profiles_merge_as_in_opni(pod, selector, tolerations):
    verdict = admit(pod, config={"services": SERVICES})
    assert (verdict.result["spec"].get("nodeSelector"), verdict.result["spec"].get("tolerations")) == (
        selector,
        tolerations,
    )
    assert bool(verdict.warnings) == (selector == {"pool": "own"})


def test_a_profiles_level_yields_to_the_pod():
    levels = [
        annotations(mutated(opni("drain", annotations=own), config={"services": SERVICES}))[o.LEVEL]
        for own in ({}, {o.LEVEL: "shared_cores"})
    ]
    assert levels == ["reclaimed_cores", "shared_cores"]


@pytest.mark.parametrize(
    ("name", "shared", "own", "image"),
    [
        ("drain", None, None, "host:5000/old/app:1@sha256:00"),
        ("drain", {"repository": "mirror/x", "version": "v2"}, None, "mirror/x/opni-drain-service:v2"),
        ("gpu-controller", {"version": "v2"}, None, "host:5000/old/opni-gpu-service-controller:v2"),
        ("drain", {"version": "v2"}, "exactly/this:3", "exactly/this:3"),
        ("data", {"version": "v2"}, None, "host:5000/old/app:1@sha256:00"),
        ("web", None, {"repository": "mirror"}, "mirror/app:1@sha256:00"),
    ],
)
def test_only_the_main_containers_image_changes_and_only_where_asked(name, shared, own, image):
    profile = {"image": own, "match": {"labels": {"is": "it"}}}
    containers = [o.container("istio-proxy"), o.container(image="host:5000/old/app:1@sha256:00"), o.container("helper")]
    result = mutated(
        o.pod(labels={"is": "it"}, containers=containers),
        config={"services": {"global": {"image": shared}, "profiles": {name: profile}}},
    )
    assert [each["image"] for each in result["spec"]["containers"]] == ["example.com/app:1", image, "example.com/app:1"]
    assert annotations(result)[o.MAIN] == "main"


def test_pull_policy_and_secrets_apply_beside_any_image():
    services = {
        "global": {"image": {"pullSecrets": ["all"]}},
        "profiles": {"drain": {"image": {"pullPolicy": "Always", "pullSecrets": ["own"]}}},
    }
    spec = mutated(opni("drain", imagePullSecrets=[{"name": "own"}]), config={"services": services})["spec"]
    assert spec["containers"] == [{**o.container(), "imagePullPolicy": "Always"}]
    assert spec["imagePullSecrets"] == [{"name": "own"}, {"name": "all"}]


def cluster_of(*names):
    terms = [{"matchExpressions": [o.is_in(ZONE, "a"), o.is_in("rack", "7")]}]
    return [obj for name in names for obj in (o.dataset(name, terms=terms, runtime="alluxio"), o.pvc(name))]


def preferences(pod):
    return [
        (each["weight"], each["preference"]["matchExpressions"][0]["key"])
        for each in affinity(pod)["nodeAffinity"][o.PREFERRED]
    ]


def test_tiers_are_configurable_and_work_without_the_runtime_crds():
    assert preferences(mutated(o.application("data"), cluster_of("data"))) == [
        (100, "fluid.io/s-default-data"),
        (50, ZONE),
    ]
    config = {"locality": {"cacheWeight": 90, "tiers": [{"key": "rack", "weight": 70}]}}
    assert preferences(mutated(o.application("data"), cluster_of("data"), config)) == [
        (90, "fluid.io/s-default-data"),
        (70, "rack"),
    ]


def as_fluid_would(pod, required, preferred):
    """Fluid's webhook, by its contract: it adds whatever is there."""
    pod = copy.deepcopy(pod)
    near = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    cache = {name: o.is_in(f"fluid.io/s-default-{name}", "true") for name in (*required, preferred)}
    near.setdefault(o.PREFERRED, []).append({"weight": 100, "preference": {"matchExpressions": [cache[preferred]]}})
    for term in near.get(o.REQUIRED, {}).get("nodeSelectorTerms", ()):
        term["matchExpressions"] += [cache[name] for name in required]
    near.setdefault(o.REQUIRED, {"nodeSelectorTerms": [{"matchExpressions": [cache[name]]} for name in required]})
    return pod


@pytest.mark.parametrize("berth_first", [True, False])
def test_beside_fluids_own_webhook_no_term_is_doubled(berth_first):
    pod, cluster = o.application("a", "b", "c", required=["a", "b"]), cluster_of("a", "b", "c")
    alone = mutated(pod, cluster)
    both = mutated(as_fluid_would(alone if berth_first else pod, ["a", "b"], "c"), cluster)
    assert (node_terms(both), preferences(both)) == (node_terms(alone), preferences(alone))


def test_a_missing_dataset_is_a_warning_unless_a_requirement_cannot_be_built():
    verdict = admit(o.application("data", required=["data"]), [o.pvc()])
    assert node_terms(verdict.result) == [{"matchExpressions": [o.is_in("fluid.io/s-default-data", "true")]}]
    assert "not found" in verdict.warnings[0]
    long = "d" * 44
    assert codes(admit(o.application(long, required=[long]), [o.pvc(long)])) == ["locality_unknown"]
    assert codes(admit(o.application(long), [o.pvc(long)])) == []


def test_a_dataset_with_too_many_zones_adds_no_preferences():
    terms = [{"matchExpressions": [o.is_in(ZONE, str(n))]} for n in range(100)]
    verdict = admit(o.application("data"), [o.dataset(terms=terms, runtime="alluxio"), o.pvc()])
    assert affinity(verdict.result) is None and "too many preferences" in verdict.warnings[0]
