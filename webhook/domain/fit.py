"""Whether a demand fits beside a node's occupants. To ask about a pod, call `check_fit` in cluster/fit.py."""

import sys
from collections.abc import Collection
from typing import NamedTuple

from webhook.domain.datasets import Placement
from webhook.domain.departures import Departure
from webhook.domain.inventories import REPORT
from webhook.domain.nics import Inventory, Nic, candidates

# Starts each of Berth's reasons. It shows in a pod's PodScheduled condition, so it survives a restart of Berth.
REASON_PREFIX = "berth: "
# Berth finds this code in that condition again, after it has denied a Binding to send a worker back.
SENT_BACK_CODE = "(sent_back)"


class Demand(NamedTuple):
    """What a pod needs from a node. It is false for a pod that is not a worker and requests no bandwidth."""

    placement: Placement | None = None
    mbps: int = 0
    namespace_type: str = ""
    forbidden: bool = False  # It is Exclusive, and the config does not allow that in its namespace.
    declared: bool = False  # It has Katalyst's annotation quantity-from-qrm-declaration.

    def __bool__(self) -> bool:
        return self.placement is not None or self.mbps > 0


class Occupant(NamedTuple):
    """A pod that takes up room on a node: an entry in the node's claim, or a pod that the watch shows bound there."""

    uid: str
    version: str
    namespace: str
    name: str
    placement: Placement | None
    mbps: int
    nic: str
    declared: bool = False
    # For a StatefulSet's worker, so that its departure can be recorded:
    owner: str = ""
    priority: int = 0

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"


class Unschedulable(NamedTuple):
    """Why a pod does not fit. The scheduler groups nodes by identical text, so a reason never names a node."""

    code: str
    message: str
    unresolvable: bool = False  # Evicting pods would not help.

    @property
    def reason(self) -> str:
        return sys.intern(REASON_PREFIX + self.message)


HELD = Unschedulable("held", "node held by an Exclusive dataset")
OCCUPIED = Unschedulable("occupied", "Exclusive, but node has workers")
NO_ROOM = Unschedulable("no_nic_fits", "no NIC has room (no_nic_fits)")
TOO_SMALL = Unschedulable("no_nic_fits", "no NIC could ever fit this request (no_nic_fits)", True)
NO_INVENTORY = Unschedulable("no_inventory", "no NIC inventory; set agent.enforce or network.inventories", True)
NO_SPEED = Unschedulable("unknown_speed", "NIC speed is unknown; set network.links", True)
UNREADABLE = Unschedulable("unreadable_claim", "node's claim cannot be read; see berth status", True)
ABOVE_ADVERTISED = Unschedulable("above_figure", "the request exceeds the bandwidth that the node advertises now")
CROWDED = Unschedulable("crowded", "node's claim is full")
ANNOTATIONS_FULL = Unschedulable("too_large", "the pod's annotations leave no room for Berth's within 256 KiB", True)
FORBIDDEN = Unschedulable("exclusive_forbidden", "placement.namespaces keeps this namespace from holding nodes", True)
NO_BANDWIDTH = (
    "no node has bandwidth to allocate; turn on the chart value agent.enforce, and on virtual machines also set "
    "network.links"
)
KEPT = "kept"  # The code of the reason that a hold gives.
_INVENTORY_FAULTS = {
    fault.code: fault
    for fault in (
        Unschedulable("malformed_inventory", "NIC inventory is malformed; see berth status", True),
        Unschedulable("reservation_too_large", "reserved-bandwidth leaves no room (reservation_too_large)", True),
    )
}


class NodeInfo(NamedTuple):
    """A node's NICs, the pods that take up room on it, and those for which room is kept."""

    inventory: Inventory
    occupants: tuple[Occupant, ...]
    unreadable: bool = False  # Its claim or one of its pods cannot be read, so there may be more occupants.
    holds: tuple[Departure, ...] = ()  # Room that is kept for returning workers.
    nominated: tuple[str, ...] = ()  # The UIDs of pending pods that are nominated for it.

    def without(self, uids: Collection[str]) -> "NodeInfo":
        inventory = self.inventory
        if inventory.allocations:
            inventory = inventory._replace(allocations=tuple(a for a in inventory.allocations if a.uid not in uids))
        occupants = tuple([occupant for occupant in self.occupants if occupant.uid not in uids])
        nominated = self.nominated and tuple(uid for uid in self.nominated if uid not in uids)
        return NodeInfo(inventory, occupants, self.unreadable, self.holds, nominated)

    def conflicting_workers(self, placement: Placement | None) -> list[Occupant]:
        """The occupants with which a worker of this placement may not share the node."""
        return [
            other
            for other in self.occupants
            if placement and other.placement and Placement.EXCLUSIVE in (placement, other.placement)
        ]

    def placement_conflict(self, placement: Placement | None) -> Unschedulable | None:
        others = self.conflicting_workers(placement)
        if not others:
            return None
        return HELD if any(other.placement is Placement.EXCLUSIVE for other in others) else OCCUPIED

    def charge(self, mbps: int, declared: bool) -> int:
        """Katalyst charges a `declared` pod nothing. Elsewhere the annotation is ignored, or anyone could use it."""
        return 0 if declared and self.inventory.source == REPORT else mbps

    def usage(self, *, certain: bool = False) -> dict[str, dict[str, int]]:
        """Mbps by NIC, then by pod UID. Where sources disagree about a pod on a NIC, the largest figure counts.

        A pod whose NIC is unknown counts on every NIC. With `certain`, it counts only if the node has a single NIC.
        """
        nics = self.inventory.nics
        usage: dict[str, dict[str, int]] = {nic.id: {} for nic in nics}
        reported: dict[str, list[str]] = {}
        for held in self.inventory.allocations:
            usage[held.nic][held.uid] = usage[held.nic].get(held.uid, 0) + held.mbps
            reported.setdefault(held.uid, []).append(held.nic)
        by_name = {nic.interface.name for nic in nics}
        placed = {each.uid for each in self.occupants if each.nic in usage or each.nic in by_name}
        for occupant in self.occupants:
            if not self.charge(occupant.mbps, occupant.declared):
                continue
            if occupant.uid in reported:  # Katalyst's agent picks the NIC itself, so its report overrides Berth's.
                charged = reported[occupant.uid]
            elif occupant.nic in usage:
                charged = [occupant.nic]
            elif occupant.nic in by_name:
                charged = [nic.id for nic in nics if nic.interface.name == occupant.nic]
            else:  # It never got a NIC from Berth, or its NIC has been renamed or removed.
                charged = [] if occupant.uid in placed or (certain and len(nics) > 1) else list(usage)
            for nic_id in charged:
                usage[nic_id][occupant.uid] = max(usage[nic_id].get(occupant.uid, 0), occupant.mbps)
        return usage

    def free(self) -> dict[str, int]:
        """Free Mbps by NIC."""
        usage = self.usage()
        return {nic.id: max(0, nic.allocatable - sum(usage[nic.id].values())) for nic in self.inventory.nics}

    def unplaced_and_free(self) -> tuple[list[int], list[int]]:
        """The requests whose NIC is unknown, and what each NIC has free without them, which may be negative."""
        usage = self.usage(certain=True)
        counted = {uid for by_pod in usage.values() for uid in by_pod}
        unplaced = [self.charge(each.mbps, each.declared) for each in self.occupants if each.uid not in counted]
        return unplaced, [nic.allocatable - sum(usage[nic.id].values()) for nic in self.inventory.nics]

    def requested(self) -> int:
        """The Mbps that the occupants request together, whatever their NICs. This is what the scheduler counts."""
        by_pod: dict[str, int] = {}
        for occupant in self.occupants:
            by_pod[occupant.uid] = max(by_pod.get(occupant.uid, 0), occupant.mbps)
        return sum(by_pod.values())

    def nic_fault(self) -> Unschedulable | None:
        """Why the node can serve no bandwidth request of any size, or None."""
        inventory = self.inventory
        if inventory.fault:
            return _INVENTORY_FAULTS[inventory.fault]
        if not inventory.source:
            return NO_INVENTORY
        if inventory.nics and all(nic.has_unknown_speed for nic in inventory.nics):
            return NO_SPEED
        return None


def check_demand(node: NodeInfo, demand: Demand, ignoring: Collection[str] = ()) -> Unschedulable | list[Nic]:
    """Why the demand does not fit. If it does fit: the NICs that can serve it, best first, or [] if it needs none.

    Only the occupants count, less those whose UIDs are in `ignoring`.
    """
    if not demand:
        return []
    if demand.forbidden:
        return FORBIDDEN
    if node.unreadable:
        return UNREADABLE
    node = node.without(ignoring) if ignoring else node
    conflict = node.placement_conflict(demand.placement)
    if not demand.mbps:
        return conflict or []
    if fault := node.nic_fault():
        return fault
    nics, mbps = node.inventory.nics, node.charge(demand.mbps, demand.declared)
    if not any(nic.allocatable >= mbps and nic.suits(demand.namespace_type) for nic in nics):
        return TOO_SMALL
    return conflict or candidates(nics, node.free(), mbps, demand.namespace_type) or NO_ROOM
