"""How full the cluster's nodes and NICs are, in a fixed number of figures."""

from collections import Counter

from webhook.cluster.cache import ClusterCache
from webhook.domain.datasets import Placement

NO_WORKERS = "none"
# Each band's name, and the share of a NIC that it goes up to.
NIC_BANDS = {"0-50": 0.5, "50-75": 0.75, "75-90": 0.9, "90-100": 1.0, "over": float("inf")}


class Usage:
    def __init__(self) -> None:
        self.nodes = Counter(dict.fromkeys([*map(str, Placement), NO_WORKERS], 0))
        self.nics = Counter(dict.fromkeys(NIC_BANDS, 0))
        self.mbps = Counter(allocatable=0, allocated=0)
        self.largest_free_mbps = 0

    def add_node(self, cache: ClusterCache, name: str) -> None:
        info = cache.node_info(name)
        self.nodes[min((each.placement.value for each in info.occupants if each.placement), default=NO_WORKERS)] += 1
        usage = info.usage()
        for nic in info.inventory.nics:
            used = sum(usage[nic.id].values())
            self.mbps.update(allocatable=nic.allocatable, allocated=used)
            self.nics[next(band for band, share in NIC_BANDS.items() if used <= share * max(nic.allocatable, 1))] += 1
            self.largest_free_mbps = max(self.largest_free_mbps, nic.allocatable - used)
