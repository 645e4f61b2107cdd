"""The pods of Kubernetes' own workloads."""

from webhook.domain.json_edits import Path
from webhook.domain.objects import Json
from webhook.workloads.fields import count, count_or_percent, maps, text
from webhook.workloads.pod_set import PodSet, Rollout

TEMPLATE = ("spec", "template")
ON_DELETE = Rollout(not_checked="when its pods are replaced; the count is for the time when all of them have been")
JOB = "batch/v1", "Job"
REPLICA_SET = "apps/v1", "ReplicaSet"


def rolling(obj: Json, *path: str, unavailable: int | str, surge: int | str) -> Rollout:
    return Rollout(
        count_or_percent(obj, *path, "maxUnavailable", default=unavailable),
        count_or_percent(obj, *path, "maxSurge", default=surge),
    )


def pod(obj: Json) -> list[PodSet]:
    return [PodSet(obj, (), 1)]


def replica_set(obj: Json) -> list[PodSet]:
    return [PodSet(obj, TEMPLATE, count(obj, "spec", "replicas", default=None), rollout=ON_DELETE)]


def deployment(obj: Json) -> list[PodSet]:
    rollout = rolling(obj, "spec", "strategy", "rollingUpdate", unavailable="25%", surge="25%")
    if text(obj, "spec", "strategy", "type") == "Recreate":
        rollout = Rollout()
    return [replica_set(obj)[0]._replace(owner=REPLICA_SET, revision_label="pod-template-hash", rollout=rollout)]


def stateful_set(obj: Json) -> list[PodSet]:
    count(obj, "spec", "ordinals", "start", default=0)
    maps(obj, "spec", "volumeClaimTemplates")
    strategy = "spec", "updateStrategy"
    rollout = Rollout(count_or_percent(obj, *strategy, "rollingUpdate", "maxUnavailable", default=1))
    partition = count(obj, *strategy, "rollingUpdate", "partition", default=0)
    if partition or text(obj, *strategy, "type") == "OnDelete":
        rollout = ON_DELETE
    not_checked = ["reserveOrdinals"] if obj["spec"].get("reserveOrdinals") else []
    (pods,) = replica_set(obj)
    return [
        pods._replace(
            has_ordinals=True, revision_label="controller-revision-hash", rollout=rollout, not_checked=not_checked
        )
    ]


def daemon_set(obj: Json) -> list[PodSet]:
    strategy, rollout = ("spec", "updateStrategy"), Rollout()
    if text(obj, *strategy, "type") == "OnDelete":
        rollout = ON_DELETE
    elif count_or_percent(obj, *strategy, "rollingUpdate", "maxSurge", default=0) not in (0, "0%"):
        rollout = Rollout(all_first=True)  # Each node needs room for its old pod and its new one.
    return [PodSet(obj, TEMPLATE, on_every_node=True, rollout=rollout)]


def job_at(obj: Json, spec: Path, jobs: int = 1) -> PodSet:
    """`spec` is the path of a Job's spec."""
    parallelism = count(obj, *spec, "parallelism", default=1)
    at_once = min(parallelism, count(obj, *spec, "completions", default=parallelism))
    return PodSet(obj, (*spec, "template"), jobs * at_once, owner=JOB)


def job(obj: Json) -> list[PodSet]:
    return [job_at(obj, ("spec",))]


def cron_job(obj: Json) -> list[PodSet]:
    return [job_at(obj, ("spec", "jobTemplate", "spec"))]
