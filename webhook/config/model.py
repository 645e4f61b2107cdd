"""The whole config, and its smaller sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from webhook.config.base import NUMBER, Key, LabelValue, Namespace, Section
from webhook.config.network import Network
from webhook.config.policies import Policy
from webhook.config.qos import Qos
from webhook.config.services import BUILT_IN, Services
from webhook.domain.errors import not_one_of
from webhook.domain.objects import dig

_Weight = Annotated[int, Field(ge=1, le=100), NUMBER]

SCHEDULER_REMOVED = (
    "Berth no longer runs a scheduler of its own; remove this setting, and follow the steps to upgrade to 0.4.0 in "
    "CHANGELOG.md"
)
REMOVED_CHART_VALUES = (("scheduler",), ("previousRoute",), ("certificates", "clientSecretName"))


class PlacementConfig(Section):
    cross_namespace: bool = Field(True, description="Give anti-affinity terms `namespaceSelector: {}`.")
    route: Literal["binding", "resource", "none"] = Field(
        "binding", description="How the binds of workers and bandwidth pods reach Berth."
    )
    binding_webhook: bool = Field(True, description="On the route `resource`, also decide other schedulers' Bindings.")
    hold_seconds: int = Field(
        60, ge=0, le=86400, description="How long a StatefulSet worker's room is kept for its replacement. 0 is never."
    )
    wait_for_node_seconds: int = Field(
        0,
        ge=0,
        le=86400,
        description="How long a recreated worker waits for its cordoned, tainted or unready node. 0 is not at all.",
    )
    protect_workers: bool = Field(
        True, description="Mark each node that has a worker, so that Karpenter and Cluster Autoscaler do not remove it."
    )
    namespaces: list[Namespace] | None = Field(
        None, description="Where Exclusive workers may be. Unset means everywhere."
    )
    mode: Literal["enforce", "observe"] = Field(
        "enforce", description="`observe` changes and refuses nothing, and reports what it would have done."
    )
    observe_namespaces: list[Namespace] = Field(
        [], description="Namespaces that are only observed, whatever `mode` is."
    )

    @model_validator(mode="before")
    @classmethod
    def _names_no_scheduler(cls, data: Any) -> Any:
        if dig(data, "route") == "schedulerName":
            raise ValueError(f"route is schedulerName: {SCHEDULER_REMOVED}")
        if dig(data, "schedulerName") is not None:
            raise ValueError(f"schedulerName is set: {SCHEDULER_REMOVED}")
        return data

    @property
    def decides_bindings(self) -> bool:
        return self.route == "binding" or (self.route == "resource" and self.binding_webhook)

    def observes(self, namespace: str) -> bool:
        return self.mode == "observe" or namespace in self.observe_namespaces

    def allows_exclusive(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces


class Tier(Section):
    key: Key = Field(description="A node label.")
    weight: _Weight = Field(description="Weight of a node that has the same value for it as the cache's nodes.")


class Locality(Section):
    enabled: bool = Field(True, description="Steer Fluid's application pods towards their data.")
    cache_weight: _Weight = Field(100, description="Weight of a node that holds the cache.")
    tiers: list[Tier] = Field(
        [
            {"key": "topology.kubernetes.io/zone", "weight": 50},
            {"key": "topology.kubernetes.io/region", "weight": 20},
        ],
        validate_default=True,
        description="Topology levels, such as the zone, in which to prefer nodes near the cache.",
    )


class Config(Section):
    api_version: Literal["berth.dev/v1"] = Field("berth.dev/v1", description="The version of this format.")
    kind: Literal["Config"] = Field("Config", description="Always `Config`.")
    placement: PlacementConfig = Field(default_factory=PlacementConfig, description="Workers and routing.")
    locality: Locality = Field(default_factory=Locality, description="Fluid's application pods.")
    qos: Qos = Field(default_factory=Qos, description="Levels, enhancements and their guards.")
    services: Services = Field(default_factory=Services, description="Per-service placement.")
    network: Network = Field(default_factory=Network, description="Class ids and NICs.")
    policies: dict[LabelValue, Policy] = Field(
        {}, description="A namespace picks one with the label `berth.dev/policy`."
    )
    require_policy: bool = Field(
        False, description="Only namespaces with that label may have workers and bandwidth pods, or call Berth at all."
    )

    @property
    def advertises(self) -> bool:
        return self.placement.decides_bindings if self.network.advertise is None else self.network.advertise

    @model_validator(mode="after")
    def _advertising_has_a_route(self) -> Self:
        if self.advertises and self.placement.route == "none":
            raise ValueError("network.advertise is set, but placement.route is none, so no NIC is allocated")
        return self

    @model_validator(mode="after")
    def _rules_name_known_services(self) -> Self:
        known = list({**self.services.profiles, **BUILT_IN})
        for index, rule in enumerate(self.qos.rules):
            for service in rule.match.services or ():
                if service not in known:
                    raise ValueError(f"qos.rules[{index}].match.services has {not_one_of(service, known)}")
        return self
