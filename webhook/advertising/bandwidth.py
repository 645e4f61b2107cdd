"""The bandwidth that a node advertises to schedulers and autoscalers, as an extended resource.

They see one number for a node, but each request must fit on one NIC.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from webhook.domain.fit import NodeInfo


class AdvertisedBandwidth(NamedTuple):
    requested: int
    free: tuple[int, ...]  # By NIC.
    full: int  # Normally the sum of the NICs. No pods that Berth binds can exceed it.

    @property
    def can_mislead(self) -> bool:
        """Whether the full bandwidth shows more room than any one NIC has."""
        return self.full - self.requested > max(self.free, default=0)

    def safe_for(self, requests: Mapping[int, int]) -> int:
        """The full bandwidth, or less if that would mislead about these requests, given as counts by size."""
        return self.requested + safe_room(self.free, self.full - self.requested, requests)


def advertised_bandwidth(node: NodeInfo) -> AdvertisedBandwidth:
    requested, free = node.requested(), tuple(node.free().values())
    total = sum(nic.allocatable for nic in node.inventory.nics)
    # It is never less than the pods request, even on an oversold node: a kubelet would fail one of them.
    return AdvertisedBandwidth(requested, free, max(total, requested + sum(free)))


def safe_room(free: Collection[int], most: int, requests: Mapping[int, int]) -> int:
    """Mbps, up to `most`, such that any of the requests that add up to no more can be placed, largest first.

    A request fails only once every NIC has less than its size left. What it takes to fill them that far is a
    multiple of the greatest common divisor of the sizes so far.
    """
    best, room = max(free, default=0), most
    step = available = 0
    for size, count in sorted(requests.items(), reverse=True):
        if size > most or count <= 0:
            continue
        if size > best:
            return best
        step, available = math.gcd(step, size), available + size * count
        failing = size + sum(max(size, (mbps - size) // step * step + step) for mbps in free if mbps >= size)
        if available >= failing:
            room = min(room, failing - 1)
    return room
