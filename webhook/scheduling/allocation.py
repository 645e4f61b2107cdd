"""The annotations that land on a bandwidth pod with its Binding."""

import orjson

from webhook.cluster.records import Pod
from webhook.cluster.view import View
from webhook.domain import fit, keys
from webhook.scheduling.ledger import NoRoom

FORMAT = 1


def allocation_keys(view: View, pod: Pod, node: str, nic_id: str) -> dict[str, str]:
    """Katalyst's six keys, less those that the inventory does not know, and Berth's own record."""
    network = view.config.network
    interface = next((nic.interface for nic in view.inventory(node).nics if nic.id == nic_id), None)
    if interface is None:  # It went away since the claim was written.
        raise NoRoom(fit.NO_ROOM)
    record = {"v": FORMAT, "nic": nic_id, "mbps": pod.demand.mbps, "attributes": dict(pod.attributes)}
    annotations = {
        network.nic_name_allocation_anno_key: interface.name,
        network.class_id_allocation_anno_key: str(pod.class_id),
        network.bandwidth_allocation_anno_key: str(pod.demand.mbps),
        keys.ALLOCATION: orjson.dumps(record).decode(),
    }
    if interface.ipv4 is not None:
        annotations[network.ipv4_allocation_anno_key] = ",".join(interface.ipv4)
        annotations[network.ipv6_allocation_anno_key] = ",".join(interface.ipv6 or ())
    if interface.netns and interface.netns_path:
        annotations[network.ns_path_allocation_anno_key] = interface.netns_path
    return annotations
