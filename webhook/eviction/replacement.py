"""Asks the API server, in a dry run, what pod would replace an evicted one."""

from typing import NamedTuple

from webhook.admission.record import undo_edits
from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import Kind
from webhook.cluster.enforcement import is_routed, scheduler_of
from webhook.domain import keys, schemas
from webhook.domain.errors import BerthError
from webhook.domain.objects import Json, annotations_of, dig, labels_of
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod, read_model_pod

DRY_RUN = {"dryRun": "All"}


class Surprise(BerthError):
    """The cluster is not as the plan needs it to be."""


class Replacement(NamedTuple):
    pod: ModelPod
    owner_uid: str
    selector: str  # Matches the owner's pods, and perhaps others.


async def foretell_replacement(api: Api, model: ClusterModel, pod: ModelPod) -> Replacement:
    """Raises Surprise unless a controller would replace the pod, and Berth would decide the replacement's bind."""
    stored = await api.find(kinds.POD.path(pod.namespace, pod.name))
    if stored is None or stored["metadata"]["uid"] != pod.uid or stored["metadata"].get("deletionTimestamp"):
        raise Surprise(f"{pod.title} has been deleted or replaced since the plan was made")
    reference = next((each for each in stored["metadata"].get("ownerReferences", ()) if each.get("controller")), None)
    owner = reference and await api.find(_kind_of(reference).path(pod.namespace, reference["name"]))
    if (
        not reference
        or not owner
        or owner["metadata"]["uid"] != reference["uid"]
        or "deletionTimestamp" in owner["metadata"]
    ):
        raise Surprise(f"the controller of {pod.title} is gone, so nothing would recreate it")
    probe = _new_pod(stored, owner, reference)
    try:
        created = schemas.parse(schemas.Pod, await api.call("POST", kinds.POD.path(pod.namespace), probe, DRY_RUN))
    except ApiError as error:
        raise Surprise(f"a dry run of the replacement for {pod.title} failed: {error}") from None
    # Berth may run with another scheduler's name than this command's config has.
    has_new_scheduler = scheduler_of(created) != (probe["spec"].get("schedulerName") or keys.DEFAULT_SCHEDULER)
    routed = has_new_scheduler or is_routed(created, model.config.placement)
    if not routed or keys.APPLIED not in annotations_of(created):
        raise Surprise(
            f"Berth is not enforcing for {pod.title}: in a dry run, its replacement was not routed to Berth. "
            "Is Berth installed and on, and is the namespace neither observed nor excluded?"
        )
    replacement = model.with_demand(read_model_pod(created), model.cache.read_pod(created))
    selector = ",".join(map("=".join, (dig(owner, "spec", "selector", "matchLabels") or {}).items()))
    return Replacement(replacement._replace(uid=pod.uid, name=pod.name, claims=pod.claims), reference["uid"], selector)


def _kind_of(reference: Json) -> Kind:
    return Kind(reference["kind"], reference["apiVersion"], f"{reference['kind'].lower()}s")


def _new_pod(stored: Json, owner: Json, reference: Json) -> Json:
    """The pod that the owner would create, less any edits of Berth's that its template has."""
    template = dig(owner, "spec", "template") or stored
    as_written = undo_edits(schemas.parse(schemas.Pod, template)).pod
    spec: Json = {**(as_written.get("spec") or {})}
    if template is stored:
        del spec["nodeName"]
    # A StatefulSet's controller adds the volumes of its claim templates.
    claims = {dig(each, "metadata", "name") for each in dig(owner, "spec", "volumeClaimTemplates") or ()}
    spec["volumes"] = [each for each in spec.get("volumes") or () if each["name"] not in claims]
    spec["volumes"] += [each for each in stored["spec"].get("volumes", ()) if each["name"] in claims]
    metadata = {
        "generateName": f"{reference['name'][:50]}-",
        "labels": labels_of(as_written),
        "annotations": annotations_of(as_written),
        "ownerReferences": [{**reference, "blockOwnerDeletion": False}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
