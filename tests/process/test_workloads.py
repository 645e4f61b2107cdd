"""Which pods the three commands find in manifests and in a repository's folders."""

import json

import pytest

from tests.harness import objects as o
from tests.harness.offline import annotations

NODES = [o.node(f"n{n}", [o.nic()], cpu="8") for n in range(5)]
T = {"spec": {"containers": [o.with_cpu(o.pod(), "5")["spec"]["containers"][0]]}}
RAY = {
    "headGroupSpec": {"template": T},
    "workerGroupSpecs": [{"groupName": "gpu", "replicas": 1, "minReplicas": 2, "numOfHosts": 2, "template": T}],
}
JOB = {"spec": {"parallelism": 2, "template": T}}
KINDS = {
    "jobset.x-k8s.io/v1alpha2 JobSet": ({"replicatedJobs": [{"name": "w", "replicas": 2, "template": JOB}]}, [4]),
    "leaderworkerset.x-k8s.io/v1 LeaderWorkerSet": (
        {"replicas": 1, "leaderWorkerTemplate": {"size": 3, "leaderTemplate": T, "workerTemplate": T}},
        [1, 2],
    ),
    "ray.io/v1 RayCluster": (RAY, [1, 4]),
    "ray.io/v1 RayJob": ({"rayClusterSpec": RAY}, [1, 4]),
    "ray.io/v1 RayService": ({"rayClusterConfig": RAY}, [1, 4]),
    "kubeflow.org/v1 PyTorchJob": (
        {"pytorchReplicaSpecs": {"Master": {"template": T}, "Worker": {"replicas": 3, "template": T}}},
        [1, 3],
    ),
    "kubeflow.org/v2beta1 MPIJob": ({"mpiReplicaSpecs": {"Worker": {"replicas": 2, "template": T}}}, [2]),
    "batch.volcano.sh/v1alpha1 Job": ({"tasks": [{"name": "t", "replicas": 3, "template": T}]}, [3]),
    "argoproj.io/v1alpha1 Rollout": ({"replicas": 4, "template": T}, [4]),
    "apps.kruise.io/v1alpha1 CloneSet": ({"replicas": 2, "template": T}, [2]),
    "apps.kruise.io/v1beta1 StatefulSet": ({"replicas": 3, "template": T}, [3]),
    "apps.kruise.io/v1alpha1 DaemonSet": ({"template": T}, [5]),
    "apps.kruise.io/v1alpha1 BroadcastJob": ({"template": T}, [5]),
    "apps.kruise.io/v1alpha1 AdvancedCronJob": ({"template": {"jobTemplate": JOB}}, [2]),
    "apps.kruise.io/v1alpha1 UnitedDeployment": (
        {"replicas": 3, "template": {"cloneSetTemplate": {"spec": {"template": T}}}},
        [3],
    ),
}


def manifest(kind, spec=None, owner=None, name="x"):
    api_version, short = kind.split()
    found = {
        "apiVersion": api_version,
        "kind": short,
        "metadata": o.meta(name, "default"),
        "spec": spec or KINDS[kind][0],
    }
    return owned_by(found, owner) if owner else found


def owned_by(obj, owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"name": owner["metadata"]["name"]}
    obj["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return obj


def running(name, node, owner, labels=None):
    return owned_by(o.with_cpu(o.pod(name, labels=labels, nodeName=f"n{node}"), "5"), owner)


@pytest.mark.parametrize("kind", KINDS)
def test_all_three_commands_read_each_kind(offline, kind):
    given, replicas = [manifest(kind)], KINDS[kind][1]
    assert offline.counts(NODES, *given) == [(count, count) for count in replicas]
    assert offline.counts(NODES[:1], *given, status=int("Daemon" not in kind and "Broad" not in kind))[0][1] == 1
    assert offline.json("check", given=given)["templates"] == len(replicas)
    assert offline.text("explain", cluster=NODES, given=given).count("would fit") == len(replicas)


def test_each_object_with_generate_name_is_planned(offline):
    job = o.workload("Job", o.with_cpu(o.pod(), "5"), 3) | {"metadata": {"generateName": "train-"}}
    assert offline.counts(NODES, job, job, status=1) == [(3, 3), (3, 2)]


def test_running_pods_are_found_through_any_chain_of_owners(offline):
    service = manifest("ray.io/v1 RayService")
    cluster = manifest("ray.io/v1 RayCluster", owner=service, name="x-raycluster-abcde")
    pods = [running("head", 0, cluster, {"ray.io/node-type": "head"})]
    pods += [running(f"w{n}", n, cluster, {"ray.io/node-type": "worker", "ray.io/group": "gpu"}) for n in range(1, 5)]
    assert offline.counts([*NODES, *pods, cluster], service) == [(1, 1), (4, 4)]
    assert offline.counts([*NODES, *pods], service, status=1) == [(1, 0), (4, 0)]


@pytest.mark.parametrize(
    ("kind", "between", "labels"),
    [
        ("argoproj.io/v1alpha1 Rollout", "apps/v1 ReplicaSet", {"rollouts-pod-template-hash": "abc"}),
        (
            "jobset.x-k8s.io/v1alpha2 JobSet",
            "batch/v1 Job",
            {"jobset.sigs.k8s.io/jobset-name": "x", "jobset.sigs.k8s.io/replicatedjob-name": "w"},
        ),
    ],
)
def test_labels_stand_in_for_owners_that_a_snapshot_lacks(offline, kind, between, labels):
    pods = [running(f"p{n}", n, manifest(between, JOB, name="x-abc"), labels) for n in range(4)]
    (found,) = offline.json("plan", cluster=NODES + pods, given=[manifest(kind)])["workloads"]
    assert (found["running"], found["placeable"]) == (4, 4)


def test_a_kind_that_cannot_be_expanded_is_named_and_strict_makes_that_fail(offline):
    spark = manifest("sparkoperator.k8s.io/v1beta2 SparkApplication", {"executor": {"instances": 50}})
    nested = manifest("example.com/v1 Farm", {"barns": [{"template": T}]})
    harmless = manifest("cert-manager.io/v1 Certificate", {"dnsNames": ["a"]})
    given = [o.pod(), spark, nested, harmless]
    result = offline.json("plan", "--strict", cluster=NODES, given=given, status=1)
    assert [each["kind"] for each in result["notExpanded"]] == ["SparkApplication", "Farm"]
    assert result["fits"] and not result["complete"]
    verdict = offline.verdict(NODES, *given)
    assert "Everything fits" not in verdict and "SparkApplication default/x" in verdict and "Farm default/x" in verdict
    assert offline.verdict(NODES, o.pod(), harmless) == "Everything fits."
    assert "SparkApplication default/x" in offline.text("explain", cluster=NODES, given=given)
    checked = offline.json("check", "--strict", given=given, status=1)
    assert (checked["templates"], [each["kind"] for each in checked["notExpanded"]]) == (2, ["SparkApplication"])
    assert "SparkApplication default/x" in offline.text("plan", cluster=NODES, given=[spark], status=2)


OTHER_TOOLS = {
    "overlay/kustomization.yaml": "resources: [../app.json]\npatches: [{path: size.yaml}, {path: ops.json}]",
    "overlay/size.yaml": "{apiVersion: apps/v1, kind: Deployment, metadata: {name: app}, spec: {template: {spec: {containers: [{name: main, resources: {requests: {a.io/b: 1}}}]}}}}",
    "overlay/ops.json": '[{"op": "replace", "path": "/spec/replicas", "value": 3}]',
    "unlisted-ops.yaml": "- {op: add, path: /a, value: {kind: x}}",
    "chart/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0",
    "chart/templates/app.yaml": "{{- if .Values.on }}\nkind: Deployment\n{{- end }}",
    "grafana/provider.yaml": "apiVersion: 1\nproviders: []",
    "grafana/board.json": '{"title": "a", "panels": []}',
    "playbook.yml": "- hosts: all\n  tasks: [{name: a, debug: {}}]",
    "policy.yaml": "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: p}, spec: {rules: [{validate: {pattern: {metadata: {annotations: {katalyst.kubewharf.io/qos_level: '?*'}}, spec: {containers: [{name: '*'}]}}}}]}}",
}


def test_other_tools_files_are_skipped_and_a_broken_manifest_is_not(offline):
    folder = offline.folder / "repository"
    for name, text in (OTHER_TOOLS | {"app.json": json.dumps(o.workload("Deployment", o.pod()))}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    result = offline.json("check", folder)
    assert result["templates"] == 1 and len(result["faults"]) == len(OTHER_TOOLS) - 1
    assert "that Kustomize or Helm must render" in offline.text("plan", "-f", folder, cluster=NODES).splitlines()[-1]
    offline.text("check", folder / "chart/Chart.yaml", status=2)
    (folder / "broken.yaml").write_text("kind: Deployment\nmetadata: {name: b}")
    for command in (["check"], ["plan", "-f"], ["explain", "-f"]):
        said = offline.text(*command, folder, cluster=NODES, status=2)
        assert "broken.yaml" in said and "apiVersion is missing" in said


def test_a_rule_sees_the_requests_that_the_api_server_copies_from_limits(offline):
    when = "object.spec.containers[0].resources.requests.cpu == '500m'"
    config = {"qos": {"rules": [{"name": "small", "when": when, "level": "reclaimed_cores"}]}}
    pod = o.pod(containers=[o.container() | {"resources": {"limits": {"cpu": 0.5}}}])
    result = offline.json("mutate", given=[pod], config=config)
    assert annotations(result)[o.LEVEL] == "reclaimed_cores" and result["spec"] == pod["spec"]
    assert "rule small" in offline.text("explain", cluster=NODES, given=[o.workload("Deployment", pod)], config=config)


def test_a_high_first_ordinal_is_valid_and_the_limit_on_replicas_is_for_the_whole_input(offline):
    workers = o.statefulset(o.worker(), 2)
    workers["spec"]["ordinals"] = {"start": 200_000}
    assert offline.counts(NODES, workers) == [(2, 2)]
    many = [o.workload("Deployment", o.pod(f"d{n}"), 150_000) for n in range(40)]
    for command in ("plan", "explain"):
        assert "6,000,000 replicas together" in offline.text(command, cluster=NODES, given=many, status=2)
