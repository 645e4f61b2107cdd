"""A node's *figure*: the bandwidth that it advertises to schedulers, as an extended resource."""

from typing import NamedTuple

from webhook.domain import keys
from webhook.domain.fit import NodeInfo
from webhook.domain.nics import RESTRICTIONS, Inventory


class Figures(NamedTuple):
    """A scheduler sees one number for a node, but a request must fit on one NIC. So there are two to choose from."""

    requested: int
    lowered: int  # What the pods request, plus the most that one NIC has free.
    full: int  # Normally the sum of the NICs. No pods that Berth binds can exceed it.

    def misleads(self, mbps: int) -> bool:
        """Whether, by the full figure, a request seems to fit although no NIC has room for it."""
        return self.lowered < self.requested + mbps <= self.full


def figures_of(node: NodeInfo) -> Figures:
    requested, free = node.requested(), node.free().values()
    total = sum(nic.allocatable for nic in node.inventory.nics)
    # The full figure is never less than the pods request, even on an oversold node: a kubelet would fail one of them.
    return Figures(requested, requested + max(free, default=0), max(total, requested + sum(free)))


def largest_nic_labels(inventory: Inventory) -> dict[str, str]:
    return {
        keys.LARGEST_NIC[restriction]: str(
            max((n.allocatable for n in inventory.nics if n.suits(restriction)), default=0)
        )
        for restriction in RESTRICTIONS
    }
