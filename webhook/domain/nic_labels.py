"""The node labels that give the largest NIC, and the required affinity on them that some pods get.

A scheduler never preempts on a node that affinity rules out. But a kubelet checks that affinity again each time it
starts, and kills a running pod that fails. So a label keeps a value that passes for every pod on its node.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from webhook.domain import keys, schemas
from webhook.domain.affinity import REQUIRED
from webhook.domain.nics import RESTRICTIONS, Inventory
from webhook.domain.objects import Json, dig

KEYS = tuple(keys.LARGEST_NIC[restriction] for restriction in RESTRICTIONS)


class NicRule(NamedTuple):
    """A pod's affinity on one of the labels. A node without the label passes."""

    key: str
    excluded: frozenset[str] | None  # None excludes every value below the pod's request.

    def rules_out(self, labels: Mapping[str, str | None], mbps: int) -> bool:
        if (value := labels.get(self.key)) is None:
            return False
        return read_value(value) < mbps if self.excluded is None else value in self.excluded


def read_value(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def read_rule(spec: schemas.PodSpec) -> NicRule | None:
    for term in dig(spec, "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms") or ():
        for each in term.get("matchExpressions") or ():
            if each.get("key") in KEYS and each.get("operator") in ("Gt", "NotIn"):
                return _shared_rule(
                    each["key"], None if each["operator"] == "Gt" else frozenset(each.get("values") or ())
                )
    return None


_shared_rule = lru_cache(maxsize=256)(NicRule)


def terms_excluding(key: str, values: Iterable[str]) -> list[Json]:
    """One term, since Karpenter drops all required terms but the last. It needs no label in the NodePool."""
    return [{"matchExpressions": [{"key": key, "operator": "NotIn", "values": sorted(values)}]}]


def terms_at_least(key: str, mbps: int) -> list[Json]:
    """For pods whose affinity must not depend on today's nodes. The term that Karpenter keeps comes last."""
    return [
        {"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]},
        {"matchExpressions": [{"key": key, "operator": "Gt", "values": [str(mbps - 1)]}]},
    ]


def largest_nics(inventory: Inventory) -> tuple[int, ...]:
    """Allocatable Mbps, in the order of KEYS."""
    return tuple(
        max((nic.allocatable for nic in inventory.nics if nic.suits(restriction)), default=0)
        for restriction in RESTRICTIONS
    )


def label_value(key: str, largest: int, pods: Collection[tuple[NicRule, int]]) -> str:
    """The largest NIC's Mbps, unless one of the node's pods, given by rule and request, needs more.

    Such a value has a leading zero. It is then no healthy node's value, so new pods can exclude it.
    """
    needed = max((mbps for rule, mbps in pods if rule.key == key), default=0)
    kept = (f"0{mbps}" for mbps in itertools.count(max(needed, largest)))
    values = itertools.chain([str(largest)] if largest >= needed else [], kept)
    return next(value for value in values if not any(rule.rules_out({key: value}, mbps) for rule, mbps in pods))


def is_kept_value(value: str) -> bool:
    return value.startswith("0") and value != "0"
