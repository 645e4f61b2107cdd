"""The pods of JobSet, LeaderWorkerSet, Ray, Kubeflow, Volcano, Argo Rollouts and OpenKruise."""

from webhook.domain.json_edits import Path
from webhook.domain.objects import Json
from webhook.workloads import kubernetes
from webhook.workloads.fields import count, flag, maps, paths, section, strings, text
from webhook.workloads.kubernetes import TEMPLATE, job_at, rolling
from webhook.workloads.pod_set import PodSet, Rollout

_OWN_UPDATE = Rollout(not_checked="room during the update; the count is for the time after it")


def _exclusive_topology(obj: Json) -> list[str]:
    wanted = any(key.endswith("exclusive-topology") for key in strings(obj, "metadata", "annotations"))
    return ["the affinity that exclusive-topology adds"] * wanted


def job_set(obj: Json) -> list[PodSet]:
    return [
        job_at(obj, (*path, "template", "spec"), count(obj, *path, "replicas", default=1))._replace(
            part=text(obj, *path, "name"),
            labels={"jobset.sigs.k8s.io/replicatedjob-name": text(obj, *path, "name")},
            not_checked=_exclusive_topology(obj) or _exclusive_topology(section(obj, *path, "template")),
        )
        for path in paths(obj, "spec", "replicatedJobs")
    ]


def leader_worker_set(obj: Json) -> list[PodSet]:
    group = "spec", "leaderWorkerTemplate"
    groups, size = count(obj, "spec", "replicas", default=1), count(obj, *group, "size", default=1)
    everyone = PodSet(
        obj,
        (*group, "workerTemplate"),
        groups * size,
        owner=("apps/v1", "StatefulSet"),
        rollout=_OWN_UPDATE,
        not_checked=_exclusive_topology(obj)
        + ["its volumeClaimTemplates"] * bool(maps(obj, *group, "volumeClaimTemplates")),
    )
    if not section(obj, *group, "leaderTemplate"):
        return [everyone]
    leader = {"leaderworkerset.sigs.k8s.io/worker-index": "0"}
    return [
        everyone._replace(path=(*group, "leaderTemplate"), replicas=groups, part="leader", labels=leader),
        everyone._replace(replicas=groups * max(size - 1, 0), part="worker", other_than=leader),
    ]


def ray(obj: Json) -> list[PodSet]:
    field = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}.get(obj["kind"])
    spec: Path = ("spec", field) if field else ("spec",)
    not_checked = ["Ray's autoscaler, and the workers that it adds"] * flag(obj, *spec, "enableInTreeAutoscaling")
    head = PodSet(
        obj,
        (*spec, "headGroupSpec", "template"),
        1,
        part="head",
        labels={"ray.io/node-type": "head"},
        owner=(obj["apiVersion"], "RayCluster"),
        # A RayService starts a second cluster, and then switches to it.
        rollout=Rollout(all_first=True) if obj["kind"] == "RayService" else kubernetes.ON_DELETE,
        not_checked=not_checked,
    )
    found = [head] if section(obj, *head.path) else []
    for path in paths(obj, *spec, "workerGroupSpecs"):
        wanted = max(count(obj, *path, "replicas", default=0), count(obj, *path, "minReplicas", default=0))
        wanted = min(wanted, count(obj, *path, "maxReplicas", default=wanted))
        pods = 0 if flag(obj, *path, "suspend") else wanted * count(obj, *path, "numOfHosts", default=1)
        name = text(obj, *path, "groupName") or f"group {path[-1]}"
        labels = {"ray.io/node-type": "worker", "ray.io/group": text(obj, *path, "groupName")}
        found.append(head._replace(path=(*path, "template"), replicas=pods, part=name, labels=labels))
    if obj["kind"] == "RayJob" and text(obj, "spec", "submissionMode") in ("", "K8sJobMode"):
        submitter = PodSet(obj, ("spec", "submitterPodTemplate"), 1, "submitter", owner=kubernetes.JOB)
        if section(obj, *submitter.path):
            found.append(submitter._replace(other_than={"ray.io/is-ray-node": "yes"}))
        elif found:
            found[0] = found[0]._replace(not_checked=[*not_checked, "the pod that submits the job"])
    return found


def kubeflow_job(obj: Json) -> list[PodSet]:
    label = "job-role" if obj["kind"] == "MPIJob" else "replica-type"
    scales = ["the workers that elasticPolicy adds"] * bool(section(obj, "spec", "elasticPolicy"))
    return [
        PodSet(
            obj,
            ("spec", field, role, "template"),
            count(obj, "spec", field, role, "replicas", default=int((obj["kind"], role) != ("MPIJob", "Worker"))),
            role,
            {f"training.kubeflow.org/{label}": role.lower()},
            not_checked=scales,
        )
        for field in section(obj, "spec")
        if field.endswith("ReplicaSpecs")
        for role in section(obj, "spec", field)
    ]


def volcano_job(obj: Json) -> list[PodSet]:
    found = []
    for path in paths(obj, "spec", "tasks"):
        name = text(obj, *path, "name") or f"default{path[-1]}"
        pods = PodSet(obj, (*path, "template"), count(obj, *path, "replicas", default=0), name)
        scheduler = text(obj, "spec", "schedulerName") or "volcano"
        found.append(pods._replace(labels={"volcano.sh/task-spec": name}, scheduler=scheduler))
    return found


def argo_rollout(obj: Json) -> list[PodSet]:
    if not section(obj, *TEMPLATE):  # It takes its template from a Deployment, by workloadRef.
        return []
    canary = "spec", "strategy", "canary"
    rollout = rolling(obj, *canary, unavailable="25%", surge="25%")
    keeps_stable = section(obj, *canary, "trafficRouting") and not flag(obj, *canary, "dynamicStableScale")
    if keeps_stable or section(obj, "spec", "strategy", "blueGreen"):
        rollout = Rollout(all_first=True)
    (pods,) = kubernetes.replica_set(obj)
    return [pods._replace(owner=kubernetes.REPLICA_SET, revision_label="rollouts-pod-template-hash", rollout=rollout)]


def clone_set(obj: Json) -> list[PodSet]:
    strategy: tuple[str, ...] = "spec", "updateStrategy"
    if section(obj, *strategy, "rollingUpdate"):  # From v1beta1.
        strategy += ("rollingUpdate",)
    rollout = rolling(obj, *strategy, unavailable="20%", surge=0)
    if text(obj, "spec", "updateStrategy", "type") == "OnDelete":
        rollout = kubernetes.ON_DELETE
    volumes = ["its volumeClaimTemplates"] * bool(maps(obj, "spec", "volumeClaimTemplates"))
    return [kubernetes.replica_set(obj)[0]._replace(rollout=rollout, not_checked=volumes)]


def broadcast_job(obj: Json) -> list[PodSet]:
    return [PodSet(obj, TEMPLATE, on_every_node=True)]


def advanced_cron_job(obj: Json) -> list[PodSet]:
    broadcast = (*TEMPLATE, "broadcastJobTemplate", *TEMPLATE)
    if section(obj, *broadcast):
        return [PodSet(obj, broadcast, owner=(obj["apiVersion"], "BroadcastJob"), on_every_node=True)]
    return [job_at(obj, (*TEMPLATE, "jobTemplate", "spec"))]


def united_deployment(obj: Json) -> list[PodSet]:
    subsets = paths(obj, "spec", "topology", "subsets")
    replicas = count(obj, "spec", "replicas", default=None)
    if replicas is None:
        stated = (section(obj, *path).get("replicas") for path in subsets)
        replicas = sum(each for each in stated if type(each) is int and each > 0)
    not_checked = ["how its pods are divided among its subsets, and the subsets' own nodes and patches"]
    return [
        PodSet(obj, (*TEMPLATE, field, *TEMPLATE), replicas, rollout=_OWN_UPDATE, not_checked=not_checked)
        for field in section(obj, *TEMPLATE)
        if section(obj, *TEMPLATE, field)
    ]
