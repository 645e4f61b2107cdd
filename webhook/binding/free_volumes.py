"""The nodes on which a pod's unbound PVCs could get a volume. Berth's cache does not keep volumes."""

from collections.abc import Sequence

from webhook.apiserver.client import ClusterClient
from webhook.domain.node_selection import NodeSelection
from webhook.domain.objects import Json, dig
from webhook.domain.volumes import nodes_allowed_by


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
