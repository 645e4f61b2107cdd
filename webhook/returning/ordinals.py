"""Which pods a StatefulSet wants."""

from webhook.domain import keys
from webhook.domain.objects import Json, dig


def wants_pod(statefulset: Json | None, name: str) -> bool:
    """Whether the StatefulSet's controller will create a worker with this name."""
    spec = (statefulset or {}).get("spec") or {}
    is_workers = "template" not in spec or dig(spec, "template", "metadata", "labels", keys.DATASET) is not None
    return statefulset is not None and is_workers and wants_ordinal(statefulset, name)


def wants_ordinal(statefulset: Json, name: str) -> bool:
    """Whether a pod with this name is one of the StatefulSet's replicas."""
    if dig(statefulset, "metadata", "deletionTimestamp"):
        return False
    spec = statefulset.get("spec") or {}
    try:
        ordinal, start = int(name.rpartition("-")[2]), int(dig(spec, "ordinals", "start") or 0)
        # An Advanced StatefulSet can skip ordinals, given as numbers or as ranges such as "3-5".
        ranges = [[int(end) for end in str(each).split("-")] for each in spec.get("reserveOrdinals") or ()]
        position, next_ordinal = ordinal - start, start
        for first, last in sorted((each[0], each[-1]) for each in ranges):
            if first <= ordinal <= last:
                return False
            if last < ordinal and last >= next_ordinal:
                position -= last - max(first, next_ordinal) + 1
                next_ordinal = last + 1
        return 0 <= position < int(1 if spec.get("replicas") is None else spec["replicas"])
    except (ValueError, TypeError):
        return False
