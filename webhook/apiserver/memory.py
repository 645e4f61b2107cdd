"""An in-memory ClusterClient with the API server's compare-and-swap rules, for snapshots and the simulation."""

import itertools
from collections.abc import Callable

import structlog

from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import LEASE, NODE, POD, VOLUME, Kind
from webhook.domain import keys
from webhook.domain.fit import Occupant
from webhook.domain.objects import Json, ReadOnlyJson, dig, is_finished, labels_of, pod_uid

log = structlog.get_logger()


class InMemoryClient:
    """`announce(kind, object, deleted)` is called for every write, like a watch event."""

    def __init__(self, announce: Callable[[Kind, Json, bool], None]) -> None:
        self.pods: dict[tuple[str, str], Json] = {}
        self.leases: dict[str, Json] = {}
        self.nodes: dict[str, Json] = {}
        self.statefulsets: dict[tuple[str, str], Json] = {}
        self.objects: dict[tuple[Kind, str | None, str], Json] = {}  # Of the other kinds.
        self._announce = announce
        self._counter = itertools.count(1)

    def save_pod(self, pod: ReadOnlyJson) -> Json:
        meta = pod.get("metadata") or {}
        namespace = meta.get("namespace") or "default"
        stored = self._stamped(pod, namespace=namespace, uid=pod_uid(meta))
        self.pods[namespace, meta.get("name") or ""] = stored
        self._announce(POD, stored, False)
        return stored

    def delete_pod(self, namespace: str, name: str) -> None:
        self._announce(POD, self.pods.pop((namespace, name)), True)

    def add_if_missing(self, pod: ReadOnlyJson) -> None:
        """Add a pod from a filter call if the snapshot does not have it, so that it can be bound afterwards."""
        meta = pod.get("metadata") or {}
        key = meta.get("namespace") or "default", meta.get("name") or ""
        known = self.pods.get(key)
        if known and meta.get("uid") not in (None, known["metadata"]["uid"]):
            self.delete_pod(*key)
        if key not in self.pods:
            self.save_pod(pod)

    def save_lease(self, lease: Json, uid: str | None = None) -> Json:
        lease = self._stamped(lease, uid=uid or f"lease-{next(self._counter)}")
        self.leases[lease["metadata"]["name"]] = lease
        self._announce(LEASE, lease, False)
        return lease

    def save_node(self, node: Json) -> None:
        self.nodes[node["metadata"]["name"]] = stored = self._stamped(node)
        self._announce(NODE, stored, False)

    async def read_pod(self, namespace: str, name: str) -> Json | None:
        return self.pods.get((namespace, name))

    async def pods_on(self, node: str) -> list[Json]:
        here = (pod for pod in self.pods.values() if dig(pod, "spec", "nodeName") == node)
        return [pod for pod in here if not is_finished(pod)]

    async def all_pods_on(self, node: str) -> list[Json]:
        return await self.pods_on(node)

    async def read_object(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        return self.objects.get((kind, namespace, name))

    async def list_objects(self, kind: Kind, namespace: str) -> list[Json]:
        return [obj for key, obj in self.objects.items() if key[:2] == (kind, namespace)]

    async def volumes(self) -> list[Json]:
        return [obj for (kind, _, _), obj in self.objects.items() if kind is VOLUME]

    async def patch_pod(self, namespace: str, name: str, patch: Json) -> None:
        self.save_pod(
            _merged(_expect(self.pods.get((namespace, name)), None, patch["metadata"]["resourceVersion"]), patch)
        )

    async def bind(self, pod: Occupant, node: str, annotations: dict[str, str], labels: dict[str, str]) -> None:
        stored = _expect(self.pods.get((pod.namespace, pod.name)), pod.uid, pod.version)
        if dig(stored, "spec", "nodeName") or stored["metadata"].get("deletionTimestamp"):
            raise ApiError(409, "the pod is already bound, or is being deleted")
        self.save_pod(_merged(stored, {"metadata": {"annotations": annotations}, "spec": {"nodeName": node}}))

    async def bump_version(self, pod: Occupant) -> Json:
        stored = _expect(self.pods.get((pod.namespace, pod.name)), pod.uid, pod.version)
        return self.save_pod(_merged(stored, {"metadata": {"annotations": {keys.TOUCHED: str(next(self._counter))}}}))

    async def label_pod(self, namespace: str, name: str, uid: str, labels: dict[str, str]) -> None:
        self.save_pod(_merged(_expect(self.pods.get((namespace, name)), uid, None), {"metadata": {"labels": labels}}))

    async def bound_pods_labelled(self, selector: str) -> list[Json]:
        key, _, value = selector.partition("=")
        return [pod for pod in self.pods.values() if dig(pod, "spec", "nodeName") and labels_of(pod).get(key) == value]

    async def nominate(self, pod: Occupant, node: str) -> None:
        stored = _expect(self.pods.get((pod.namespace, pod.name)), pod.uid, pod.version)
        self.save_pod(_merged(stored, {"status": {"nominatedNodeName": node}}))

    async def nominate_again(self, pod: Occupant, node: str) -> None:
        await self.nominate(pod, node)

    async def read_statefulset(self, api_version: str, namespace: str, name: str) -> Json | None:
        return self.statefulsets.get((namespace, name))

    async def delete_if_unchanged(self, pod: Occupant) -> None:
        _expect(self.pods.get((pod.namespace, pod.name)), pod.uid, pod.version)
        self.delete_pod(pod.namespace, pod.name)

    async def read_node(self, name: str) -> Json | None:
        return self.nodes.get(name)

    async def patch_node(self, name: str, patch: Json) -> None:
        await self.patch_node_status(name, patch)

    async def patch_node_status(self, name: str, patch: Json) -> None:
        stored = _expect(self.nodes.get(name), None, patch["metadata"]["resourceVersion"])
        if (patched := _merged(stored, patch)) != stored:  # A write that changes nothing keeps the version.
            self.save_node(patched)

    async def read_lease(self, name: str) -> Json | None:
        return self.leases.get(name)

    async def create_lease(self, lease: Json) -> Json:
        if lease["metadata"]["name"] in self.leases:
            raise ApiError(409, "the lease already exists")
        return self.save_lease(lease)

    async def replace_lease(self, lease: Json) -> Json:
        meta = lease["metadata"]
        stored = self.leases.get(meta["name"])
        if stored is None:
            if meta.get("uid"):
                raise ApiError(409, "the lease with that UID is gone")
            return self.save_lease(lease)
        _expect(stored, meta.get("uid"), meta.get("resourceVersion"))
        return self.save_lease(lease, stored["metadata"]["uid"])

    async def delete_lease(self, name: str, uid: str, version: str) -> None:
        _expect(self.leases.get(name), uid, version)
        self._announce(LEASE, self.leases.pop(name), True)

    async def record_event(self, namespace: str, name: str, uid: str, reason: str, message: str) -> None:
        log.info("event", pod=f"{namespace}/{name}", reason=reason, message=message)

    def _stamped(self, obj: ReadOnlyJson, **fields: str) -> Json:
        return {
            **obj,
            "metadata": {**(obj.get("metadata") or {}), **fields, "resourceVersion": f"m{next(self._counter)}"},
        }


def _merged(obj: Json, patch: Json) -> Json:
    """Apply a JSON merge patch."""
    changes = {key: _merged(obj.get(key) or {}, new) if isinstance(new, dict) else new for key, new in patch.items()}
    return {key: value for key, value in (obj | changes).items() if value is not None}


def _expect(stored: Json | None, uid: str | None, version: str | None) -> Json:
    if stored is None:
        raise ApiError(404, "not found")
    meta = stored["metadata"]
    if (uid and uid != meta["uid"]) or (version and version != meta["resourceVersion"]):
        raise ApiError(409, "the object has been modified")
    return stored
