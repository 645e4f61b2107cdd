"""Workers that should exist and do not. Their StatefulSet counts them, and its controller's Events give the cause."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import Kind
from webhook.domain import keys
from webhook.domain.objects import Json, dig

if TYPE_CHECKING:
    from webhook.apiserver.api import Api

FAILED_CREATE = "FailedCreate"


class Shortfall(NamedTuple):
    namespace: str
    name: str
    uid: str
    wanted: int
    missing: int
    generation: int
    waits_in_order: bool  # The controller creates no more pods until those that exist are ready.

    def cause(self, events: Iterable[Json]) -> str:
        if self.waits_in_order:
            return "its controller creates them in order, and an earlier one is not ready"
        own = [each for each in events if dig(each, "involvedObject", "uid") == self.uid]
        if last := max(own, key=event_time, default=None):
            return f"at {event_time(last)} its controller said: {last.get('message')}"
        return "its controller has recorded no failure"


def event_time(event: Json) -> str:
    return str(event.get("lastTimestamp") or dig(event, "metadata", "creationTimestamp") or "")


def _count(obj: Json, *path: str, default: int = 0) -> int:
    value = dig(obj, *path)
    return value if isinstance(value, int) else default


def shortfall_of(statefulset: Json) -> Shortfall | None:
    """None also for a manifest, which has no status."""
    meta = statefulset["metadata"]
    is_workers = dig(statefulset, "spec", "template", "metadata", "labels", keys.DATASET) is not None
    wanted, existing = _count(statefulset, "spec", "replicas", default=1), _count(statefulset, "status", "replicas")
    if not is_workers or existing >= wanted or "status" not in statefulset or meta.get("deletionTimestamp"):
        return None
    is_ordered = dig(statefulset, "spec", "podManagementPolicy") != "Parallel"
    waits = is_ordered and _count(statefulset, "status", "availableReplicas") < existing
    namespace = meta.get("namespace") or "default"
    return Shortfall(
        namespace, meta["name"], meta.get("uid") or "", wanted, wanted - existing, _count(meta, "generation"), waits
    )


def longest_wait_for_turn(statefulset: Json | None, name: str, hold_seconds: int) -> int:
    """0 unless the controller is waiting for an earlier pod. It can take twice minReadySeconds over each."""
    shortfall = shortfall_of(statefulset) if statefulset and "metadata" in statefulset else None
    ordinal = name.rpartition("-")[2]
    if not (statefulset and shortfall and shortfall.waits_in_order and ordinal.isdecimal()):
        return 0
    earlier = int(ordinal) - _count(statefulset, "spec", "ordinals", "start")
    return earlier * (hold_seconds + 2 * _count(statefulset, "spec", "minReadySeconds"))


class ShortfallStore:
    """For the server's watch of one kind of StatefulSet."""

    def __init__(self) -> None:
        self.by_uid: dict[Hashable, Shortfall] = {}

    def put(self, obj: Json) -> Hashable | None:
        self.remove(obj)
        if found := shortfall_of(obj):
            self.by_uid[found.uid] = found
        return found.uid if found else None

    def remove(self, obj: Json) -> None:
        self.by_uid.pop(obj["metadata"].get("uid"), None)

    async def keep_only(self, keys: set[Hashable]) -> None:
        self.by_uid = {uid: each for uid, each in self.by_uid.items() if uid in keys}


def by_namespace(stores: Iterable[ShortfallStore]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for each in (shortfall for store in stores for shortfall in store.by_uid.values()):
        counts[each.namespace] += each.missing
    return counts


async def prompt_controllers(api: "Api", stores: Mapping[Kind, ShortfallStore]) -> None:
    """After an outage of Berth's, a controller backs off for as long again. Any change makes it retry now.

    It corrects observedGeneration in that same attempt, so the write leaves nothing behind.
    """
    for kind, each in [(kind, each) for kind, store in stores.items() for each in store.by_uid.values()]:
        if not each.waits_in_order:
            patch = {"metadata": {"uid": each.uid}, "status": {"observedGeneration": max(each.generation - 1, 0)}}
            with suppress(ApiError):
                await api.call("PATCH", kind.path(each.namespace, each.name) + "/status", patch)
