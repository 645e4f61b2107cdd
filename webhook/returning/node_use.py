"""What all pods on a node request. The cache holds only workers and bandwidth pods, so this takes a read."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from webhook.apiserver.client import ClusterClient
from webhook.cluster.pods import Pod
from webhook.domain.allowed import Allowed
from webhook.domain.departures import Departure
from webhook.domain.objects import dig
from webhook.domain.resources import Requests, pod_requests, read_allocatable

Kept = Departure | Pod


class NodeUse(NamedTuple):
    allocatable: dict[str, int]
    pods: dict[str, tuple[str, dict[str, int]]]  # By UID: the title and the requests.

    def lacks(self, requests: Requests, kept: Iterable[Kept], allowed: Iterable[Allowed] = ()) -> str | None:
        """A resource of which too little is left. One that the node does not list is the scheduler's concern."""
        by_title = {each.title: each.requests for each in kept}
        bound = [amounts for title, amounts in self.pods.values() if title not in by_title]
        coming = (*by_title.values(), *(pod.requests for pod in allowed if pod.uid not in self.pods))
        all_pods = bound + [dict(each) for each in coming]
        for name, amount in requests:
            if amount + sum([each.get(name, 0) for each in all_pods]) > self.allocatable.get(name, math.inf):
                return name
        return None


async def read_use(client: ClusterClient, node: str) -> NodeUse:
    allocatable = read_allocatable(dig(await client.read_node(node), "status", "allocatable") or {})
    pods = {
        pod["metadata"]["uid"]: (f"{pod['metadata']['namespace']}/{pod['metadata']['name']}", pod_requests(pod))
        for pod in await client.all_pods_on(node)
    }
    return NodeUse(allocatable, pods)
