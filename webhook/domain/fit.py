"""What fits on a node. Filter, bind, preemption, admission and the reports all ask here."""

from typing import NamedTuple

from webhook.domain.datasets import Mode
from webhook.domain.nics import Inventory, Nic, candidates

# Marks Berth's reasons in a pod's PodScheduled condition, where they outlive a restart.
SIGNATURE = "berth: "


class Demand(NamedTuple):
    mode: Mode | None = None
    mbps: int = 0
    namespace_type: str = ""

    def __bool__(self) -> bool:
        return self.mode is not None or self.mbps > 0


class Occupant(NamedTuple):
    """A pod's hold on a node: an entry in the node's claim, or a pod seen bound there."""

    uid: str
    version: str
    namespace: str
    name: str
    mode: Mode | None
    mbps: int
    nic: str


class Misfit(NamedTuple):
    """Why a node is refused. The scheduler counts nodes by identical text, so a reason names no node."""

    code: str
    reason: str
    permanent: bool = False


def _misfit(code: str, text: str, permanent: bool = False) -> Misfit:
    return Misfit(code, SIGNATURE + text, permanent)


HELD = _misfit("held", "node held by an Exclusive dataset")
OCCUPIED = _misfit("occupied", "Exclusive, but node has workers")
NO_ROOM = _misfit("no_nic_fits", "no NIC has room (no_nic_fits)")
TOO_SMALL = _misfit("no_nic_fits", "no NIC could ever fit this request (no_nic_fits)", True)
NO_INVENTORY = _misfit("no_inventory", "no NIC inventory; run the agent or set network.inventories", True)
NO_SPEED = _misfit("unknown_speed", "NIC speed is unknown; set network.defaultSpeed", True)
UNREADABLE = _misfit("unreadable_claim", "node's claim cannot be read; see berth status", True)
CROWDED = _misfit("crowded", "node's claim is full")
FORBIDDEN = _misfit("exclusive_forbidden", "placement.namespaces keeps this namespace from holding nodes", True)
_INVENTORY_FAULTS = {
    fault.code: fault
    for fault in (
        _misfit("malformed_inventory", "NIC inventory is malformed; see berth status", True),
        _misfit("reservation_too_large", "reserved-bandwidth leaves no room (reservation_too_large)", True),
    )
}


class Site(NamedTuple):
    """A node as far as placement goes."""

    inventory: Inventory
    occupants: tuple[Occupant, ...]
    unreadable: bool = False

    def without(self, *uids: str) -> "Site":
        allocations = tuple(held for held in self.inventory.allocations if held.uid not in uids)
        occupants = tuple(occupant for occupant in self.occupants if occupant.uid not in uids)
        return Site(self.inventory._replace(allocations=allocations), occupants, self.unreadable)

    def rivals(self, mode: Mode | None) -> list[Occupant]:
        """The occupants with which a worker of this mode may not share the node."""
        return [other for other in self.occupants if mode and other.mode and Mode.EXCLUSIVE in (mode, other.mode)]

    def conflict(self, mode: Mode | None) -> Misfit | None:
        rivals = self.rivals(mode)
        if not rivals:
            return None
        return HELD if any(rival.mode is Mode.EXCLUSIVE for rival in rivals) else OCCUPIED

    def usage(self, *, certain: bool = False) -> dict[str, dict[str, int]]:
        """Mbps by NIC and pod UID. A pod counts once a NIC, at the most that any source says.

        A pod whose NIC is unknown counts on every NIC, unless only the `certain` is wanted.
        """
        nics = self.inventory.nics
        usage: dict[str, dict[str, int]] = {nic.id: {} for nic in nics}
        reported: dict[str, list[str]] = {}
        for held in self.inventory.allocations:
            usage[held.nic][held.uid] = usage[held.nic].get(held.uid, 0) + held.mbps
            reported.setdefault(held.uid, []).append(held.nic)
        known = {occupant.uid for occupant in self.occupants if occupant.nic}
        for occupant in self.occupants:
            if not occupant.mbps:
                continue
            if occupant.uid in reported:  # Katalyst chose for itself; ours was a forecast.
                charged = reported[occupant.uid]
            elif occupant.nic in usage:
                charged = [occupant.nic]
            elif occupant.nic:
                charged = [nic.id for nic in nics if nic.interface.name == occupant.nic]
            else:
                charged = [] if occupant.uid in known or (certain and len(nics) > 1) else list(usage)
            for nic_id in charged:
                usage[nic_id][occupant.uid] = max(usage[nic_id].get(occupant.uid, 0), occupant.mbps)
        return usage

    def free(self) -> dict[str, int]:
        usage = self.usage()
        return {nic.id: max(0, nic.allocatable - sum(usage[nic.id].values())) for nic in self.inventory.nics}

    def nic_fault(self) -> Misfit | None:
        """What closes the node to every request for bandwidth."""
        inventory = self.inventory
        if inventory.fault:
            return _INVENTORY_FAULTS[inventory.fault]
        if not inventory.source:
            return NO_INVENTORY
        if inventory.nics and all(nic.interface.speed <= 0 and not nic.capacity for nic in inventory.nics):
            return NO_SPEED
        return None

    def judge(self, demand: Demand) -> Misfit | list[Nic]:
        """Why the demand does not fit; or else the NICs that can serve it, best first (none if it needs none)."""
        if not demand:
            return []
        if self.unreadable:
            return UNREADABLE
        if not demand.mbps:
            return self.conflict(demand.mode) or []
        if fault := self.nic_fault():
            return fault
        nics = self.inventory.nics
        if not any(nic.allocatable >= demand.mbps and nic.suits(demand.namespace_type) for nic in nics):
            return TOO_SMALL
        return (
            self.conflict(demand.mode) or candidates(nics, self.free(), demand.mbps, demand.namespace_type) or NO_ROOM
        )
