"""The scheduler's rules that depend only on the node's own labels and taints: selectors, affinity and tolerations."""

from functools import lru_cache
from typing import NamedTuple

from webhook.domain import schemas
from webhook.domain.affinity import REQUIRED, Condition, conditions
from webhook.domain.objects import Json, dig


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        matches = self.operator == "Exists" or self.value == taint.value
        return matches and self.key in ("", taint.key) and self.effect in ("", taint.effect)


class NodeSelection(NamedTuple):
    """Which nodes a pod may use. The default allows every node that has no taint."""

    selector: frozenset[tuple[str, str | None]] = frozenset()
    terms: frozenset[frozenset[Condition]] | None = None
    tolerations: frozenset[Toleration] = frozenset()

    def rejects(self, name: str, labels: dict[str, str], taints: tuple[Taint, ...]) -> str | None:
        """Why the pod cannot use the node, or None if it can."""
        return self.untolerated(taints) or self.mismatch(name, labels)

    def untolerated(self, taints: tuple[Taint, ...]) -> str | None:
        for taint in taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return "it is cordoned" if taint.key == CORDON.key else f"it has the taint {taint.key}"
        return None

    def mismatch(self, name: str, labels: dict[str, str]) -> str | None:
        if not self.selector <= labels.items():
            return "it does not match the pod's node selector"
        # A term with no expression matches no node.
        if self.terms is not None and not any(
            term and all(_holds(c, name, labels) for c in term) for term in self.terms
        ):
            return "it does not match the pod's node affinity"
        return None


def _holds(condition: Condition, name: str, labels: dict[str, str]) -> bool:
    part, key, operator, values = condition
    value = name if part == "matchFields" else labels.get(key)
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        (limit,) = map(int, values)
        return int(value or "") > limit if operator == "Gt" else int(value or "") < limit
    except ValueError:
        return False


def read_selection(spec: schemas.PodSpec) -> NodeSelection:
    required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
    tolerations = (
        Toleration(*(str(each.get(field) or "") for field in Toleration._fields))
        for each in spec.get("tolerations") or ()
    )
    terms = None if required is None else frozenset(map(conditions, required.get("nodeSelectorTerms") or ()))
    return _shared(NodeSelection(frozenset((spec.get("nodeSelector") or {}).items()), terms, frozenset(tolerations)))


@lru_cache(maxsize=256)
def _shared(selection: NodeSelection) -> NodeSelection:
    """A workload's pods all have the same selection, so they share one object."""
    return selection


def read_taints(node: Json) -> tuple[Taint, ...]:
    """The taints that keep pods off the node. A cordon counts as one."""
    listed = dig(node, "spec", "taints")
    taints = (
        [Taint(*(str(dig(each, field) or "") for field in Taint._fields)) for each in listed]
        if isinstance(listed, list)
        else []
    )
    if dig(node, "spec", "unschedulable"):
        taints.insert(0, CORDON)
    return tuple(taint for taint in taints if taint.effect != "PreferNoSchedule")
