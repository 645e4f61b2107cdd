"""What admission would do to a manifest. `berth mutate` and `berth explain -f` both use this."""

from typing import cast

from webhook.admission.review import PodRequest, Request, decide
from webhook.admission.verdict import Verdict
from webhook.cluster.reader import ClusterReader
from webhook.domain import schemas
from webhook.domain.errors import Refusal, quoted
from webhook.expanders.chain import Chain


def preview(chain: Chain, request: Request, reader: ClusterReader) -> Verdict:
    """The API server fills in a pod's priority before it calls Berth, so do that too where a rule could read it."""
    qos, spec = chain.config.qos, request.obj.get("spec") if isinstance(request, PodRequest) else None
    may_read = qos.expanders or any("priority" in f"{rule.when} {rule.match.when}" for rule in qos.rules)
    if not isinstance(request, PodRequest) or not spec or "priority" in spec or not may_read:
        return decide(chain, request, reader)
    class_name = spec.get("priorityClassName") or ""
    try:
        priority = reader.priority(class_name)
    except Refusal as refusal:
        return Verdict.denied(request.obj, [refusal])
    pod = cast("schemas.Pod", {**request.obj, "spec": {**spec, "priority": priority or 0}})
    verdict = decide(chain, request._replace(obj=pod), reader)
    result = {
        **verdict.result,
        "spec": {key: value for key, value in verdict.result["spec"].items() if key != "priority"},
    }
    unknown = [f"PriorityClass {quoted(class_name)} not found, so rules saw the priority 0"] * (priority is None)
    return verdict._replace(result=result, warnings=[*verdict.warnings, *unknown])
