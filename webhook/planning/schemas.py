"""The fields that the model reads, beyond those in domain/schemas.py. The server never checks these."""

from typing_extensions import TypedDict

from webhook.domain.schemas import Expression, List, Resources, Strings


class Selector(TypedDict, total=False):
    matchLabels: Strings
    matchExpressions: List[Expression] | None


class PodTerm(TypedDict, total=False):
    labelSelector: Selector | None
    namespaceSelector: Selector | None
    namespaces: List[str] | None
    topologyKey: str
    matchLabelKeys: List[str] | None
    mismatchLabelKeys: List[str] | None


class Preference(TypedDict, total=False):
    podAffinityTerm: PodTerm | None


class Spread(TypedDict, total=False):
    maxSkew: int | None
    minDomains: int | None
    topologyKey: str | None
    whenUnsatisfiable: str | None
    labelSelector: Selector | None
    matchLabelKeys: List[str] | None
    mismatchLabelKeys: None


class PodTerms(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: List[PodTerm] | None
    preferredDuringSchedulingIgnoredDuringExecution: List[Preference] | None


class Affinity(TypedDict, total=False):
    podAffinity: PodTerms | None
    podAntiAffinity: PodTerms | None


class Port(TypedDict, total=False):
    containerPort: int | None
    hostPort: int | None
    hostIP: str | None
    protocol: str | None


class Container(TypedDict, total=False):
    ports: List[Port] | None


class PodSpec(TypedDict, total=False):
    affinity: Affinity | None
    containers: List[Container] | None
    initContainers: List[Container] | None
    resources: Resources | None
    topologySpreadConstraints: List[Spread] | None


class ContainerStatus(TypedDict, total=False):
    name: str
    resources: Resources | None
    allocatedResources: dict[str, object] | None


class PodStatus(TypedDict, total=False):
    resources: Resources | None
    allocatedResources: dict[str, object] | None
    initContainerStatuses: List[ContainerStatus] | None
    containerStatuses: List[ContainerStatus] | None


class Pod(TypedDict, total=False):
    spec: PodSpec | None
    status: PodStatus | None
