"""`berth explain` for a pod that exists. A user who can read only that pod learns of no other tenant."""

from functools import partial

from webhook.apiserver import kinds
from webhook.cluster.pods import Pod, read_pod
from webhook.config.model import Config
from webhook.domain import keys, schemas
from webhook.domain.datasets import Placement
from webhook.domain.errors import BadInput, quoted
from webhook.domain.fit import REASON_PREFIX
from webhook.domain.objects import Json, annotations_of, dig, scheduler_message
from webhook.files.documents import Document
from webhook.inspection.admitted import admit_existing
from webhook.inspection.cluster import LiveCluster
from webhook.inspection.cluster_report import NotAllowedToList
from webhook.inspection.session import Session
from webhook.reports.changes import change_json, recorded_edits
from webhook.reports.explain import allocation, explain
from webhook.reports.reading import explain_reading
from webhook.returning.ordinals import wants_ordinal

_NEEDS = {
    Placement.EXCLUSIVE: "an Exclusive worker needs a node with no other worker",
    Placement.SHARED: "a Shared worker needs a node with no Exclusive worker",
}


def explain_existing(session: Session, namespace: str, name: str) -> Json:
    found: list[Json] = []

    def keep(obj: Json) -> None:
        if (obj["metadata"].get("namespace") or "default", obj["metadata"]["name"]) == (namespace, name):
            found.append({**obj, "apiVersion": "v1", "kind": "Pod"})

    report, cluster = session.report, session.cluster
    report.on_read(kinds.POD, keep)
    try:
        session.read(required=False)
    except NotAllowedToList:
        assert isinstance(cluster, LiveCluster)
        if own := cluster.wait(cluster.api.find(kinds.POD.path(namespace, name))):
            session.config_title = "none; the changes are those in the pod's own record"
            return _with_reading(explain_from_the_pod_alone(own, session.config), session, own)
    if not found:
        return _explain_missing(session, namespace, name)
    session.read_health()
    session.read_denials()
    cluster.read_optional(report, kinds.QUOTA, "the namespaces' caps")
    cluster.prepare_admission(report, [Document("", found[-1])], namespace)
    (admitted,) = cluster.run(report, [partial(admit_existing, session.chain, found[-1])])
    result, pod = explain(admitted, report), report.cache.read_pod(admitted.final)
    if not pod.node and pod.tracked and report.health.denials:
        result["conclusion"] += f" Berth may be unable to act on it: {report.health.denials[0]}"
    if pod.node:
        level = session.config.qos.levels.effective(annotations_of(admitted.final))
        result["bandwidth"] = report.delivery.of_pod(pod, level)
    return _with_reading(result, session, found[-1])


def _with_reading(result: Json, session: Session, pod: Json) -> Json:
    before = len(session.cluster.not_read)
    if reading := explain_reading(session, pod):
        result["reading"] = reading
    result["notChecked"] += session.cluster.not_read[before:]
    return result


def _explain_missing(session: Session, namespace: str, name: str) -> Json:
    for statefulset, shortfall, cause in session.missing_workers(namespace):
        if shortfall.name == name.rpartition("-")[0] and wants_ordinal(statefulset, name):
            return {
                "pod": f"{namespace}/{name}",
                "exists": False,
                "mutated": False,
                "allocation": {},
                **{key: [] for key in ("changes", "warnings", "refusals", "allowed", "refused", "notChecked")},
                "conclusion": f"The pod should exist, but StatefulSet {shortfall.name} has not created it: {cause}",
            }
    raise BadInput(f"no pod {quoted(name)} in namespace {quoted(namespace)}")


def explain_from_the_pod_alone(obj: Json, config: Config) -> Json:
    stored = schemas.parse(schemas.Pod, obj)
    pod = read_pod(stored, config)
    edits = recorded_edits(stored, "what Berth did when the pod was created")
    return {
        "pod": pod.title,
        "exists": True,
        "mutated": pod.admitted,
        "changes": [change_json(edit) for edit in edits if edit.value != {}],
        "warnings": [],
        "refusals": [],
        "allocation": allocation(stored, config, pod),
        "allowed": [],
        "refused": [],
        "notChecked": ["each node's reason, which needs the right to list all nodes and pods"],
        "conclusion": _conclusion(stored, pod),
    }


def _conclusion(stored: schemas.Pod, pod: Pod) -> str:
    if pod.node:
        return f"The pod is bound to {pod.node}."
    if dig(stored, "spec", "schedulingGates"):
        return "The pod waits for its scheduling gates to be removed, so the cause is not Berth's."
    if not (said := scheduler_message(stored)):
        return f"No scheduler has tried the pod. Is {dig(stored, 'spec', 'schedulerName')} running?"
    by_filter, needs = REASON_PREFIX in said, []
    if pod.demand.placement and (by_filter or "anti-affinity" in said):
        needs.append(_NEEDS[pod.demand.placement])
    if pod.demand.mbps and (by_filter or keys.BANDWIDTH in said or "node affinity" in said):
        needs.append(f"it needs {pod.demand.mbps} Mbps free on one NIC")
    cause = (
        f"The pod waits for room: {', and '.join(needs)}." if needs else "The pod waits, but not for a rule of Berth's."
    )
    return f"{cause} The scheduler says: {said}"
