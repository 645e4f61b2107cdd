"""Whether a node has what the scheduler looks for and Berth's cache does not keep: CPU, memory and volumes."""

from collections.abc import Sequence

from webhook.apiserver.client import ClusterClient
from webhook.cluster.cache import ClusterCache
from webhook.domain.node_selection import NodeSelection
from webhook.domain.objects import Json, dig
from webhook.domain.resources import pod_requests
from webhook.domain.volumes import nodes_allowed_by
from webhook.returning.node_use import read_use
from webhook.returning.room import kept_on


async def has_room(cache: ClusterCache, client: ClusterClient, pod: Json, name: str) -> bool:
    title, priority = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}", dig(pod, "spec", "priority") or 0
    kept = [each for each in kept_on(cache, name) if each.title != title and each.priority >= priority]
    use, requests = await read_use(client, name), tuple(each for each in pod_requests(pod).items() if each[1])
    return all(resource in use.allocatable for resource, _ in requests) and not use.lacks(requests, kept)


async def free_volumes(client: ClusterClient, unbound: Sequence[Json]) -> list[list[NodeSelection]]:
    """For each PVC, what the free volumes of its class allow. One with none is left out: it may be provisioned."""
    volumes = [each for each in await client.volumes() if not dig(each, "spec", "claimRef")] if unbound else []
    by_pvc = (
        [nodes_allowed_by(each) or NodeSelection() for each in volumes if _class_of(each) == _class_of(pvc)]
        for pvc in unbound
    )
    return [each for each in by_pvc if each]


def _class_of(obj: Json) -> object:
    return dig(obj, "spec", "storageClassName")
