"""The `services` section, and the services that Opni defines."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from webhook.config.base import NUMBER, Key, Labels, LabelValue, Level, ObjectName, Section, form
from webhook.domain.errors import quoted, suggestion
from webhook.domain.objects import includes

OPNI_SERVICE = "opni.io/service"
_OPNI_KINDS = (
    "inference", "drain", "preprocessing", "payload-receiver",
    "gpu-controller", "metrics", "training-controller", "opensearch-update",
)  # fmt: skip
OPNI_IMAGES = {kind: f"opni-{kind}-service" for kind in _OPNI_KINDS} | {"gpu-controller": "opni-gpu-service-controller"}
BUILT_IN = {kind: {OPNI_SERVICE: kind} for kind in _OPNI_KINDS} | {
    role: {"app": "opensearch", "role": role} for role in ("data", "client", "master", "kibana")
}
_SIDECARS = [
    "istio-proxy", "linkerd-proxy", "envoy", "envoy-sidecar", "consul-dataplane",
    "kuma-sidecar", "daprd", "vault-agent", "cloud-sql-proxy", "fluid-fuse", "fluid-fuse-0",
]  # fmt: skip

_ImagePart = Annotated[str, form(r"[A-Za-z0-9_\[][\w.:/@\[\]-]*", "part of an image reference")]


class Toleration(Section):
    key: Key | Literal[""] = Field("", description="As in a pod.")
    operator: Literal["Equal", "Exists"] | None = Field(None, description="As in a pod.")
    value: LabelValue = Field("", description="As in a pod.")
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = Field("", description="As in a pod.")
    toleration_seconds: Annotated[int, Field(ge=-(2**63), lt=2**63), NUMBER] | None = Field(
        None, description="As in a pod."
    )

    @model_validator(mode="after")
    def _valid_in_a_pod(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("operator Exists takes no value")
        if self.operator != "Exists" and not self.key:
            raise ValueError("a toleration with no key needs operator Exists")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs effect NoExecute")
        return self


class Image(Section):
    reference: _ImagePart | None = Field(
        None, description="A complete image reference. It overrides the next three keys."
    )
    repository: _ImagePart | None = Field(None, description="What comes before the image's name.")
    name: _ImagePart | None = Field(None, description="The image's name. Opni's kinds have theirs built in.")
    version: Annotated[str, form(r"\w[\w.-]{0,127}", "an image tag")] | None = Field(None, description="The tag.")
    pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = Field(None, description="For the main container.")
    pull_secrets: list[ObjectName] = Field([], description="Names of Secrets to add.")

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_reference(cls, data: Any) -> Any:
        return {"reference": data} if isinstance(data, str) else data


class Settings(Section):
    node_selector: Labels = Field(
        {}, description="A profile's selector, unless empty, replaces the global one. They are not merged."
    )
    tolerations: list[Toleration] = Field([], description="The global ones come first, then the profile's.")
    image: Image | None = Field(None, description="The main container's image. Parts not given stay as they are.")
    level: Level | None = Field(None, description="The QoS level of pods that state none.")


class ServiceMatch(Section):
    labels: Labels = Field(min_length=1, description="The pod has all of these labels.")


class Profile(Settings):
    match: ServiceMatch | None = Field(None, description="Which pods. An Opni kind or OpenSearch role needs none.")


class Services(Section):
    shared: Settings | None = Field(None, alias="global", description="Settings for every service.")
    profiles: dict[ObjectName, Profile] = Field({}, description="By service. The first match applies; Helm sorts them.")
    sidecars: list[str] = Field(_SIDECARS, description="Containers that are never taken for the main one.")

    @model_validator(mode="after")
    def _profiles_match_something(self) -> Self:
        for name, profile in self.profiles.items():
            if profile.match is None and name not in BUILT_IN:
                raise ValueError(
                    f"profile {quoted(name)} is not built in{suggestion(name, BUILT_IN)}: give match.labels"
                )
        if self.shared and self.shared.image and (self.shared.image.reference or self.shared.image.name):
            raise ValueError("global.image would give every service one image; set repository and version instead")
        return self

    @cached_property
    def has_global_settings(self) -> bool:
        return self.shared not in (None, Settings())

    def service_of(self, labels: dict[str, str]) -> str | None:
        """The first profile that matches a pod's labels, or else the built-in service that does."""
        for name, profile in self.profiles.items():
            if includes(labels, profile.match.labels if profile.match else BUILT_IN[name]):
                return name
        for name in (labels.get(OPNI_SERVICE, ""), labels.get("role", "")):
            if name in BUILT_IN and name not in self.profiles and includes(labels, BUILT_IN[name]):
                return name
        return None
