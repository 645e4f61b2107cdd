"""ResourceQuotas: which of them count a pod, and whether they would let it be created."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from webhook.domain import schemas
from webhook.domain.affinity import PREFERRED, REQUIRED
from webhook.domain.caps import CROSS_NAMESPACE
from webhook.domain.containers import containers_of, init_containers_of
from webhook.domain.objects import Json, ReadOnlyJson, dig
from webhook.domain.resources import CPU, MEMORY, PODS, pod_limits, read_amounts, shown
from webhook.domain.selectors import LabelSelector, read_selector
from webhook.workloads.fields import read, section

_PRIORITY = "PriorityClass"
_SCOPES = {"Terminating", "NotTerminating", "BestEffort", "NotBestEffort", _PRIORITY, CROSS_NAMESPACE}


class QuotaUsage(NamedTuple):
    """What a quota needs to know of a pod, beyond its requests."""

    scopes: frozenset[tuple[str, str]]  # Those that it is in. Only PriorityClass has a value.
    limits: tuple[tuple[str, int], ...]
    unstated: frozenset[str]  # Of the names that a quota has for CPU and memory: those that some container lacks.


def read_usage(pod: schemas.Pod) -> QuotaUsage:
    spec: ReadOnlyJson = pod.get("spec") or {}
    own = [spec["resources"]] if spec.get("resources") else []
    unstated: set[str] = set()
    has_any = bool(own)
    for resources in own or (each.get("resources") or {} for each in containers_of(pod) + init_containers_of(pod)):
        for name in (CPU, MEMORY):
            request, limit = dig(resources, "requests", name), dig(resources, "limits", name)
            has_any = has_any or request not in (None, 0, "0") or limit not in (None, 0, "0")
            if limit is None and not own:
                unstated.update(
                    [f"limits.{name}"] if request is not None else [f"limits.{name}", f"requests.{name}", name]
                )
    scopes = {
        "NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating": "",
        "NotBestEffort" if has_any else "BestEffort": "",
    }
    if name := spec.get("priorityClassName") or "":
        scopes[_PRIORITY] = name
    if any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in _pod_terms(spec)):
        scopes[CROSS_NAMESPACE] = ""
    return QuotaUsage(frozenset(scopes.items()), tuple(sorted(pod_limits(pod).items())), frozenset(unstated))


def _pod_terms(spec: ReadOnlyJson) -> Iterator[ReadOnlyJson]:
    for kind in ("podAffinity", "podAntiAffinity") if spec.get("affinity") else ():
        yield from dig(spec, "affinity", kind, REQUIRED) or ()
        yield from (each.get("podAffinityTerm") or {} for each in dig(spec, "affinity", kind, PREFERRED) or ())


def pod_charges(requests: Iterable[tuple[str, int]], usage: QuotaUsage) -> dict[str, int]:
    """By the names that a quota uses."""
    charges = {f"limits.{name}": amount for name, amount in usage.limits} | {f"count/{PODS}": 1}
    for name, amount in requests:
        charges[name] = charges[f"requests.{name}"] = amount
    return charges


def claim_charges(storage_class: str, size: int) -> dict[str, int]:
    charges = {"persistentvolumeclaims": 1, "requests.storage": size}
    by_class = {f"{storage_class}.storageclass.storage.k8s.io/{name}": amount for name, amount in charges.items()}
    return charges | by_class | {"count/persistentvolumeclaims": 1}


class Quota(NamedTuple):
    name: str
    scopes: LabelSelector  # Over a pod's scopes, as if they were labels.
    hard: dict[str, int]
    used: dict[str, int]  # As its status has it.

    def counts(self, usage: QuotaUsage | None) -> bool:
        """None stands for a PVC, which only a quota without scopes counts."""
        return self.scopes.matches(dict(usage.scopes)) if usage else not self.scopes.requirements

    @property
    def not_modelled(self) -> list[str]:
        unknown = [name for name in self.hard if name.startswith("count/") and name.endswith((".apps", ".batch"))]
        unknown += sorted({each.key for each in self.scopes.requirements} - _SCOPES)
        return [f"{', '.join(unknown)} in the ResourceQuota {self.name}"] * bool(unknown)


def read_quota(obj: Json) -> Quota:
    """Raises BadInput."""
    expressions = [
        {"key": scope, "operator": "Exists"} for scope in read(obj, ("spec", "scopes"), list[str], list[str]())
    ]
    for each in read(obj, ("spec", "scopeSelector", "matchExpressions"), list[schemas.Expression], list[Json]()):
        expressions.append(each | {"key": str(each.get("scopeName"))})
    return Quota(
        obj["metadata"]["name"],
        read_selector({"matchExpressions": expressions}) or LabelSelector(),
        read_amounts(section(obj, "spec", "hard"), "spec.hard"),
        read_amounts(section(obj, "status", "used"), "status.used"),
    )


class Account:
    """One quota, and how much of it is used as a plan goes on."""

    def __init__(self, quota: Quota, existing: Iterable[tuple[QuotaUsage | None, Mapping[str, int]]]) -> None:
        self.quota, self.used = quota, Counter[str]()
        for usage, charges in existing:
            self.add(usage, charges, 1)
        # The status also counts what the model does not have. But it lags, by minutes after a pod is resized.
        self.unexplained = Counter(quota.used) - self.used
        self.used += self.unexplained

    def add(self, usage: QuotaUsage | None, charges: Mapping[str, int], sign: int) -> None:
        if self.quota.counts(usage):
            self.used.update({name: sign * charges[name] for name in self.quota.hard if name in charges})

    def refusal(self, usage: QuotaUsage | None, charges: Mapping[str, int]) -> str | None:
        quota = self.quota
        if not quota.counts(usage):
            return None
        if usage and (missing := sorted(usage.unstated & quota.hard.keys())):
            return f"the ResourceQuota {quota.name} requires every container to state {', '.join(missing)}"
        over = [
            f"{name} ({shown(name, self.used[name])} of {shown(name, hard)} used)"
            for name, hard in quota.hard.items()
            if charges.get(name) and self.used[name] + charges[name] > hard
        ]
        return f"the ResourceQuota {quota.name} allows no more {', '.join(over)}" if over else None
