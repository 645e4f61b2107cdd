"""Finds the pods of any manifest, or says why it cannot."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from webhook.domain import keys, schemas
from webhook.domain.errors import BadInput
from webhook.domain.json_edits import Path
from webhook.domain.objects import Json, dig, group_of
from webhook.workloads import fluid, kubernetes, operators
from webhook.workloads.fields import count
from webhook.workloads.fluid_workers import RUNTIMES
from webhook.workloads.known import unknown_in_workload
from webhook.workloads.pod_set import PodSet

_KUBEFLOW_JOBS = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob", "MXJob")
_READERS: dict[tuple[str, str], Callable[[Json], list[PodSet]]] = {
    ("", "Pod"): kubernetes.pod,
    ("", "ReplicationController"): kubernetes.replica_set,
    ("apps", "ReplicaSet"): kubernetes.replica_set,
    ("apps", "Deployment"): kubernetes.deployment,
    ("apps", "StatefulSet"): kubernetes.stateful_set,
    ("apps", "DaemonSet"): kubernetes.daemon_set,
    ("batch", "Job"): kubernetes.job,
    ("batch", "CronJob"): kubernetes.cron_job,
    ("workload.fluid.io", "AdvancedStatefulSet"): kubernetes.stateful_set,
    ("jobset.x-k8s.io", "JobSet"): operators.job_set,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): operators.leader_worker_set,
    **{("ray.io", kind): operators.ray for kind in ("RayCluster", "RayJob", "RayService")},
    **{("kubeflow.org", kind): operators.kubeflow_job for kind in _KUBEFLOW_JOBS},
    ("batch.volcano.sh", "Job"): operators.volcano_job,
    ("argoproj.io", "Rollout"): operators.argo_rollout,
    ("apps.kruise.io", "CloneSet"): operators.clone_set,
    ("apps.kruise.io", "StatefulSet"): kubernetes.stateful_set,
    ("apps.kruise.io", "DaemonSet"): kubernetes.daemon_set,
    ("apps.kruise.io", "BroadcastJob"): operators.broadcast_job,
    ("apps.kruise.io", "AdvancedCronJob"): operators.advanced_cron_job,
    ("apps.kruise.io", "UnitedDeployment"): operators.united_deployment,
}
# An object of any other group may make pods. Each name stands for its subgroups too.
_GROUPS_WITHOUT_PODS = (
    *(f"{name}.k8s.io" for name in ("admissionregistration", "apiextensions", "apiregistration", "apiserver")),
    *(f"{name}.k8s.io" for name in ("authorization", "certificates", "config", "coordination", "discovery", "events")),
    *(f"{name}.k8s.io" for name in ("networking", "node", "resource", "scheduling", "storage")),
    *("apps", "autoscaling", "batch", "policy", "kueue.x-k8s.io", "secrets-store.csi.x-k8s.io"),
    *("kyverno.io", "gatekeeper.sh", "cert-manager.io", "external-secrets.io", "bitnami.com", "grafana.app"),
    *("networking.istio.io", "security.istio.io", "traefik.io", "cilium.io", "projectcalico.org", "berth.dev"),
    *("karpenter.sh", "scheduling.volcano.sh", "route.openshift.io", "katalyst.kubewharf.io"),
)
_KINDS_WITHOUT_PODS = {
    *((keys.FLUID_GROUP, kind) for kind in ("Dataset", "CacheRuntimeClass", "ThinRuntimeProfile")),
    *(("monitoring.coreos.com", kind) for kind in ("ServiceMonitor", "PodMonitor", "PrometheusRule", "Probe")),
}
USUAL_TEMPLATES = (kubernetes.TEMPLATE, ("spec", "jobTemplate", *kubernetes.TEMPLATE), ("template",))


class Reading(NamedTuple):
    pod_sets: list[PodSet]
    templates: list[PodSet]  # Those of a kind that is not known. They can be admitted, but not counted.
    not_expanded: str = ""  # Why the object may make pods that are not in `pod_sets`.


def is_runtime(obj: Json) -> bool:
    return obj["kind"] in RUNTIMES and group_of(obj["apiVersion"]) == keys.FLUID_GROUP


def read_workload(obj: Json, default_namespace: str, find: fluid.Find) -> Reading:
    """Raises BadInput. The templates themselves are not checked."""
    group, kind = group_of(obj["apiVersion"]), obj["kind"]
    if (group, kind) == ("", "PodTemplate"):
        return _with_templates([PodSet(obj, ("template",), 1)], obj)
    if (group, kind) not in _READERS and _makes_no_pods(group, kind):
        return Reading([], [])
    schemas.parse(schemas.Object, obj)
    if is_runtime(obj):
        if not dig(obj, "metadata", "name"):
            raise BadInput(f"{kind}: metadata.name is missing")
        workers = fluid.workers_of(obj, dig(obj, "metadata", "namespace") or default_namespace, find)
        return Reading(_with_unknown(workers, obj), [])
    if reader := _READERS.get((group, kind)):
        return _with_templates(reader(obj), obj)
    templates = [PodSet(obj, path) for path in _templates_at_any_depth(obj)]
    if len(templates) == 1 and templates[0].path in USUAL_TEMPLATES:
        replicas = count(obj, *templates[0].path[:-1], "replicas", default=None)
        guess = f"how many pods a {kind} makes; it was taken to have spec.replicas"
        return Reading([templates[0]._replace(replicas=replicas, not_checked=[guess])], [])
    why = "Berth does not know how many it makes" if templates else "Berth does not know this kind, which may make some"
    return Reading([], templates, why)


def not_expanded_json(obj: Json, default_namespace: str, reading: Reading) -> Json:
    name = f"{dig(obj, 'metadata', 'namespace') or default_namespace}/{PodSet(obj, ()).name}"
    return {"kind": obj["kind"], "name": name, "reason": reading.not_expanded}


def describe_not_expanded(entry: Json) -> str:
    return f"the pods of {entry['kind']} {entry['name']}: {entry['reason']}"


def _makes_no_pods(group: str, kind: str) -> bool:
    listed = any(f".{group}".endswith(f".{each}") for each in _GROUPS_WITHOUT_PODS)
    return not group or listed or (group, kind) in _KINDS_WITHOUT_PODS


def _with_unknown(pod_sets: list[PodSet], obj: Json) -> list[PodSet]:
    unknown = unknown_in_workload(obj, group_of(obj["apiVersion"]))
    return [each._replace(not_checked=[*each.not_checked, *unknown]) for each in pod_sets]


def _with_templates(pod_sets: list[PodSet], obj: Json) -> Reading:
    whole = [each for each in pod_sets if not each.path or dig(each.template, "spec", "containers") is not None]
    is_complete = whole and len(whole) == len(pod_sets)
    return Reading(
        _with_unknown(whole, obj), [], "" if is_complete else "a pod template is missing, or has no containers"
    )


def _templates_at_any_depth(value: Any, path: Path = ()) -> Iterator[Path]:
    containers = dig(value, "spec", "containers")
    if path and containers is not None and (isinstance(containers, list) or path[-1] == "template"):
        yield path
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            if (*path, step) != ("status",):
                yield from _templates_at_any_depth(member, (*path, step))
