"""What `plan` and `check` count as Kubernetes does, and what they name because they do not know it."""

import pytest

from tests.harness import objects as o
from tests.process.test_workloads import JOB, NODES, RAY, T, manifest
from webhook.workloads.reader import read_workload

SMALL = {"spec": {"containers": [o.container()]}}


def with_metadata(obj, **fields):
    return obj | {"metadata": obj["metadata"] | fields}


def resized_to(cpu):
    pod = o.owned(o.with_cpu(o.pod("w-0", nodeName="large"), cpu))
    return with_metadata(pod, generation=2)


def test_the_replacement_of_a_resized_pod_has_its_templates_size(offline):
    cluster = [o.node("large", cpu="8"), o.node("spare", cpu="4"), resized_to("2")]
    drain = "plan", "--without", "large"
    for cpu, verdict in (("8", "Not everything fits."), ("4", "Everything fits.")):
        stored = o.statefulset(o.with_cpu(o.pod("w"), cpu))
        assert offline.text(*drain, cluster=[*cluster, stored], status=int(cpu == "8")).splitlines()[-1] == verdict
    assert "may have been resized" in offline.text(*drain, cluster=cluster).splitlines()[-1]


@pytest.mark.parametrize(
    ("spec", "allocated", "actual", "reason", "fitting"),
    [
        ("1", "3", "3", None, 1),
        ("3", "1", "1", "Deferred", 1),
        ("9", "1", "1", "Infeasible", 3),
        ("1", "2", "1", None, 2),
    ],
)
def test_a_pod_that_is_being_resized_takes_what_the_scheduler_counts(offline, spec, allocated, actual, reason, fitting):
    state = {"name": "main", "allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": actual}}}
    conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}] * bool(reason)
    pod = resized_to(spec) | {"status": {"containerStatuses": [state], "conditions": conditions}}
    given = o.workload("Deployment", o.with_cpu(o.pod("web"), "1"), 4)
    assert offline.counts([o.node("large", cpu="4"), pod], given, status=1) == [(4, fitting)]


@pytest.mark.parametrize(
    ("resources", "said"),
    [
        ({"requests": {"cpu": "3"}, "limits": {"cpu": "2"}}, "exceeds its limit"),
        ({"limits": {o.BANDWIDTH: "5"}}, "only for a container"),
        ({"requests": {"cpu": "500m"}}, "less than its containers request"),
    ],
)
def test_pod_level_resources_that_the_api_server_refuses_are_refused(offline, resources, said):
    assert said in offline.text("check", "--strict", given=[o.with_cpu(o.pod(resources=resources), "1")], status=1)


ONE_RAY = {"headGroupSpec": {"template": SMALL}}
STAGES = [{"name": "a", "template": JOB}, {"name": "b", "template": JOB, "dependsOn": [{"name": "a"}]}]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (manifest("ray.io/v1 RayCluster", RAY | {"historyServerOptions": {"x": 1}}), "spec.historyServerOptions"),
        (
            with_metadata(manifest("ray.io/v1 RayCluster", ONE_RAY), labels={"volcano.sh/queue-name": "q"}),
            "label volcano.sh/queue-name",
        ),
        (with_metadata(manifest("ray.io/v1 RayCluster", ONE_RAY), labels={"ray.io/new": "x"}), "label ray.io/new"),
        (manifest("jobset.x-k8s.io/v1alpha2 JobSet", {"replicatedJobs": STAGES}), "replicatedJobs.dependsOn"),
        (o.pod(workloadRef={"name": "gang"}), "spec.workloadRef"),
        (o.pod(containers=[o.container() | {"future": 1}]), "spec.containers.future"),
        (o.pod(annotations={"scheduling.k8s.io/group-name": "g"}), "annotation scheduling.k8s.io/group-name"),
        (o.pod(topologySpreadConstraints=[o.spread("", "kubernetes.io/hostname", labelSelector={})]), "empty selector"),
    ],
)
def test_what_the_model_does_not_know_is_named(offline, given, named):
    verdict = offline.verdict(NODES, given)
    assert verdict.startswith("What was checked fits.") and named in verdict


def test_notes_and_a_users_own_labels_are_harmless(offline):
    labels = {"team": "a", "app.kubernetes.io/name": "b", "helm.sh/chart": "c"}
    given = (
        with_metadata(manifest("ray.io/v1 RayCluster", ONE_RAY), labels=labels),
        o.pod(labels={"example.com/a": "b"}),
    )
    assert offline.verdict(NODES, *given) == "Everything fits."


def test_an_mpi_job_has_no_worker_by_default(offline):
    job = manifest(
        "kubeflow.org/v2beta1 MPIJob", {"mpiReplicaSpecs": {"Launcher": {"template": T}, "Worker": {"template": T}}}
    )
    assert offline.counts(NODES, job) == [(1, 1), (0, 0)]


@pytest.mark.parametrize("strategy", [{"maxSurge": 2}, {"rollingUpdate": {"maxSurge": 2}}])
def test_a_clone_sets_surge_is_found_in_both_versions(strategy):
    given = manifest("apps.kruise.io/v1beta1 CloneSet", {"replicas": 5, "template": T, "updateStrategy": strategy})
    (pods,) = read_workload(given, "default", lambda *_: None).pod_sets
    assert pods.rollout.max_surge == 2 and not pods.not_checked


def test_one_pods_absurd_request_does_not_keep_a_cluster_from_being_read(offline):
    absurd = o.with_cpu(o.pod("absurd", "other"), "1e999")
    assert offline.counts([*NODES, absurd], o.pod()) == [(1, 1)]


def test_a_replacement_with_a_pod_level_limit_requests_what_its_containers_do(offline):
    limit = {"limits": {"cpu": "8"}}
    pod = o.owned(o.with_cpu(o.pod("w-0", nodeName="large", resources=limit | {"requests": {"cpu": "2"}}), "2"))
    cluster = [
        o.node("large", cpu="8"),
        o.node("spare", cpu="4"),
        pod,
        o.statefulset(o.with_cpu(o.pod("w", resources=limit), "2")),
    ]
    assert "Everything fits." in offline.text("plan", "--without", "large", cluster=cluster)
