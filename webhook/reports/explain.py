"""What Berth does to a pod and why, and where it would let the pod go."""

from webhook.admission.record import undo_edits
from webhook.admission.review import PodRequest, decide
from webhook.admission.verdict import Verdict
from webhook.cluster.cache import ClusterCache
from webhook.cluster.reader import ClusterReader
from webhook.cluster.records import Pod, read_pod, scheduler_message
from webhook.domain import fit, keys, schemas
from webhook.domain.fit import Occupant, Unschedulable, check_fit
from webhook.domain.objects import Json, annotations_of, dig
from webhook.expanders.chain import Chain
from webhook.expanders.fields import stored_name
from webhook.reports.status import dataset_name

_TEMPLATES = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"), ("template",))
_POD_OWNERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}


def pod_of(obj: Json, namespace: str) -> Json | None:
    """The pod that an object is or would make, or None if it has no template."""
    schemas.parse(schemas.Object, obj)
    namespace = dig(obj, "metadata", "namespace") or namespace
    if obj["kind"] == "Pod":
        schemas.parse(schemas.Pod, obj)
        return {**obj, "metadata": {**(obj.get("metadata") or {}), "namespace": namespace}}
    for path in _TEMPLATES:
        if dig(obj, *path, "spec", "containers") is not None:
            schemas.parse(schemas.Pod, template := dig(obj, *path), ".".join(path))
            owner = {"apiVersion": obj["apiVersion"], "kind": _POD_OWNERS.get(obj["kind"], obj["kind"])}
            metadata = {"name": dig(obj, "metadata", "name"), "namespace": namespace, "ownerReferences": [owner]}
            return {
                **template,
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": (template.get("metadata") or {}) | metadata,
            }
    return None


def _replay(chain: Chain, pod: Json, exists: bool, reader: ClusterReader) -> Verdict:
    """Run admission on the pod as its author wrote it."""
    if exists and dig(pod, "spec", "nodeName"):
        written = {*chain.config.network.bind_keys, keys.ALLOCATION}
        annotations = {key: value for key, value in annotations_of(pod).items() if key not in written}
        spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
        pod = {**pod, "metadata": {**pod["metadata"], "annotations": annotations}, "spec": spec}
    typed = schemas.parse(schemas.Pod, pod)
    request = PodRequest(undo_edits(typed).pod if exists else typed, dig(pod, "metadata", "namespace") or "default")
    return decide(chain, request, reader)


def _holder(cache: ClusterCache, occupant: Occupant) -> str:
    pod = cache.pods.get(occupant.uid)
    title = f"{occupant.namespace}/{occupant.name}"
    if pod and pod.demand.placement:
        return f"Dataset {dataset_name(cache, pod.namespace, pod.dataset)} (pod {title})"
    return f"pod {title}"


def _holders(cache: ClusterCache, pod: Pod, node: str, unschedulable: Unschedulable) -> list[str]:
    info = cache.node_info_for(pod.priority, node).without([pod.uid])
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


def explain(chain: Chain, obj: Json, exists: bool, reader: ClusterReader) -> Json:
    """A pod that exists is checked as it is stored, since that is what the extender reads."""
    cache, verdict = reader.cache, _replay(chain, obj, exists, reader)
    final = schemas.parse(schemas.Pod, obj if exists else verdict.result)
    pod, network = read_pod(final, cache.config), cache.config.network
    allowed: list[str] = []
    refused: dict[Unschedulable, list[Json]] = {}
    for node in () if verdict.refusals and not exists else sorted(cache.nodes):
        unschedulable = check_fit(cache.node_info_for(pod.priority, node), pod.enforced_demand(cache.config), [pod.uid])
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
        "mutated": pod.admitted if exists else bool(verdict.patch),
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
