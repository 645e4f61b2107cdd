"""What a pod's spec asks of the scheduler."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import orjson

from webhook.cluster.enforcement import scheduler_of, was_given_to_removed_scheduler
from webhook.domain import keys
from webhook.domain.affinity import REQUIRED
from webhook.domain.containers import containers_of, init_containers_of
from webhook.domain.node_selection import NodeSelection, read_selection
from webhook.domain.objects import ReadOnlyJson, dig, labels_of
from webhook.domain.resources import pod_requests
from webhook.domain.schemas import Pod, parse
from webhook.domain.selectors import LabelSelector, Requirement, read_selector
from webhook.planning import schemas
from webhook.planning.quotas import QuotaUsage, read_usage
from webhook.workloads.known import unknown_in_pod

_ANY_ADDRESS = "0.0.0.0"
_INLINE_DISKS = {"awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "iscsi", "rbd"}


class PodTerm(NamedTuple):
    """A required pod affinity or anti-affinity term."""

    selector: LabelSelector | None
    namespaces: frozenset[str]
    namespace_selector: LabelSelector | None
    topology_key: str

    def selects(self, namespace: str, namespace_labels: Mapping[str, str], labels: Mapping[str, str]) -> bool:
        covered = namespace in self.namespaces or (
            self.namespace_selector is not None and self.namespace_selector.matches(namespace_labels)
        )
        return covered and self.selector is not None and self.selector.matches(labels)

    @property
    def separates_datasets(self) -> bool:
        """Whether it is one of the terms with which Fluid and Berth keep Exclusive workers apart."""
        requirements = self.selector.requirements if self.selector else ()
        return (
            self.topology_key == keys.HOSTNAME
            and bool(requirements)
            and all(
                key == keys.PLACEMENT or (key == keys.DATASET and values is None) for key, values, _ in requirements
            )
        )


class HostPort(NamedTuple):
    port: int
    protocol: str
    address: str

    def conflicts_with(self, other: "HostPort") -> bool:
        addresses = self.address, other.address
        return self[:2] == other[:2] and (self.address == other.address or _ANY_ADDRESS in addresses)


class Spread(NamedTuple):
    """A topology spread constraint that forbids scheduling."""

    topology_key: str
    max_skew: int
    min_domains: int
    selector: LabelSelector | None
    honours_affinity: bool
    honours_taints: bool


class Constraints(NamedTuple):
    selection: NodeSelection
    requests: tuple[tuple[str, int], ...]
    ports: frozenset[HostPort]
    affinity: tuple[PodTerm, ...]
    anti_affinity: tuple[PodTerm, ...]
    spread: tuple[Spread, ...]
    usage: QuotaUsage
    gated: bool
    scheduler: str
    not_modelled: tuple[str, ...]
    sizes: bytes  # As JSON: the part of its spec from which the requests are worked out.


def read_constraints(pod: Pod, namespace: str) -> Constraints:
    """Raises BadInput. It applies the API server's defaults, so a manifest gives the same as the stored pod."""
    parse(schemas.Pod, pod)
    spec = pod.get("spec") or {}
    return _shared(
        Constraints(
            selection=read_selection(spec),
            requests=tuple(sorted(pod_requests(pod).items())),
            ports=frozenset(_host_ports(pod)),
            affinity=_terms(pod, namespace, "podAffinity"),
            anti_affinity=_terms(pod, namespace, "podAntiAffinity"),
            spread=tuple(_spread(pod)),
            usage=read_usage(pod),
            gated=_is_gated(pod),
            # Its replacement goes to the default one.
            scheduler=keys.DEFAULT_SCHEDULER if was_given_to_removed_scheduler(pod) else scheduler_of(pod),
            not_modelled=tuple(dict.fromkeys([*_not_modelled(spec), *unknown_in_pod(pod)])),
            sizes=_sizes(spec),
        )
    )


@lru_cache(maxsize=8192)
def _shared(constraints: Constraints) -> Constraints:
    """A workload's pods have equal constraints, so they share one object."""
    return constraints


def _sizes(spec: ReadOnlyJson) -> bytes:
    containers = {
        field: [
            {key: each.get(key) for key in ("name", "restartPolicy", "resources")} for each in spec.get(field) or ()
        ]
        for field in ("containers", "initContainers")
    }
    return orjson.dumps(containers | {field: spec.get(field) for field in ("resources", "overhead")})


def _host_ports(pod: Pod) -> Iterator[HostPort]:
    sidecars = [each for each in init_containers_of(pod) if each.get("restartPolicy") == "Always"]
    on_host = dig(pod, "spec", "hostNetwork")
    for container in containers_of(pod) + sidecars:
        for each in dig(container, "ports") or ():
            if port := each.get("hostPort") or (on_host and each.get("containerPort")):
                yield HostPort(port, each.get("protocol") or "TCP", each.get("hostIP") or _ANY_ADDRESS)


def _terms(pod: Pod, namespace: str, kind: str) -> tuple[PodTerm, ...]:
    return tuple(_term(each, namespace, labels_of(pod)) for each in dig(pod, "spec", "affinity", kind, REQUIRED) or ())


def _spread(pod: Pod) -> Iterator[Spread]:
    for each in dig(pod, "spec", "topologySpreadConstraints") or ():
        if each.get("whenUnsatisfiable") != "ScheduleAnyway":
            yield Spread(
                each.get("topologyKey") or "",
                each.get("maxSkew") or 1,
                each.get("minDomains") or 1,
                _pod_selector(each, labels_of(pod)),
                honours_affinity=each.get("nodeAffinityPolicy") != "Ignore",
                honours_taints=each.get("nodeTaintsPolicy") == "Honor",
            )


def _pod_selector(term: ReadOnlyJson, labels: Mapping[str, str]) -> LabelSelector | None:
    if (selector := read_selector(term.get("labelSelector"))) is None:
        return None
    from_labels = {
        Requirement(key, frozenset([labels[key]]), negated)
        for field, negated in (("matchLabelKeys", False), ("mismatchLabelKeys", True))
        for key in term.get(field) or ()
        if key in labels
    }
    return LabelSelector(selector.requirements | from_labels)


def _term(term: ReadOnlyJson, namespace: str, labels: Mapping[str, str]) -> PodTerm:
    namespace_selector = read_selector(term.get("namespaceSelector"))
    return PodTerm(
        _pod_selector(term, labels),
        frozenset(term.get("namespaces") or [namespace] * (namespace_selector is None)),
        namespace_selector,
        term.get("topologyKey", ""),
    )


def _not_modelled(spec: ReadOnlyJson) -> Iterator[str]:
    if spec.get("resourceClaims"):
        yield "resourceClaims"
    if spec.get("runtimeClassName") and not spec.get("overhead"):
        yield "the RuntimeClass's overhead and node selector"
    for each in spec.get("topologySpreadConstraints") or ():
        selector = read_selector(each.get("labelSelector"))
        if each.get("whenUnsatisfiable") != "ScheduleAnyway" and selector and not selector.requirements:
            yield "a spread constraint with an empty selector, which versions of Kubernetes count differently"
    if any(each.get("operator") in ("Gt", "Lt") for each in spec.get("tolerations") or ()):
        yield "tolerations that compare numbers"
    for volume in spec.get("volumes") or ():
        if "ephemeral" in volume:
            yield "where an ephemeral volume can be provisioned"
        if _INLINE_DISKS & volume.keys():
            yield "conflicts and limits of inline disk volumes"


def _is_gated(pod: Pod) -> bool:
    """A pod that does not exist yet would have Berth's gate only for a moment, or until its node is back."""
    gates = [dig(gate, "name") for gate in dig(pod, "spec", "schedulingGates") or ()]
    return bool(gates) and (gates != [keys.WAIT_GATE] or bool(dig(pod, "metadata", "uid")))
