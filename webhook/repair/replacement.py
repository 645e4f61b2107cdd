"""Asks the API server, in a dry run, what pod would replace an evicted one."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from webhook.admission.record import undo_edits
from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.cluster.enforcement import is_routed
from webhook.domain import keys, schemas
from webhook.domain.caps import CROSS_NAMESPACE
from webhook.domain.errors import BerthError
from webhook.domain.objects import Json, annotations_of, controller_of, dig, labels_of
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod, read_model_pod
from webhook.planning.quotas import Account, pod_charges, read_quota
from webhook.planning.workloads import with_default_tolerations
from webhook.repair.obstacles import AGAIN, Obstacle, of_its_controller, of_quota

DRY_RUN = {"dryRun": "All"}
_CREATE_PODS = (
    *(kinds.kind_named("apps/v1", kind) for kind in ("ReplicaSet", "StatefulSet", "DaemonSet")),
    kinds.kind_named("batch/v1", "Job"),
)


class Skip(BerthError):
    """This pod must stay. Others can still be moved."""

    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(obstacle.reason)
        self.obstacle = obstacle


class Replacement(NamedTuple):
    pod: ModelPod
    controller: Json


async def pods_of(api: Api, controller: Json) -> list[Json]:
    meta = controller["metadata"]
    labels = dig(controller, "spec", "selector", "matchLabels") or {}
    query = {"labelSelector": ",".join(map("=".join, labels.items())), "fieldSelector": kinds.UNFINISHED}
    return await api.items(
        kinds.POD.path(meta["namespace"]), query, lambda pod: dig(controller_of(pod), "uid") == meta["uid"]
    )


def as_model_pods(pods: list[Json]) -> list[ModelPod]:
    return [read_model_pod(schemas.parse(schemas.Pod, each)) for each in pods]


class ReplacementDryRun:
    def __init__(self, api: Api, model: ClusterModel, admit_offline: Callable[[Json, str], schemas.Pod]) -> None:
        """`admit_offline` gives what Berth would make of a pod, for when a quota rules out a dry run."""
        self._api, self._model, self._admit_offline = api, model, admit_offline

    async def replacement_of(self, pod: ModelPod) -> Replacement:
        """Raises Skip unless a controller would replace the pod now, and Berth would decide the replacement's bind."""
        api = self._api
        stored = await api.find(kinds.POD.path(pod.namespace, pod.name))
        if stored is None or stored["metadata"]["uid"] != pod.uid or stored["metadata"].get("deletionTimestamp"):
            raise Skip(Obstacle("it has been deleted or replaced since the plan was made", AGAIN))
        reference = controller_of(stored) or {}
        kind = kinds.kind_named(reference.get("apiVersion", ""), reference.get("kind", ""))
        controller = await api.find(kind.path(pod.namespace, reference["name"])) if reference else None
        if controller is None or controller["metadata"]["uid"] != reference["uid"]:
            raise Skip(
                Obstacle("its controller is gone, so nothing would recreate it", "Delete it if it is not needed.")
            )
        if obstacle := of_its_controller(pod, controller, as_model_pods(await pods_of(api, controller))):
            raise Skip(obstacle)
        probe = _new_pod(stored, controller, reference)
        try:
            created = schemas.parse(schemas.Pod, await api.call("POST", kinds.POD.path(pod.namespace), probe, DRY_RUN))
            is_enforced = keys.APPLIED in annotations_of(created) and is_routed(created)
            replacement = self._as_model_pod(pod, created)
        except ApiError as error:
            if error.status != 403 or "exceeded quota" not in str(error):
                raise Skip(Obstacle(f"a dry run of its replacement failed: {error}", AGAIN)) from None
            is_enforced, replacement = await self._berth_refuses(pod, probe), await self._within_quota(pod, probe)
        if not is_enforced:
            reason = f"Berth is not enforcing for {pod.title}: in a dry run, its replacement was not routed to Berth"
            raise Skip(Obstacle(reason, "Install Berth or turn it on, and neither observe nor exclude the namespace."))
        return Replacement(replacement, controller)

    def _as_model_pod(self, old: ModelPod, new: schemas.Pod) -> ModelPod:
        found = self._model.with_demand(read_model_pod(new), self._model.cache.read_pod(new))
        # The controller adds labels of its own, and terms may select by them.
        return found._replace(uid=old.uid, name=old.name, claims=old.claims, labels=old.labels | found.labels)

    async def _berth_refuses(self, pod: ModelPod, probe: Json) -> bool:
        """Webhooks are called before quotas are checked, so a pod with a wrong level shows whether Berth enforces."""
        labels = {key: value for key, value in labels_of(probe).items() if key != keys.INJECT}
        metadata = probe["metadata"] | {"labels": labels, "annotations": {keys.LEVEL: "probe"}}
        try:
            await self._api.call("POST", kinds.POD.path(pod.namespace), probe | {"metadata": metadata}, DRY_RUN)
        except ApiError as error:
            return "unknown_level" in str(error) and self._model.config.placement.route != "none"
        return False

    async def _within_quota(self, pod: ModelPod, probe: Json) -> ModelPod:
        """The replacement, if the eviction frees enough of a full quota, and no other pod is waiting to take that."""
        new = self._as_model_pod(pod, self._admit_offline(probe, pod.namespace))._replace(priority=pod.priority)
        # Other webhooks and LimitRanges would add to it what they added to the old pod.
        has, wants = pod.constraints, new.constraints
        requests, limits = (
            tuple((Counter(dict(old)) | Counter(dict(given))).items())
            for old, given in ((has.requests, wants.requests), (has.usage.limits, wants.usage.limits))
        )
        scopes = has.usage.scopes | {each for each in wants.usage.scopes if each[0] == CROSS_NAMESPACE}
        usage = has.usage._replace(scopes=scopes, limits=limits)
        for obj in await self._api.items(kinds.QUOTA.path(pod.namespace)):
            account = Account(read_quota(obj), [])
            account.add(has.usage, pod_charges(has.requests, has.usage), -1)
            if obstacle := of_quota(account.refusal(usage, pod_charges(requests, usage))):
                raise Skip(obstacle)
        for kind in _CREATE_PODS:
            for obj in await self._api.items(kind.path(pod.namespace)):
                if _lacks_pods(obj):
                    rival = f"{kind.name} {obj['metadata']['name']}"
                    raise Skip(
                        Obstacle(f"a quota is full, and {rival} could take what the eviction frees", "Raise the quota.")
                    )
        return with_default_tolerations(new._replace(constraints=wants._replace(requests=requests, usage=usage)), "")


def _lacks_pods(obj: Json) -> bool:
    spec, status = obj.get("spec") or {}, obj.get("status") or {}
    if "desiredNumberScheduled" in status:
        return bool(status["desiredNumberScheduled"] > status.get("currentNumberScheduled", 0))
    if "parallelism" in spec:
        is_over = spec.get("suspend") or any(each["status"] == "True" for each in status.get("conditions", ()))
        return not is_over and status.get("active", 0) < spec["parallelism"]
    return bool(status.get("replicas", 0) < spec.get("replicas", 0))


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
