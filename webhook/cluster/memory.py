"""An in-memory ClusterClient with the API server's compare-and-swap rules, for snapshots and the simulation."""

import itertools
from collections.abc import Callable

import structlog

from webhook.cluster.errors import ApiError
from webhook.cluster.kinds import LEASE, POD, Kind
from webhook.cluster.records import is_finished, pod_uid
from webhook.domain import keys
from webhook.domain.fit import Occupant
from webhook.domain.objects import Json, ReadOnlyJson, annotations_of, dig

log = structlog.get_logger()


class InMemoryClient:
    """`announce(kind, object, deleted)` is called for every write, like a watch event."""

    def __init__(self, announce: Callable[[Kind, Json, bool], None]) -> None:
        self.pods: dict[tuple[str, str], Json] = {}
        self.leases: dict[str, Json] = {}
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

    async def read_pod(self, namespace: str, name: str) -> Json | None:
        return self.pods.get((namespace, name))

    async def pods_on(self, node: str) -> list[Json]:
        here = (pod for pod in self.pods.values() if dig(pod, "spec", "nodeName") == node)
        return [pod for pod in here if not is_finished(pod)]

    async def bind(self, pod: Occupant, node: str, annotations: dict[str, str]) -> None:
        stored = _expect(self.pods.get((pod.namespace, pod.name)), pod.uid, pod.version)
        if dig(stored, "spec", "nodeName") or stored["metadata"].get("deletionTimestamp"):
            raise ApiError(409, "the pod is already bound, or is being deleted")
        self.save_pod({**_annotated(stored, annotations), "spec": {**(stored.get("spec") or {}), "nodeName": node}})

    async def bump_version(self, pod: Occupant) -> Json:
        stored = _expect(self.pods.get((pod.namespace, pod.name)), pod.uid, pod.version)
        return self.save_pod(_annotated(stored, {keys.TOUCHED: str(next(self._counter))}))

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


def _annotated(pod: Json, annotations: dict[str, str]) -> Json:
    return {**pod, "metadata": {**pod["metadata"], "annotations": {**annotations_of(pod), **annotations}}}


def _expect(stored: Json | None, uid: str | None, version: str | None) -> Json:
    if stored is None:
        raise ApiError(404, "not found")
    meta = stored["metadata"]
    if (uid and uid != meta["uid"]) or (version and version != meta["resourceVersion"]):
        raise ApiError(409, "the object has been modified")
    return stored
