"""Mutates a new pod, or a StatefulSet's template. The server and the offline commands both come here."""

from typing import Any

from webhook.admission.bypass import check_node
from webhook.admission.patch import patch_between
from webhook.admission.record import MAX_BYTES, strip, write_record
from webhook.admission.verdict import Verdict
from webhook.cluster.facts import Facts
from webhook.domain import keys, shapes
from webhook.domain.errors import Refusal
from webhook.domain.tree import Json, dig, labels_of
from webhook.expanders.chain import Chain
from webhook.expanders.draft import Draft, Subject

_WORKLOADS = {
    ("apps", "StatefulSet"),
    ("apps.kruise.io", "StatefulSet"),
    ("workload.fluid.io", "AdvancedStatefulSet"),
}


def shape_of(group: str, kind: str) -> type | None:
    """The shape of an object that Berth mutates, or None for any other kind."""
    if (group, kind) == ("", "Pod"):
        return shapes.Pod
    return shapes.Workload if (group, kind) in _WORKLOADS else None


def _expand(chain: Chain, facts: Facts, pod: Json, namespace: str, workload: Json | None = None) -> Draft:
    base, first, our_labels, broken = strip(pod)
    labels = labels_of(pod)
    if workload and keys.INJECT in our_labels and keys.INJECT in labels_of(workload):
        labels = {**labels, keys.INJECT: labels_of(workload)[keys.INJECT]}  # Ours is only a copy of this.
    owners = dig(workload or pod, "metadata", "ownerReferences") or []
    draft = chain.run(Subject(base, namespace, labels, owners, workload, None if workload else first), facts)
    if broken and draft.ours:
        draft.warn(f"annotation {keys.APPLIED} cannot be read; all that is on the pod counts as its author's")
    if draft.edits and (size := write_record(draft)) > MAX_BYTES:
        draft.refusals.append(Refusal("too_large", f"{keys.APPLIED} would take {size} bytes; allowed: {MAX_BYTES}"))
    return draft


def mutate_pod(chain: Chain, facts: Facts, pod: Json, namespace: str) -> Verdict:
    draft = _expand(chain, facts, pod, namespace)
    warnings, refusals = draft.warnings, draft.refusals
    if draft.spec.get("nodeName") and (draft.mode or draft.mbps):
        check_node(facts.view, chain.config, draft.pod, warnings, refusals)
    if refusals:
        return Verdict(pod, (), warnings, refusals)
    return Verdict(draft.pod, patch_between(pod, draft.pod), warnings, (), draft.edits)


def mutate_workload(chain: Chain, facts: Facts, workload: Json, namespace: str, stored: Json | None = None) -> Verdict:
    template, before = dig(workload, "spec", "template"), dig(stored, "spec", "template")
    if template is None:
        return Verdict(workload)
    if before is not None and (template == before or _as_written(template) == _as_written(before)):
        return with_template(workload, before)  # Any other template would restart the pods.
    draft = _expand(chain, facts, template, namespace, workload)
    warnings, refusals = draft.warnings, draft.refusals
    if refusals and before is not None:
        # A fault that the update did not bring is no reason to block it.
        inherited = set(map(str, _expand(chain, facts, before, namespace, stored).refusals))
        warnings += [f"its pods will be refused: {refusal}" for refusal in refusals if str(refusal) in inherited]
        refusals = [refusal for refusal in refusals if str(refusal) not in inherited]
        if not refusals:
            return Verdict(workload, (), warnings)
    if refusals:
        return Verdict(workload, (), warnings, refusals)
    return with_template(workload, draft.pod)._replace(warnings=warnings, edits=draft.edits)


def undo(obj: Json, shape: type) -> Verdict:
    pod = obj if shape is shapes.Pod else dig(obj, "spec", "template")
    if pod is None:
        return Verdict(obj)
    stripped = strip(pod)
    if stripped.broken:
        return Verdict(obj, warnings=[f"annotation {keys.APPLIED} cannot be read, so nothing was undone"])
    return Verdict(stripped.pod, patch_between(obj, stripped.pod)) if pod is obj else with_template(obj, stripped.pod)


def with_template(workload: Json, template: Json) -> Verdict:
    result = {**workload, "spec": {**workload["spec"], "template": template}}
    return Verdict(result, patch_between(workload, result))


def _as_written(template: Json) -> Any:
    return _without_empties(strip(template).pod)


def _without_empties(value: Any, depth: int = 6) -> Any:
    """Empty parents come and go on the way through the API server. Deeper down, `{}` has a meaning."""
    if not isinstance(value, dict) or not depth:
        return value
    members = ((key, _without_empties(member, depth - 1)) for key, member in value.items())
    return {key: member for key, member in members if member not in (None, [], {})}
