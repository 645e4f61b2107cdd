"""The cache's pods and claims by node, and helpers for other indexes."""

from collections import Counter
from typing import Any

from webhook.cluster.pods import Pod
from webhook.domain.claims import Claim


def discard(index: dict[str, dict[str, Any]], outer: str, inner: str) -> None:
    """An outer key with no member left is removed."""
    members = index.get(outer, {})
    members.pop(inner, None)
    if not members:
        index.pop(outer, None)


def decrement(counts: Counter[Any], key: object) -> None:
    """A key whose count reaches 0 is removed."""
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


class PodsByNode:
    """`ClusterCache` describes the tables that it shows."""

    def __init__(self) -> None:
        self.bound: dict[str, dict[str, Pod]] = {}
        self.pending: dict[str, Pod] = {}
        self.nominated: dict[str, dict[str, Pod]] = {}
        self.reserved_nodes: dict[str, dict[str, None]] = {}
        self.unlabelled: dict[str, dict[str, None]] = {}  # Workers with no placement label, by namespace.

    def replace_pod(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        if old:
            self.pending.pop(uid, None)
            discard(self.bound, old.node, uid)
            discard(self.nominated, old.nominated, uid)
            discard(self.unlabelled, old.namespace, uid)
        if new and new.demand:
            (self.bound.setdefault(new.node, {}) if new.node else self.pending)[uid] = new
            if new.nominated and not new.node and not new.terminating:
                self.nominated.setdefault(new.nominated, {})[uid] = new
        if new and new.unlabelled:
            self.unlabelled.setdefault(new.namespace, {})[uid] = None

    def replace_claim(self, node: str, old: Claim | None, new: Claim | None) -> None:
        for entry in old.entries if old else ():
            discard(self.reserved_nodes, entry.uid, node)
        for entry in new.entries if new else ():
            self.reserved_nodes.setdefault(entry.uid, {})[node] = None
