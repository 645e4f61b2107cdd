"""What Berth does to a pod and why, and where it would let the pod go."""

from webhook.admission.record import strip
from webhook.admission.review import decide, read_manifest
from webhook.admission.verdict import Verdict
from webhook.cluster.facts import Facts
from webhook.cluster.records import Pod, read_pod, waiting_message
from webhook.cluster.view import View
from webhook.domain import fit, keys, shapes
from webhook.domain.fit import SIGNATURE, Misfit, Occupant
from webhook.domain.tree import Json, annotations_of, dig
from webhook.expanders.chain import Chain
from webhook.reports.status import dataset_name
from webhook.scheduling.filter import misfit_on

_TEMPLATES = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"), ("template",))
_POD_OWNERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}


def pod_of(obj: Json, namespace: str) -> Json | None:
    """The pod that an object is or would make, or None if it has no template."""
    shapes.check(shapes.Object, obj)
    namespace = dig(obj, "metadata", "namespace") or namespace
    if obj["kind"] == "Pod":
        shapes.check(shapes.Pod, obj)
        return {**obj, "metadata": {**(obj.get("metadata") or {}), "namespace": namespace}}
    for path in _TEMPLATES:
        if dig(obj, *path, "spec", "containers") is not None:
            shapes.check(shapes.Pod, template := dig(obj, *path), ".".join(path))
            owner = {"apiVersion": obj["apiVersion"], "kind": _POD_OWNERS.get(obj["kind"], obj["kind"])}
            metadata = {"name": dig(obj, "metadata", "name"), "namespace": namespace, "ownerReferences": [owner]}
            return {
                **template,
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": (template.get("metadata") or {}) | metadata,
            }
    return None


def _replay(chain: Chain, pod: Json, exists: bool, facts: Facts) -> Verdict:
    """Admit the pod as its author wrote it."""
    if exists and dig(pod, "spec", "nodeName"):
        written = {*chain.config.network.bind_keys, keys.ALLOCATION}
        annotations = {key: value for key, value in annotations_of(pod).items() if key not in written}
        spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
        pod = {**pod, "metadata": {**pod["metadata"], "annotations": annotations}, "spec": spec}
    return decide(chain, read_manifest(strip(pod).pod if exists else pod, "default"), facts)


def _holder(view: View, occupant: Occupant) -> str:
    pod = view.pods.get(occupant.uid)
    title = f"{occupant.namespace}/{occupant.name}"
    if pod and pod.demand.mode:
        return f"Dataset {dataset_name(view, pod.namespace, pod.dataset)} (pod {title})"
    return f"pod {title}"


def _holders(view: View, pod: Pod, node: str, misfit: Misfit) -> list[str]:
    site = view.site(node).without(pod.uid)
    if misfit is fit.NO_ROOM:
        held = {f"pod {o.namespace}/{o.name}" for o in site.occupants if o.mbps}
        return sorted(held | {f"pod {allocation.pod}" for allocation in site.inventory.allocations})
    rivals = site.rivals(pod.demand.mode) if misfit in (fit.HELD, fit.OCCUPIED) else []
    return sorted({_holder(view, rival) for rival in rivals})


def _conclusion(view: View, pod: Pod, obj: Json, exists: bool, allowed: list[str]) -> str:
    placement = view.config.placement
    scheduler = dig(obj, "spec", "schedulerName") or keys.DEFAULT_SCHEDULER
    said = waiting_message(obj)
    not_ours = "so the cause is not Berth's." + (f" The scheduler says: {said}" if said else "")
    if pod.node:
        return (
            f"The pod is bound to {pod.node}." if exists else f"The pod names node {pod.node}, and meets no scheduler."
        )
    if not pod.demand:
        return "The pod is no worker and asks for no bandwidth, " + (
            not_ours if exists else "so Berth allows any node."
        )
    if placement.observes(pod.namespace):
        return f"Berth only observes this namespace, and refuses no node{', ' + not_ours if exists else '.'}"
    if exists and dig(obj, "spec", "schedulingGates"):
        return f"The pod has scheduling gates, {not_ours}"
    if not view.nodes:
        return "No nodes are known."
    if not allowed:
        return "Berth allows no node, so the pod " + ("waits" if exists else "would wait") + " until room appears."
    allows = f"Berth allows {len(allowed)} of {len(view.nodes)} nodes"
    if exists and not said:
        return f"{allows}, but no scheduler has tried the pod. Is {scheduler} running?"
    return f"{allows}, {not_ours}" if exists else f"{allows}. The scheduler's own rules then apply."


def explain(chain: Chain, obj: Json, exists: bool, facts: Facts) -> Json:
    """A pod that exists is judged as it is, since that is what the extender reads."""
    view, verdict = facts.view, _replay(chain, obj, exists, facts)
    final = obj if exists else verdict.result
    pod, network = read_pod(final, view.config), view.config.network
    allowed: list[str] = []
    refused: dict[Misfit, list[Json]] = {}
    for node in () if verdict.refusals and not exists else sorted(view.nodes):
        if misfit := misfit_on(view, pod, node):
            refused.setdefault(misfit, []).append({"name": node, "heldBy": _holders(view, pod, node, misfit)})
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
            {"stage": e.stage, "why": e.why, "action": e.action, "field": e.slot, "key": e.key, "value": e.value}
            for e in verdict.edits
            if e.value != {}
        ],
        "warnings": list(verdict.warnings),
        "refusals": [str(refusal) for refusal in verdict.refusals],
        "allocation": {key: annotations.get(key, unknown) for key in shown} | dict(pod.attributes)
        if pod.demand.mbps
        else {},
        "allowed": allowed,
        "refused": [
            {"reason": misfit.reason.removeprefix(SIGNATURE), "nodes": nodes} for misfit, nodes in refused.items()
        ],
        "conclusion": "Berth would refuse the pod."
        if verdict.refusals and not exists
        else _conclusion(view, pod, final, exists, allowed),
    }
