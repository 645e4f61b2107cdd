"""Where a pod's volumes let it run. The cache keeps no volumes, so this reads them live."""

from collections.abc import Iterable

from webhook.apiserver import kinds
from webhook.apiserver.client import ClusterClient
from webhook.cluster.cache import ClusterCache
from webhook.domain.node_selection import NodeSelection
from webhook.domain.objects import Json, dig
from webhook.domain.volumes import nodes_allowed_by


async def read_volumes(
    client: ClusterClient, namespace: str, pvcs: Iterable[str]
) -> tuple[list[NodeSelection], list[Json]]:
    """What each bound PVC's volume allows, and the PVCs that are not bound yet."""
    allowed, unbound = [], []
    for name in pvcs:
        pvc = await client.read_object(kinds.PVC, namespace, name)
        if volume_name := dig(pvc, "spec", "volumeName"):
            volume = await client.read_object(kinds.VOLUME, None, volume_name)
            if volume and (selection := nodes_allowed_by(volume)):
                allowed.append(selection)
        elif pvc:
            unbound.append(pvc)
    return allowed, unbound


def nodes_within(cache: ClusterCache, selections: Iterable[NodeSelection]) -> list[str]:
    names = list(cache.nodes)
    for selection in selections:
        names = [name for name in names if not selection.mismatch(name, cache.nodes[name].labels)]
    return names


async def allow_only(
    cache: ClusterCache, client: ClusterClient, namespace: str, pvcs: Iterable[str], node: str
) -> bool:
    """Whether these PVCs' volumes allow this node and no other."""
    allowed, _ = await read_volumes(client, namespace, pvcs)
    return bool(allowed) and nodes_within(cache, allowed) == [node]
