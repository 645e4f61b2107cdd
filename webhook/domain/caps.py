"""The ResourceQuotas that limit how many workers a namespace has."""

from typing import NamedTuple

from webhook.domain.errors import BadInput
from webhook.domain.objects import Json, dig
from webhook.domain.quantity import parse_quantity

CROSS_NAMESPACE = "CrossNamespacePodAffinity"  # Every worker has such a term, from Berth.


class Cap(NamedTuple):
    name: str
    pods: int
    counts_only_workers: bool  # It has the scope above. Otherwise it counts all pods.


def read_cap(quota: Json) -> Cap | None:
    """None unless the quota limits the number of pods, and counts every worker. Raises BadInput."""
    try:
        listed = (dig(each, "scopeName") for each in dig(quota, "spec", "scopeSelector", "matchExpressions") or ())
        scopes = {*(dig(quota, "spec", "scopes") or ()), *listed}
        stated = (dig(quota, "spec", "hard", name) for name in ("pods", "count/pods"))
        limits = [parse_quantity(each) for each in stated if each is not None]
    except (TypeError, ValueError) as error:
        raise BadInput(f"spec: {error}") from None
    if not limits or scopes - {CROSS_NAMESPACE}:
        return None
    if not scopes and not min(limits):
        return None  # This pauses the namespace. With no new pod it gains no node, so it may keep its holds.
    return Cap(quota["metadata"]["name"], min(limits), bool(scopes))
