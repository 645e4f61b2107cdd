"""The API server fills in a pod's priority before it calls Berth. A pod that is made from a manifest has none yet."""

from collections.abc import Callable
from typing import cast

from webhook.admission.verdict import Verdict
from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import schemas
from webhook.domain.errors import Refusal, quoted


def with_priority(
    config: Config, reader: ClusterReader, pod: schemas.Pod, admit: Callable[[schemas.Pod], Verdict]
) -> Verdict:
    """Call `admit` with the priority filled in, if anything could read it. The result is without it again."""
    qos, spec = config.qos, pod.get("spec")
    may_read = qos.expanders or any("priority" in f"{rule.when} {rule.match.when}" for rule in qos.rules)
    node = (spec or {}).get("nodeName")
    info = reader.cache.node_info(node) if node else None
    room_is_kept = info and (info.holds or info.nominated)
    if not spec or "priority" in spec or not (may_read or room_is_kept):
        return admit(pod)
    class_name = spec.get("priorityClassName") or ""
    try:
        priority = reader.priority(class_name)
    except Refusal as refusal:
        return Verdict.denied(pod, [refusal])
    verdict = admit(cast("schemas.Pod", {**pod, "spec": {**spec, "priority": priority or 0}}))
    result = {
        **verdict.result,
        "spec": {key: value for key, value in verdict.result["spec"].items() if key != "priority"},
    }
    unknown = [f"PriorityClass {quoted(class_name)} not found, so rules saw the priority 0"] * (priority is None)
    return verdict._replace(result=result, warnings=[*verdict.warnings, *unknown])
