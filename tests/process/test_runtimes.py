"""Fluid's runtimes, as `plan`, `check` and `explain -f` read them."""

import pytest
import yaml

from tests.harness import objects as o
from tests.harness.shared import CASES, shared
from webhook.admission.record import undo_edits
from webhook.domain.objects import dig
from webhook.workloads.reader import read_workload

NODES = [o.node(f"n{n}", [o.nic()], {"pool": "ab"[n % 2]}) for n in range(4)]
MEMORY = {"levels": [{"mediumtype": "MEM", "path": "/dev/shm", "quota": "1Gi"}]}
CLASS = {
    "apiVersion": "data.fluid.io/v1alpha1",
    "kind": "CacheRuntimeClass",
    "metadata": {"name": "plain"},
    "topology": {"worker": {"template": {"spec": {"containers": [o.container("worker")]}}}},
}
PROFILE = {**CLASS, "kind": "ThinRuntimeProfile", "spec": {"worker": {"nodeSelector": {"pool": "a"}}}}
KINDS = ["Alluxio", "Jindo", "JuiceFS", "EFC", "Vineyard", "Thin", "Cache"]


def runtime(kind, replicas=1, name="data", namespace="default", **worker):
    spec = {"replicas": replicas, "tieredstore": MEMORY, "worker": worker}
    if kind == "Cache":
        spec = {"runtimeClassName": "plain", "worker": worker | {"replicas": replicas}}
    elif kind == "Thin":
        spec |= {"profileName": "plain", "worker": worker | {"enabled": True}}
    return o.runtime(f"{kind}Runtime", name, namespace, **spec)


def workers_of(given, dataset=None):
    known = {each["kind"]: each for each in (dataset or o.dataset(), CLASS, PROFILE)}
    (pods,) = read_workload(given, "default", lambda kind, *_: known[kind.name]).pod_sets
    return pods


def test_the_recorded_runtime_is_planned_and_its_level_is_refused(offline):
    path = CASES / "faults" / "runtime.yaml"
    dataset, alluxio, web = yaml.safe_load_all(path.read_text())
    assert "runtime.yaml:18: refusal: AlluxioRuntime clicks, its workers: unknown_level" in offline.text(
        "check", path, status=1
    )
    assert offline.counts(NODES, dataset, alluxio, web, status=1) == [(50, 0), (1, 1)]
    del alluxio["spec"]["worker"]["podMetadata"]
    result = offline.json("plan", cluster=NODES, given=[dataset, alluxio, web], status=1)
    workers, _ = result["workloads"]
    assert (workers["name"], workers["placeable"], workers["moreNodes"]) == ("ads/clicks-worker", 4, 46)
    assert "Fluid up to 1.0.8 gives this runtime's workers only cpu and memory" in result["warnings"][0]
    assert "Of 50 replicas, 4 would fit" in offline.text("explain", cluster=NODES, given=[dataset, alluxio])


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_planned_under_its_statefulsets_name(offline, kind):
    given = [o.dataset(), CLASS, PROFILE, runtime(kind, 3, nodeSelector={"pool": "b"})]
    (found,) = offline.json("plan", cluster=NODES, given=given, status=1)["workloads"]
    assert (found["name"], found["placeable"]) == (f"default/data{'-jindofs' * (kind == 'Jindo')}-worker", 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_in_the_worker_of_each_kind_is_caught(offline, kind):
    def said(status, config=None, **worker):
        given = [o.dataset(), CLASS, PROFILE, runtime(kind, **worker)]
        return offline.text("check", given=given, config=config, status=status)

    assert "1 pod template(s): 0 error(s), 0 refusal(s)" in said(0)
    assert "exceeds its limit" in said(1, resources={"requests": {"cpu": 2}, "limits": {"cpu": 1}})
    assert "exclusive_forbidden" in said(1, {"placement": {"namespaces": ["other"]}})
    gold = {"podMetadata": {"annotations": {o.LEVEL: "gold"}}}
    assert kind == "Thin" or "unknown_level" in said(1, **gold)  # Fluid gives a Thin worker no metadata.


@pytest.mark.parametrize(
    ("kind", "stated", "memory"),
    [
        ("Alluxio", None, "1Gi"),
        ("Alluxio", "3Gi", "3Gi"),
        ("Jindo", "512Mi", "1Gi"),
        ("JuiceFS", None, "1Gi"),
        ("EFC", None, "1Gi"),
        ("Vineyard", None, "1524Mi"),
        ("Thin", None, None),
        ("Cache", "2Gi", "3Gi"),
        ("Cache", None, None),
    ],
)
def test_a_tiered_store_in_memory_is_added_as_fluid_adds_it(kind, stated, memory):
    more = {"resources": {"requests": {"memory": stated}}} if stated else {}
    pods = workers_of(runtime(kind, tieredStore={"levels": [{"processMemory": {"quota": "1Gi"}}]}, **more))
    assert dig(pods.template, "spec", "containers", 0, "resources", "requests", "memory") == memory


def test_what_fluid_would_refuse_or_drop_is_said(offline):
    small = runtime("Alluxio", resources={"limits": {"memory": "512Mi"}})
    assert "takes 1Gi of memory, and the worker's limit is 512Mi" in offline.text("check", given=[small], status=1)
    fast = runtime("Vineyard", resources={"limits": {o.BANDWIDTH: "1k"}})
    assert f"only cpu and memory, not {o.BANDWIDTH}" in offline.text("check", given=[fast])
    assert "spec.replicas: must be a valid integer" in offline.text("check", given=[runtime("EFC", "3")], status=2)


@pytest.mark.parametrize(
    ("review", "kind", "terms"),
    [
        ("alluxio-ml-al-worker-2-update", "Alluxio", None),
        ("vineyard-old-vs-worker-1-create", "Vineyard", None),
        ("cache-ml-cx-worker-1-create", "Cache", [{"matchExpressions": [o.is_in("topology.kubernetes.io/zone", "b")]}]),
    ],
)
def test_the_statefulset_is_the_one_that_the_real_fluid_made(review, kind, terms):
    real = shared(f"cases/fluid-reviews/{review}.json")["request"]["object"]
    name, namespace = real["metadata"]["ownerReferences"][0]["name"], real["metadata"]["namespace"]
    made = workers_of(
        runtime(kind, real["spec"]["replicas"], name, namespace), o.dataset(name, namespace, terms=terms)
    ).obj

    def essentials(workload):
        template = undo_edits(workload["spec"]["template"]).pod
        containers = [(each["name"], each["resources"]) for each in template["spec"]["containers"]]
        return (
            [workload["apiVersion"], workload["kind"], workload["metadata"]["name"], workload["spec"]["replicas"]],
            workload["spec"]["updateStrategy"]["type"],
            {key: value for key, value in template["metadata"]["labels"].items() if key != "chart"},
            template["metadata"].get("annotations") or {},
            containers,
            bool(template["spec"].get("hostNetwork")),
        )

    assert essentials(made) == essentials(real)
    assert (
        kind != "Cache"
        or dig(made, "spec", "template", "spec", "affinity") == real["spec"]["template"]["spec"]["affinity"]
    )


def test_workers_on_the_hosts_network_do_not_share_a_node_with_their_own(offline):
    both = [o.dataset(mode="Shared"), o.dataset("other", mode="Shared")]
    assert offline.counts(NODES, *both, runtime("Alluxio", 6), runtime("Alluxio", 4, "other"), status=1) == [
        (6, 4),
        (4, 4),
    ]
    assert offline.counts(NODES, *both, runtime("Alluxio", 6, networkMode="ContainerNetwork")) == [(6, 6)]
    fixed = [runtime("Alluxio", 3, name, ports={"rpc": 20000}) for name in ("data", "other")]
    assert offline.counts(NODES, *both, *fixed, status=1) == [(3, 3), (3, 1)]


def test_the_dataset_may_be_in_the_cluster_and_running_workers_are_not_counted_twice(offline):
    tainted = [each | {"spec": {"taints": [{"key": "cache", "effect": "NoSchedule"}]}} for each in NODES]
    dataset = o.dataset()
    dataset["spec"]["tolerations"] = [{"key": "cache", "operator": "Exists"}]
    running = [o.owned(o.worker(f"data-worker-{n}", nodeName=f"n{n}")) for n in range(3)]
    for pod in running:
        pod["spec"]["containers"][0] |= {"resources": {"requests": {"memory": "1Gi"}}, "ports": [{"hostPort": 20001}]}
    result = offline.json("plan", "--strict", cluster=[*tainted, dataset, *running], given=[runtime("Alluxio", 4)])
    assert [(each["running"], each["placeable"]) for each in result["workloads"]] == [(3, 4)]
    assert 'its Dataset "data", which was not found' in offline.verdict(NODES, runtime("Alluxio"))


@pytest.mark.parametrize("name", ["data", "d" * 55])
def test_a_pod_may_require_the_cache_whose_pvc_fluid_will_make(offline, name):
    app = o.with_cpu(o.application(name, name="app"), "40")
    app["metadata"]["labels"] |= {f"fluid.io/dataset.{name[:40]}.sched": "required"}
    given = [o.workload("Deployment", app, 3), runtime("Alluxio", 2, name), o.dataset(name)]
    offline.text("check", given=given)
    if name == "data":
        assert "does not exist yet" in offline.text("check", given=given[:1], status=1)
        assert offline.counts(NODES, *given, status=1) == [(3, 2), (2, 2)]
    else:
        assert offline.counts(NODES, *given) == [(3, 3), (2, 2)]
