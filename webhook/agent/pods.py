"""The pods of the agent's own node."""

import ipaddress
import itertools
import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple, cast

from webhook.cluster.pods import read_pod
from webhook.config.model import Config
from webhook.domain import keys, qos, schemas
from webhook.domain.objects import Json, annotations_of, dig

_STATIC_UID = re.compile(r"[0-9a-f]{32}")  # No other pod's UID has this form.


class NodePod(NamedTuple):
    created: str  # First, so that pods sort from the oldest.
    uid: str
    namespace: str
    name: str
    mbps: int = 0  # From its resources, which cannot be changed.
    nic: str = ""
    level: str = qos.SHARED
    host_network: bool = False
    addresses: tuple[str, ...] = ()
    sandbox_started: str = ""
    static_uid: str = ""  # A mirror pod's: the UID by which the kubelet knows it, and names its cgroup.
    address_order: int = 0  # Higher if the watch showed its addresses later. 0 if they were in the first listing.

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"


def read_node_pod(obj: Json, config: Config) -> NodePod:
    pod, host_network = read_pod(cast("schemas.Pod", obj), config), bool(dig(obj, "spec", "hostNetwork"))
    level, sandbox = config.qos.levels.effective(annotations_of(obj)), _sandbox_condition(obj)
    mirrored = annotations_of(obj).get(keys.MIRROR) or ""
    return NodePod(
        obj["metadata"].get("creationTimestamp") or "",
        pod.uid,
        pod.namespace,
        pod.name,
        pod.demand.mbps,
        pod.nic,
        level if config.qos.allows(level, pod.namespace) else qos.SHARED,
        host_network,
        # With no sandbox, the status still shows the old address, although another pod may have it already.
        () if host_network or sandbox.get("status") == "False" else _addresses(obj),
        sandbox.get("lastTransitionTime") or "",
        mirrored if _STATIC_UID.fullmatch(mirrored) else "",
    )


def owners_of_addresses(pods: Iterable[NodePod]) -> dict[str, str]:
    """The UID of each address's pod. Of two pods that show the same address, it is the one that got it last."""
    in_order = sorted(pods, key=lambda each: (each.address_order, each.sandbox_started, each.created))
    return {address: each.uid for each in in_order for address in each.addresses}


def _sandbox_condition(obj: Json) -> Json:
    conditions = dig(obj, "status", "conditions") or ()
    return next((each for each in conditions if each.get("type") == "PodReadyToStartContainers"), {})


def _addresses(obj: Json) -> tuple[str, ...]:
    found = []
    for each in dig(obj, "status", "podIPs") or ():
        with suppress(ValueError):
            # Through its bytes, so that nothing but the address reaches nft's script.
            found.append(str(ipaddress.ip_address(ipaddress.ip_address(each.get("ip")).packed)))
    return tuple(found)


class NodePods:
    """The store of the agent's watch."""

    def __init__(self, config: Config, on_change: Callable[[], None]) -> None:
        self.config, self.listed = config, False
        self._on_change = on_change
        self._pods: dict[Hashable, NodePod] = {}
        self._order = itertools.count(1)

    @property
    def pods(self) -> list[NodePod]:
        return sorted(self._pods.values())

    def put(self, obj: Json) -> Hashable:
        pod = read_node_pod(obj, self.config)
        known = self._pods.get(pod.uid)
        if known and known.addresses == pod.addresses:
            pod = pod._replace(address_order=known.address_order)
        elif self.listed:
            pod = pod._replace(address_order=next(self._order))
        if known != pod:
            self._pods[pod.uid] = pod
            self._on_change()
        return pod.uid

    def remove(self, obj: Json) -> None:
        self._pods.pop(obj["metadata"]["uid"], None)
        self._on_change()

    async def keep_only(self, keys: set[Hashable]) -> None:
        self._pods = {uid: pod for uid, pod in self._pods.items() if uid in keys}
        self.listed = True
        self._on_change()
