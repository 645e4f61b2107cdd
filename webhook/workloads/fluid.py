"""The StatefulSet, the PVC and the PersistentVolume that Fluid makes from a Dataset and its runtime."""

import uuid
from collections.abc import Callable

from webhook.apiserver import kinds
from webhook.apiserver.kinds import Kind
from webhook.domain import affinity, keys
from webhook.domain.datasets import (
    CACHE_PREFIX,
    FUSE_PREFIX,
    RUNTIME_KINDS,
    Dataset,
    Placement,
    node_label,
    read_dataset,
    read_runtime,
)
from webhook.domain.errors import quoted
from webhook.domain.objects import Json, dig
from webhook.workloads import kubernetes
from webhook.workloads.fields import flag, section, text
from webhook.workloads.fluid_memory import FluidRefuses
from webhook.workloads.fluid_workers import RUNTIMES, Sources, Worker
from webhook.workloads.pod_set import PodSet

# Finds an object by kind, namespace and name: among the manifests, or else in the cluster.
Find = Callable[[Kind, str, str], Json | None]
_PROFILES = {
    "ThinRuntime": (kinds.THIN_PROFILE, "profileName"),
    "CacheRuntime": (kinds.CACHE_CLASS, "runtimeClassName"),
}
_TYPES = {kind: name for name, kind in RUNTIME_KINDS.items()}


def _dataset_of(runtime: Json, namespace: str, find: Find) -> Json | None:
    """A Dataset that is yet to be created gets a made-up UID, since long names are replaced by it."""
    name = text(runtime, "metadata", "name")
    if (found := find(kinds.DATASET, namespace, name)) is None:
        return None
    uid = dig(found, "metadata", "uid") or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{name}"))
    return found | {"metadata": found["metadata"] | {"namespace": namespace, "uid": uid}}


def workers_of(runtime: Json, namespace: str, find: Find) -> list[PodSet]:
    kind, name = runtime["kind"], text(runtime, "metadata", "name")
    not_checked, profile = [], None
    if (stored := _dataset_of(runtime, namespace, find)) is None:
        not_checked.append(f"its Dataset {quoted(name)}, which was not found; it was taken to be Exclusive")
        stored = {"metadata": {"namespace": namespace, "name": name, "uid": "unknown"}}
    if kind in _PROFILES:
        profile_kind, field = _PROFILES[kind]
        if (profile := find(profile_kind, "", profile_name := text(runtime, "spec", field))) is None:
            not_checked.append(f"what its {profile_kind.name} {quoted(profile_name)} adds, which was not found")
    refusals = []
    try:
        worker = RUNTIMES[kind][1](Sources(runtime, stored, profile or {}))
    except FluidRefuses as cause:
        refusals.append(f"invalid_runtime: Fluid would make no workers: {cause}")
        worker = Worker(
            {"metadata": {"labels": {}, "annotations": {}}, "spec": {"containers": [{"name": "worker"}]}}, 1
        )
    if _master_needs_room(runtime, profile or {}):
        not_checked.append("room for the runtime's master")
    (pods,) = kubernetes.stateful_set(_stateful_set(runtime, read_dataset(stored), worker))
    return [
        pods._replace(
            made_by=kind,
            allocates_ports=worker.allocates_ports,
            refusals=refusals,
            warnings=[
                *(f"Fluid gives this runtime's workers only cpu and memory, not {each}" for each in worker.dropped),
                *(
                    f"Fluid up to 1.0.8 gives this runtime's workers only cpu and memory. {each} is counted here, but "
                    "they get it only if you also set it on their StatefulSet, with `kubectl set resources`"
                    for each in worker.dropped_by_release
                ),
            ],
            not_checked=not_checked if worker.replicas else [],
        )
    ]


def _master_needs_room(runtime: Json, profile: Json) -> bool:
    """A master that asks for nothing fits wherever a worker does."""
    if flag(runtime, "spec", "master", "disabled"):
        return False
    stated = (
        section(runtime, "spec", part, field)
        for part in ("master", "jobMaster")
        for field in ("resources", "nodeSelector")
    )
    medium = dig(runtime, "spec", "tieredstore", "levels", -1, "mediumtype")
    return (
        any(stated)
        or bool(section(profile, "topology", "master"))
        or (runtime["kind"] == "JindoRuntime" and medium == "MEM")  # Fluid then sizes the master too.
    )


def _stateful_set(runtime: Json, dataset: Dataset, worker: Worker) -> Json:
    kind, app = runtime["kind"], RUNTIMES[runtime["kind"]][0]
    name = f"{dataset.name}{'-jindofs' * (kind == 'JindoRuntime')}-worker"
    own = {keys.DATASET: dataset.id, keys.PLACEMENT: dataset.placement.value}
    metadata, spec = worker.template["metadata"], worker.template["spec"]
    if app:
        own |= {"app": app, "release": dataset.name, "heritage": "Helm", "role": f"{app}-worker"}
        own |= {"app.kubernetes.io/name": app, "app.kubernetes.io/instance": dataset.name}
        own |= {
            "app.kubernetes.io/managed-by": "Helm",
            "fluid.io/managed-by": "fluid",
            "fluid.io/dataset-id": dataset.id,
        }
        no_sidecar = {"sidecar.istio.io/inject": "false"}
        if kind == "VineyardRuntime":
            del own[keys.PLACEMENT]
        labels = (own if kind in ("VineyardRuntime", "JindoRuntime") else own | no_sidecar) | metadata["labels"]
        metadata = {"labels": labels, "annotations": no_sidecar | metadata["annotations"]}
    else:
        selector = {"cacheruntime.fluid.io/name": dataset.name, "cacheruntime.fluid.io/component-name": name}
        metadata, own = metadata | {"labels": metadata["labels"] | own | selector}, selector
    owner = {"apiVersion": runtime["apiVersion"], "kind": kind, "name": dataset.name, "controller": True}
    return {
        "apiVersion": "apps/v1" if app else "workload.fluid.io/v1alpha1",
        "kind": "StatefulSet" if app else "AdvancedStatefulSet",
        "metadata": {"name": name, "namespace": dataset.namespace, "labels": own, "ownerReferences": [owner]},
        "spec": {
            "replicas": worker.replicas,
            "updateStrategy": {"type": "RollingUpdate" if kind in ("EFCRuntime", "CacheRuntime") else "OnDelete"},
            "template": {"metadata": metadata, "spec": spec | {"affinity": _affinity(kind, dataset, spec)}},
            "volumeClaimTemplates": list(worker.claim_templates),
        },
    }


def _affinity(kind: str, dataset: Dataset, spec: Json) -> Json:
    """Fluid's own rules, added to any that a CacheRuntimeClass has. Vineyard's workers get none."""
    if kind == "VineyardRuntime":
        return {}
    nodes, pods = (dict(section(spec, "affinity", field)) for field in ("nodeAffinity", "podAntiAffinity"))

    def add(rules: Json, field: str, term: Json) -> None:
        rules[field] = [*(rules.get(field) or ()), term]

    is_shared = dataset.placement is Placement.SHARED
    add(pods, affinity.REQUIRED, affinity.AVOID_EXCLUSIVE if is_shared else affinity.AVOID_WORKERS)
    if is_shared and kind != "EFCRuntime":
        add(pods, affinity.PREFERRED, affinity.SPREAD_WORKERS)
    fuse = node_label(FUSE_PREFIX, dataset.id, dataset.uid) or ""
    add(nodes, affinity.PREFERRED, affinity.node_preference(100, affinity.is_in(fuse, "true")))
    if dataset.node_terms:
        terms = [
            affinity.clean_term({part: [*(own.get(part) or ()), *term.get(part, ())] for part in affinity.TERM_PARTS})
            for own in dig(nodes, affinity.REQUIRED, "nodeSelectorTerms") or [{}]
            for term in dataset.node_terms
        ]
        nodes[affinity.REQUIRED] = {"nodeSelectorTerms": terms}
    return section(spec, "affinity") | {"nodeAffinity": nodes, "podAntiAffinity": pods}


def objects_made_for(runtime: Json, namespace: str, find: Find) -> list[Json]:
    """The Dataset as it is once bound, with its PVC and its volume. Nothing if it is bound already, or missing."""
    stored = _dataset_of(runtime, namespace, find)
    if stored is None or (dataset := read_dataset(stored)).bound:
        return []
    volume_name = f"{namespace}-{dataset.name}"
    labels = {node_label(CACHE_PREFIX, dataset.id, dataset.uid): "true"}
    claim = {
        "metadata": {"namespace": namespace, "name": dataset.name, "labels": labels},
        "spec": {"volumeName": volume_name},
    }
    clients = [affinity.is_in(*pair) for pair in read_runtime(runtime).client_selector.items()]
    nodes = {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": clients}]}}} if clients else {}
    volume = {"metadata": {"name": volume_name}, "spec": {"storageClassName": "fluid", **nodes}}
    return [
        stored | {"status": {"phase": "Bound", "runtimes": [{"type": _TYPES[runtime["kind"]]}]}},
        {"apiVersion": "v1", "kind": kinds.PVC.name, **claim},
        {"apiVersion": "v1", "kind": kinds.VOLUME.name, **volume},
    ]
