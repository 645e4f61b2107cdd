"""The annotations that tell a bound pod which NIC it has."""

import orjson

from webhook.claims.store import DoesNotFit
from webhook.cluster.cache import ClusterCache
from webhook.cluster.pods import Pod
from webhook.domain import fit, keys

_ALLOCATION_FORMAT = 1


def allocation_keys(cache: ClusterCache, pod: Pod, node: str, nic_id: str) -> dict[str, str]:
    """Katalyst's six keys, as far as the inventory has their values, and berth.dev/allocation.

    The API server copies them from the Binding to the pod.
    """
    network = cache.config.network
    interface = next((nic.interface for nic in cache.inventory(node).nics if nic.id == nic_id), None)
    if interface is None:  # The NIC was removed after the entry was written.
        raise DoesNotFit(fit.NO_ROOM)
    record = {"v": _ALLOCATION_FORMAT, "nic": nic_id, "mbps": pod.demand.mbps, "attributes": dict(pod.attributes)}
    annotations = {
        network.nic_name_allocation_anno_key: interface.name,
        network.class_id_allocation_anno_key: str(pod.class_id),
        keys.ALLOCATION: orjson.dumps(record).decode(),
    }
    if pod.main_mbps:  # As in Katalyst, this key is the main container's request.
        annotations[network.bandwidth_allocation_anno_key] = str(pod.main_mbps)
    if interface.ipv4 is not None:
        annotations[network.ipv4_allocation_anno_key] = ",".join(interface.ipv4)
        annotations[network.ipv6_allocation_anno_key] = ",".join(interface.ipv6 or ())
    if interface.netns and interface.netns_path:
        annotations[network.ns_path_allocation_anno_key] = interface.netns_path
    return annotations
