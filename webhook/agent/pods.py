"""The pods of the agent's own node, as senders of traffic."""

import ipaddress
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple, cast

from webhook.cluster.pods import read_pod
from webhook.config.model import Config
from webhook.domain import qos, schemas
from webhook.domain.objects import Json, annotations_of, dig


class Sender(NamedTuple):
    created: str  # First, so that senders sort from the oldest.
    uid: str
    namespace: str
    name: str
    mbps: int = 0  # From its resources, which cannot be changed.
    nic: str = ""
    level: str = qos.SHARED
    host_network: bool = False
    addresses: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"


def read_sender(obj: Json, config: Config) -> Sender:
    pod, host_network = read_pod(cast("schemas.Pod", obj), config), bool(dig(obj, "spec", "hostNetwork"))
    level = config.qos.levels.effective(annotations_of(obj))
    return Sender(
        obj["metadata"].get("creationTimestamp") or "",
        pod.uid,
        pod.namespace,
        pod.name,
        pod.demand.mbps,
        pod.nic,
        level if config.qos.allows(level, pod.namespace) else qos.SHARED,
        host_network,
        () if host_network or _has_no_sandbox(obj) else _addresses(obj),
    )


def _has_no_sandbox(obj: Json) -> bool:
    """The status still shows the old address then, although another pod may have it already."""
    conditions = dig(obj, "status", "conditions") or ()
    return any((each.get("type"), each.get("status")) == ("PodReadyToStartContainers", "False") for each in conditions)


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
        self._senders: dict[Hashable, Sender] = {}

    @property
    def senders(self) -> list[Sender]:
        return sorted(self._senders.values())

    def put(self, obj: Json) -> Hashable:
        sender = read_sender(obj, self.config)
        if self._senders.get(sender.uid) != sender:
            self._senders[sender.uid] = sender
            self._on_change()
        return sender.uid

    def remove(self, obj: Json) -> None:
        self._senders.pop(obj["metadata"]["uid"], None)
        self._on_change()

    async def keep_only(self, keys: set[Hashable]) -> None:
        self._senders = {uid: sender for uid, sender in self._senders.items() if uid in keys}
        self.listed = True
        self._on_change()
