"""The traffic figures that the nodes' agents have stored."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from webhook.domain.errors import BadInput
from webhook.domain.objects import Json
from webhook.domain.traffic import LEASE_PREFIX, WRITE_SECONDS, NodeTraffic, read_traffic
from webhook.terminal import warn

_OUTDATED_SECONDS = 4 * WRITE_SECONDS


class Figures(NamedTuple):
    traffic: NodeTraffic
    age: int  # In seconds.

    @property
    def are_outdated(self) -> bool:
        """The agent of a busy node would have written again."""
        return not self.traffic["idle"] and self.age > _OUTDATED_SECONDS


def figures_by_node(leases: Iterable[Json]) -> dict[str, Figures]:
    found, now = {}, int(time.time())
    for lease in leases:
        name = str(lease["metadata"]["name"])
        try:
            traffic = read_traffic(lease)
        except BadInput as error:
            warn(f"the Lease {name} cannot be read: {error}")
            continue
        found[name.removeprefix(LEASE_PREFIX)] = Figures(traffic, max(now - traffic["time"], 0))
    return found
