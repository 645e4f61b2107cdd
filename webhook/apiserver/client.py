"""Berth's uncached reads and conditional writes, and how they map to the API server."""

import asyncio
import secrets
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Protocol, cast

from webhook.apiserver.kinds import EVENT, LEASE, NODE, POD, UNFINISHED, VOLUME, Kind, on_node
from webhook.domain import keys, schemas
from webhook.domain.containers import requests_bandwidth
from webhook.domain.departures import STATEFULSETS
from webhook.domain.fit import Occupant
from webhook.domain.objects import Json, labels_of

if TYPE_CHECKING:
    from webhook.apiserver.api import Api


class ClusterClient(Protocol):
    """Reads never come from a cache. Failures are ApiErrors."""

    async def read_pod(self, namespace: str, name: str) -> Json | None: ...

    async def pods_on(self, node: str) -> list[Json]:
        """The unfinished pods on a node. It may leave out those that are not workers and request no bandwidth."""

    async def all_pods_on(self, node: str) -> list[Json]:
        """The unfinished pods on a node. This read may be served from the API server's cache."""

    async def read_object(self, kind: Kind, namespace: str | None, name: str) -> Json | None: ...

    async def list_objects(self, kind: Kind, namespace: str) -> list[Json]: ...

    async def volumes(self) -> list[Json]:
        """Every PersistentVolume. This read may be served from the API server's cache."""

    async def patch_pod(self, namespace: str, name: str, patch: Json) -> None: ...

    async def bind(self, pod: Occupant, node: str, annotations: dict[str, str], labels: dict[str, str]) -> None:
        """Bind the pod, if it is still at this UID and version."""

    async def bump_version(self, pod: Occupant) -> Json:
        """Give the pod a new resourceVersion by writing an annotation, if it is still at this UID and version."""

    async def label_pod(self, namespace: str, name: str, uid: str, labels: dict[str, str]) -> None: ...

    async def bound_pods_labelled(self, selector: str) -> list[Json]:
        """Finished pods too. This one read may be served from the API server's cache."""

    async def nominate(self, pod: Occupant, node: str) -> None:
        """Set status.nominatedNodeName, or clear it with "", if the pod is still at this UID and version."""

    async def nominate_again(self, pod: Occupant, node: str) -> None:
        """The same, and the pod changes even if it has that nomination. A restarted scheduler learns of it only so."""

    async def read_statefulset(self, api_version: str, namespace: str, name: str) -> Json | None: ...

    async def delete_if_unchanged(self, pod: Occupant) -> None:
        """So that a pod which has got a node meanwhile stays."""

    async def read_node(self, name: str) -> Json | None: ...

    async def patch_node(self, name: str, patch: Json) -> None: ...

    async def patch_node_status(self, name: str, patch: Json) -> None: ...

    async def read_lease(self, name: str) -> Json | None: ...

    async def create_lease(self, lease: Json) -> Json: ...

    async def replace_lease(self, lease: Json) -> Json: ...

    async def delete_lease(self, name: str, uid: str, version: str) -> None: ...

    async def record_event(self, namespace: str, name: str, uid: str, reason: str, message: str) -> None:
        """Create a warning Event for a pod."""


def _takes_room(pod: Json) -> bool:
    return keys.DATASET in labels_of(pod) or requests_bandwidth(cast("schemas.Pod", pod))


class LiveClient:
    def __init__(self, api: "Api", namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._listing = asyncio.Lock()

    async def read_pod(self, namespace: str, name: str) -> Json | None:
        return await self._api.find(POD.path(namespace, name))

    async def pods_on(self, node: str) -> list[Json]:
        async with self._listing:  # One at a time: an older API server reads every pod from etcd for this.
            return await self._api.items(POD.path(), {"fieldSelector": f"{on_node(node)},{UNFINISHED}"}, _takes_room)

    async def all_pods_on(self, node: str) -> list[Json]:
        query = {"fieldSelector": f"{on_node(node)},{UNFINISHED}", "resourceVersion": "0"}
        return (await self._api.call("GET", POD.path(), query=query)).get("items") or []

    async def read_object(self, kind: Kind, namespace: str | None, name: str) -> Json | None:
        return await self._api.find(kind.path(namespace, name))

    async def list_objects(self, kind: Kind, namespace: str) -> list[Json]:
        return await self._api.items(kind.path(namespace))

    async def volumes(self) -> list[Json]:
        return (await self._api.call("GET", VOLUME.path(), query={"resourceVersion": "0"})).get("items") or []

    async def patch_pod(self, namespace: str, name: str, patch: Json) -> None:
        await self._api.call("PATCH", POD.path(namespace, name), patch)

    async def bind(self, pod: Occupant, node: str, annotations: dict[str, str], labels: dict[str, str]) -> None:
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {
                "name": pod.name,
                "uid": pod.uid,
                "resourceVersion": pod.version,
                "annotations": annotations,
                "labels": labels,
            },
            "target": {"kind": "Node", "name": node},
        }
        await self._api.call("POST", POD.path(pod.namespace, pod.name) + "/binding", binding)

    async def bump_version(self, pod: Occupant) -> Json:
        # pods/status skips the webhooks on pods, and gives no right to edit a spec.
        annotations = {keys.TOUCHED: secrets.token_hex(6)}
        patch = {"metadata": {"uid": pod.uid, "resourceVersion": pod.version, "annotations": annotations}}
        return await self._api.call("PATCH", POD.path(pod.namespace, pod.name) + "/status", patch)

    async def label_pod(self, namespace: str, name: str, uid: str, labels: dict[str, str]) -> None:
        await self._api.call(
            "PATCH", POD.path(namespace, name) + "/status", {"metadata": {"uid": uid, "labels": labels}}
        )

    async def bound_pods_labelled(self, selector: str) -> list[Json]:
        query = {"labelSelector": selector, "fieldSelector": "spec.nodeName!=", "resourceVersion": "0"}
        return (await self._api.call("GET", POD.path(), query=query)).get("items") or []

    async def nominate(self, pod: Occupant, node: str) -> None:
        patch = {"metadata": {"uid": pod.uid, "resourceVersion": pod.version}, "status": {"nominatedNodeName": node}}
        await self._api.call("PATCH", POD.path(pod.namespace, pod.name) + "/status", patch)

    async def nominate_again(self, pod: Occupant, node: str) -> None:
        metadata = {"uid": pod.uid, "resourceVersion": pod.version, "annotations": {keys.TOUCHED: secrets.token_hex(6)}}
        patch = {"metadata": metadata, "status": {"nominatedNodeName": node}}
        await self._api.call("PATCH", POD.path(pod.namespace, pod.name) + "/status", patch)

    async def read_statefulset(self, api_version: str, namespace: str, name: str) -> Json | None:
        group, _, version = api_version.partition("/")
        kind, plural = STATEFULSETS[group]
        if not version.isalnum():  # It comes from a pod's owner reference, and becomes part of the path.
            return None
        return await self._api.find(Kind(kind, api_version, plural).path(namespace, name))

    async def delete_if_unchanged(self, pod: Occupant) -> None:
        options = {"preconditions": {"uid": pod.uid, "resourceVersion": pod.version}}
        await self._api.call("DELETE", POD.path(pod.namespace, pod.name), options)

    async def read_node(self, name: str) -> Json | None:
        return await self._api.find(NODE.path(name=name))

    async def patch_node(self, name: str, patch: Json) -> None:
        await self._api.call("PATCH", NODE.path(name=name), patch)

    async def patch_node_status(self, name: str, patch: Json) -> None:
        await self._api.call("PATCH", NODE.path(name=name) + "/status", patch)

    async def read_lease(self, name: str) -> Json | None:
        return await self._api.find(LEASE.path(self._namespace, name))

    async def create_lease(self, lease: Json) -> Json:
        return await self._api.call("POST", LEASE.path(self._namespace), lease)

    async def replace_lease(self, lease: Json) -> Json:
        return await self._api.call("PUT", LEASE.path(self._namespace, lease["metadata"]["name"]), lease)

    async def delete_lease(self, name: str, uid: str, version: str) -> None:
        options = {"preconditions": {"uid": uid, "resourceVersion": version}}
        await self._api.call("DELETE", LEASE.path(self._namespace, name), options)

    async def record_event(self, namespace: str, name: str, uid: str, reason: str, message: str) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"generateName": "berth-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid},
            "type": "Warning",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "berth"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._api.call("POST", EVENT.path(namespace), event)
