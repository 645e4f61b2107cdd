"""The fields, labels and annotations that the model reads, or knows to be harmless. It names any other as not checked.

A field is listed by its path. That covers all below it, unless some of that is listed too. `*` stands for any key.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from webhook.domain.errors import printable
from webhook.domain.objects import ReadOnlyJson, dig

Tree = dict[str, "Tree"]


def _tree(names: str, **below: Tree) -> Tree:
    return {name: {} for name in names.split()} | below


_CONTAINER = _tree(
    "name image command args workingDir ports envFrom env resizePolicy restartPolicy restartPolicyRules volumeMounts "
    "volumeDevices livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy "
    "imagePullPolicy securityContext stdin stdinOnce tty",
    resources=_tree("requests limits claims"),
)
_POD = _tree(
    "volumes ephemeralContainers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy "
    "nodeSelector serviceAccountName serviceAccount automountServiceAccountToken nodeName hostNetwork hostPID hostIPC "
    "shareProcessNamespace securityContext imagePullSecrets hostname hostnameOverride subdomain schedulerName "
    "hostAliases priorityClassName priority dnsConfig readinessGates runtimeClassName enableServiceLinks "
    "preemptionPolicy overhead setHostnameAsFQDN os hostUsers schedulingGates resourceClaims",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_tree("requests limits"),
    affinity=_tree("nodeAffinity podAffinity podAntiAffinity"),
    tolerations=_tree("key operator value effect tolerationSeconds"),
    topologySpreadConstraints=_tree(
        "maxSkew topologyKey whenUnsatisfiable labelSelector minDomains nodeAffinityPolicy nodeTaintsPolicy "
        "matchLabelKeys"
    ),
)

_REPLICATED = "replicas selector template minReadySeconds revisionHistoryLimit "
_ROLLING = _tree("type", rollingUpdate=_tree("maxUnavailable maxSurge"))
_STATEFUL = _REPLICATED + (
    "serviceName volumeClaimTemplates podManagementPolicy persistentVolumeClaimRetentionPolicy ordinals reserveOrdinals"
)
_IN_PLACE = "maxUnavailable partition podUpdatePolicy inPlaceUpdateStrategy minReadySeconds"
_STATEFUL_SET = _tree(_STATEFUL, updateStrategy=_tree("type", rollingUpdate=_tree(_IN_PLACE)))
_DAEMON_SET = _tree(_REPLICATED, updateStrategy=_ROLLING)
_JOB = _tree(
    "template parallelism completions completionMode activeDeadlineSeconds backoffLimit backoffLimitPerIndex "
    "maxFailedIndexes podFailurePolicy successPolicy selector manualSelector ttlSecondsAfterFinished suspend "
    "podReplacementPolicy"
)
_JOB_TEMPLATE = _tree("metadata", spec=_JOB)
_SCHEDULE = (
    "schedule timeZone startingDeadlineSeconds concurrencyPolicy suspend successfulJobsHistoryLimit "
    "failedJobsHistoryLimit"
)
_BROADCAST = _tree("template completionPolicy failurePolicy")
_RAY_GROUP = "template rayStartParams "
_RAY = _tree(
    "rayVersion enableInTreeAutoscaling headServiceAnnotations suspend",
    headGroupSpec=_tree(_RAY_GROUP + "serviceType headService enableIngress"),
    workerGroupSpecs=_tree(_RAY_GROUP + "groupName replicas minReplicas maxReplicas numOfHosts suspend"),
)
_ROLES = {"*": _tree("replicas template restartPolicy")}
_KUBEFLOW = _tree(
    "elasticPolicy nprocPerNode slotsPerWorker sshAuthMountPath mpiImplementation successPolicy mainContainer",
    runPolicy=_tree("cleanPodPolicy ttlSecondsAfterFinished activeDeadlineSeconds backoffLimit suspend"),
    **{f"{each}ReplicaSpecs": _ROLES for each in ("pytorch", "tf", "mpi", "xgb", "paddle", "jax", "mx")},
)
_CLONE_UPDATE = "type maxUnavailable maxSurge inPlaceUpdateStrategy podUpdatePolicy"
_RUNTIME = _tree(
    "replicas tieredstore podMetadata labels volumes volumeClaimTemplates master jobMaster jobWorker fuse initFuse "
    "client initUsers alluxioVersion jindoVersion juicefsVersion data disablePrometheus hadoopConfig imagePullSecrets "
    "jvmOptions management properties runAs cleanCachePolicy logConfig networkmode secret user configs osAdvise "
    "profileName runtimeClassName options",
    worker=_tree(
        "enabled disabled replicas resources nodeSelector tolerations networkMode podMetadata labels ports properties "
        "options volumeMounts tieredStore env args jvmOptions image imageTag imagePullPolicy imagePullSecrets version "
        "runtimeVersion livenessProbe readinessProbe"
    ),
)
# By API group and kind, or by group alone: the fields of `spec`.
_SPECS: dict[tuple[str, str], Tree] = {
    ("", "ReplicationController"): _tree(_REPLICATED),
    ("apps", "ReplicaSet"): _tree(_REPLICATED),
    ("apps", "Deployment"): _tree(_REPLICATED + "progressDeadlineSeconds", strategy=_ROLLING),
    ("apps", "StatefulSet"): _STATEFUL_SET,
    ("apps", "DaemonSet"): _DAEMON_SET,
    ("batch", "Job"): _JOB,
    ("batch", "CronJob"): _tree(_SCHEDULE, jobTemplate=_JOB_TEMPLATE),
    ("data.fluid.io", ""): _RUNTIME,
    ("workload.fluid.io", ""): _STATEFUL_SET,
    ("jobset.x-k8s.io", ""): _tree(
        "network successPolicy failurePolicy suspend coordinator ttlSecondsAfterFinished",
        replicatedJobs=_tree("name groupName replicas", template=_JOB_TEMPLATE),
    ),
    ("leaderworkerset.x-k8s.io", ""): _tree(
        "replicas rolloutStrategy startupPolicy networkConfig",
        leaderWorkerTemplate=_tree("size leaderTemplate workerTemplate restartPolicy volumeClaimTemplates"),
    ),
    ("ray.io", "RayCluster"): _RAY,
    ("ray.io", "RayJob"): _tree(
        "entrypoint runtimeEnvYAML metadata jobId submissionMode submitterPodTemplate shutdownAfterJobFinishes "
        "ttlSecondsAfterFinished activeDeadlineSeconds backoffLimit suspend",
        rayClusterSpec=_RAY,
    ),
    ("ray.io", "RayService"): _tree("serveConfigV2 serveService", rayClusterConfig=_RAY),
    ("kubeflow.org", ""): _KUBEFLOW,
    ("batch.volcano.sh", ""): _tree(
        "schedulerName policies plugins maxRetry ttlSecondsAfterFinished",
        tasks=_tree("name replicas template policies maxRetry"),
    ),
    ("argoproj.io", "Rollout"): _tree(
        _REPLICATED + "progressDeadlineSeconds progressDeadlineAbort rollbackWindow",
        strategy=_tree(
            "",
            blueGreen=_tree("activeService previewService autoPromotionEnabled autoPromotionSeconds"),
            canary=_tree(
                "maxSurge maxUnavailable canaryService stableService trafficRouting dynamicStableScale",
                steps=_tree("setWeight pause"),
            ),
        ),
    ),
    ("apps.kruise.io", "CloneSet"): _tree(
        _REPLICATED + "volumeClaimTemplates", updateStrategy=_tree(_CLONE_UPDATE, rollingUpdate=_tree(_CLONE_UPDATE))
    ),
    ("apps.kruise.io", "StatefulSet"): _STATEFUL_SET,
    ("apps.kruise.io", "DaemonSet"): _DAEMON_SET,
    ("apps.kruise.io", "BroadcastJob"): _BROADCAST,
    ("apps.kruise.io", "AdvancedCronJob"): _tree(
        _SCHEDULE,
        template=_tree("", jobTemplate=_JOB_TEMPLATE, broadcastJobTemplate=_tree("metadata", spec=_BROADCAST)),
    ),
    ("apps.kruise.io", "UnitedDeployment"): _tree(_REPLICATED + "topology updateStrategy"),
}
_KUBERNETES = ("", "apps", "batch")
# A key with no prefix is its user's own. These tools' keys are only notes.
_NOTES = re.compile(
    r"[^/]*$|(app\.kubernetes\.io|kubectl\.kubernetes\.io|(meta\.)?helm\.sh|argocd\.argoproj\.io|[a-z.]*fluxcd\.io"
    r"|prometheus\.io|berth\.dev)/|kubernetes\.io/(description|change-cause)$|.*exclusive-topology$"
)
# Kubernetes' own controllers and scheduler read no label, but batch systems watch for theirs on any object.
_BATCH_SYSTEMS = re.compile(
    r"([a-z.-]*\.)?(volcano\.sh|yunikorn\.apache\.org|koordinator\.sh|run\.ai|kai\.scheduler|kueue\.x-k8s\.io"
    r"|scheduling\.[a-z.-]*k8s\.io)/|.*/.*(queue|pod-?group|gang)"
)


def _unknown(value: Any, tree: Tree, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _unknown(each, tree, path)
    elif isinstance(value, dict):
        for name, member in value.items():
            below = tree.get(name, tree.get("*"))
            if below:
                yield from _unknown(member, below, f"{path}.{name}")
            elif below is None and member not in (None, False, "", [], {}):
                yield f"the field {printable(f'{path}.{name}')}"


@lru_cache(maxsize=4096)
def _may_act(key: str, has_an_operator: bool) -> bool:
    return not _NOTES.match(key) if has_an_operator else bool(_BATCH_SYSTEMS.match(key))


def _keys(obj: ReadOnlyJson, has_an_operator: bool) -> Iterator[str]:
    for field in ("labels", "annotations"):
        stated = dig(obj, "metadata", field)
        for key in stated if isinstance(stated, dict) else ():
            if _may_act(key, has_an_operator):
                is_kueues = key.startswith("kueue.x-k8s.io/")
                yield "whether Kueue admits it" if is_kueues else f"the {field[:-1]} {printable(key)}"


def unknown_in_pod(pod: ReadOnlyJson) -> Iterator[str]:
    yield from _unknown(pod.get("spec"), _POD, "spec")
    yield from _keys(pod, has_an_operator=False)


def unknown_in_workload(obj: ReadOnlyJson, group: str) -> list[str]:
    """Beside its pod templates. An operator may act on any label or annotation of its objects."""
    tree = _SPECS.get((group, obj["kind"])) or _SPECS.get((group, ""))
    found = _unknown(obj.get("spec"), tree, "spec") if tree else ()
    return list(dict.fromkeys([*found, *_keys(obj, group not in _KUBERNETES)]))
