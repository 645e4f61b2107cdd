"""What Berth does to a pod and why, and where it would let the pod go."""

from webhook.admission.record import undo_edits
from webhook.admission.review import PodRequest, WorkloadRequest, decide, read_manifest
from webhook.admission.verdict import Verdict
from webhook.cluster.cache import ClusterCache
from webhook.cluster.reader import ClusterReader
from webhook.cluster.records import Pod, scheduler_message
from webhook.domain import fit, keys, schemas
from webhook.domain.fit import Occupant, Unschedulable, check_fit
from webhook.domain.objects import Json, ReadOnlyJson, annotations_of, dig
from webhook.expanders.chain import Chain
from webhook.expanders.fields import stored_name
from webhook.reports.preview import preview
from webhook.reports.status import dataset_name

_TEMPLATES = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"), ("template",))
_POD_OWNERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}


def template_path(obj: Json) -> tuple[str, ...] | None:
    """Where the object's pod is: () for a Pod, or None if it has no template. Raises BadInput."""
    schemas.parse(schemas.Object, obj)
    for path in [()] if obj["kind"] == "Pod" else _TEMPLATES:
        if not path or dig(obj, *path, "spec", "containers") is not None:
            schemas.parse(schemas.Pod, dig(obj, *path), ".".join(path))
            return path
    return None


def _pod_from(obj: ReadOnlyJson, path: tuple[str, ...], namespace: str) -> schemas.Pod:
    """The pod that the object is, or that its controller would create."""
    template = dig(obj, *path)
    metadata = {**(template.get("metadata") or {}), "namespace": namespace}
    if path:
        owner = {"apiVersion": obj["apiVersion"], "kind": _POD_OWNERS.get(obj["kind"], obj["kind"])}
        metadata |= {"name": dig(obj, "metadata", "name"), "ownerReferences": [owner]}
    return schemas.parse(schemas.Pod, {**template, "apiVersion": "v1", "kind": "Pod", "metadata": metadata})


def explain_manifest(chain: Chain, obj: Json, default_namespace: str, reader: ClusterReader) -> Json:
    """A StatefulSet is admitted first, and its pod is then made from the result, as in a cluster."""
    path, namespace = template_path(obj) or (), dig(obj, "metadata", "namespace") or default_namespace
    request = read_manifest(obj, namespace)
    stored = decide(chain, request, reader).result if isinstance(request, WorkloadRequest) else obj
    pod = _pod_from(stored, path, namespace)
    return _explain(pod, preview(chain, PodRequest(pod, namespace), reader), False, reader.cache)


def explain_existing(chain: Chain, obj: Json, reader: ClusterReader) -> Json:
    """The changes are those that today's config makes to the pod as its author wrote it."""
    pod = unbound = schemas.parse(schemas.Pod, obj)
    if dig(pod, "spec", "nodeName"):
        written = {*chain.config.network.bind_keys, keys.ALLOCATION}
        annotations = {key: value for key, value in annotations_of(pod).items() if key not in written}
        spec = {key: value for key, value in obj["spec"].items() if key != "nodeName"}
        unbound = schemas.parse(
            schemas.Pod, {**obj, "metadata": {**obj["metadata"], "annotations": annotations}, "spec": spec}
        )
    request = PodRequest(undo_edits(unbound).pod, dig(pod, "metadata", "namespace") or "default")
    return _explain(pod, decide(chain, request, reader), True, reader.cache)


def _holder(cache: ClusterCache, occupant: Occupant) -> str:
    pod = cache.pods.get(occupant.uid)
    title = f"{occupant.namespace}/{occupant.name}"
    if pod and pod.demand.placement:
        return f"Dataset {dataset_name(cache, pod.namespace, pod.dataset)} (pod {title})"
    return f"pod {title}"


def _holders(cache: ClusterCache, pod: Pod, node: str, unschedulable: Unschedulable) -> list[str]:
    info = cache.node_info_for(pod.priority, node, title=pod.title).without([pod.uid])
    if unschedulable.code == fit.KEPT:
        return sorted(f"pod {hold.title}" for hold in info.holds)
    if unschedulable is fit.NO_ROOM:
        held = {f"pod {o.namespace}/{o.name}" for o in info.occupants if o.mbps}
        return sorted(held | {f"pod {allocation.pod}" for allocation in info.inventory.allocations})
    workers = info.conflicting_workers(pod.demand.placement) if unschedulable in (fit.HELD, fit.OCCUPIED) else []
    return sorted({_holder(cache, worker) for worker in workers})


def _conclusion(cache: ClusterCache, pod: Pod, obj: schemas.Pod, exists: bool, allowed: list[str]) -> str:
    placement = cache.config.placement
    spec = obj.get("spec") or {}
    scheduler = spec.get("schedulerName") or keys.DEFAULT_SCHEDULER
    said = scheduler_message(obj)
    not_ours = "so the cause is not Berth's." + (f" The scheduler says: {said}" if said else "")
    if pod.node:
        return (
            f"The pod is bound to {pod.node}." if exists else f"The pod names node {pod.node}, so no scheduler sees it."
        )
    if not pod.demand:
        return "The pod is not a worker and asks for no bandwidth, " + (
            not_ours if exists else "so Berth allows any node."
        )
    if placement.observes(pod.namespace):
        return f"Berth only observes this namespace, and refuses no node{', ' + not_ours if exists else '.'}"
    if exists and spec.get("schedulingGates"):
        return f"The pod has scheduling gates, {not_ours}"
    if not cache.nodes:
        return "No nodes are known."
    if not allowed:
        return "Berth allows no node, so the pod " + ("waits" if exists else "would wait") + " until room appears."
    allows = f"Berth allows {len(allowed)} of {len(cache.nodes)} nodes"
    if exists and not said:
        return f"{allows}, but no scheduler has tried the pod. Is {scheduler} running?"
    return f"{allows}, {not_ours}" if exists else f"{allows}. The scheduler's own rules then apply."


def _explain(obj: schemas.Pod, verdict: Verdict, exists: bool, cache: ClusterCache) -> Json:
    """A pod that exists is checked as it is stored, since that is what a bind reads."""
    final = schemas.parse(schemas.Pod, obj if exists else verdict.result)
    pod, network = cache.read_pod(final), cache.config.network
    allowed: list[str] = []
    refused: dict[Unschedulable, list[Json]] = {}
    for node in () if verdict.refusals and not exists else sorted(cache.nodes):
        unschedulable = check_fit(
            cache.node_info_for(pod.priority, node, title=pod.title), pod.enforced_demand(cache.config), [pod.uid]
        )
        if isinstance(unschedulable, Unschedulable):
            refused.setdefault(unschedulable, []).append(
                {"name": node, "heldBy": _holders(cache, pod, node, unschedulable)}
            )
        else:
            allowed.append(node)
    annotations = annotations_of(final)
    shown = [key for key in network.result_keys if key != keys.ALLOCATION]
    unknown = None if not pod.node else ""
    return {
        "pod": pod.title,
        "exists": exists,
        "mutated": pod.admitted if exists else bool(verdict.edits) and not verdict.observed,
        "changes": [
            {
                "stage": e.stage,
                "why": e.why,
                "action": e.action,
                "field": stored_name(e.field, e.target),
                "key": e.key,
                "value": e.value,
            }
            for e in verdict.edits
            if e.value != {}
        ],
        "warnings": list(verdict.warnings),
        "refusals": [str(refusal) for refusal in verdict.refusals],
        "allocation": {key: annotations.get(key, unknown) for key in shown} | dict(pod.attributes)
        if pod.demand.mbps
        else {},
        "allowed": allowed,
        "refused": [{"reason": unschedulable.message, "nodes": nodes} for unschedulable, nodes in refused.items()],
        "conclusion": "Berth would refuse the pod."
        if verdict.refusals and not exists
        else _conclusion(cache, pod, final, exists, allowed),
    }
