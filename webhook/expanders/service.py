"""Stage: per-service node selector, tolerations, image and level. It also finds the main container."""

from typing import NamedTuple

from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.config.services import BUILT_IN, OPNI_IMAGES, Image, Settings
from webhook.domain import schemas
from webhook.domain.containers import containers_of, main_container
from webhook.domain.errors import quoted
from webhook.domain.objects import Json, includes
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation
from webhook.expanders.scope import has_service_settings


class _Service(NamedTuple):
    """A profile merged with the global settings."""

    node_selector: dict[str, str]
    tolerations: list[Json]
    image: Image | None
    level: str | None


def _merge(name: str, shared: Settings, own: Settings) -> _Service:
    image = shared.image.model_dump(by_alias=True, exclude_defaults=True) if shared.image else {}
    if name not in OPNI_IMAGES and own.image is None:
        # The global repository and version are those of Opni's own images.
        image = {key: value for key, value in image.items() if key not in ("repository", "version")}
    if own.image:
        secrets = [*image.get("pullSecrets", ()), *own.image.pull_secrets]
        image |= own.image.model_dump(by_alias=True, exclude_defaults=True) | {"pullSecrets": secrets}
    if name in OPNI_IMAGES and image.keys() & {"repository", "version"}:
        image.setdefault("name", OPNI_IMAGES[name])
    return _Service(
        node_selector=own.node_selector or shared.node_selector,
        tolerations=[t.model_dump(by_alias=True, exclude_defaults=True) for t in shared.tolerations + own.tolerations],
        image=Image.model_validate(image) if image else None,
        level=own.level or shared.level,
    )


def _reference(current: str, image: Image) -> str:
    if image.reference or not (image.repository or image.name or image.version):
        return image.reference or current
    untagged, at, digest = current.partition("@")
    repository, _, last = untagged.rpartition("/")
    name, colon, tag = last.partition(":")
    # Drop the digest if the tag or name changes: it would override a new tag, and is invalid under a new name.
    pinned = at + digest if not image.version and image.name in (None, name) else ""
    path = "/".join(filter(None, [(image.repository or repository).rstrip("/"), image.name or name]))
    return path + (f":{image.version}" if image.version else colon + tag) + pinned


def _normalized(toleration: Json) -> Json:
    return {"operator": "Equal"} | {key: value for key, value in toleration.items() if value not in ("", None)}


class ServiceStage:
    name = "service"

    def __init__(self, config: Config) -> None:
        self._config = config
        services = config.services
        shared = services.shared or Settings()
        self._sidecars = frozenset(services.sidecars)
        # By service. None is for a value of opni.io/service that is not built in.
        self._settings = {
            name: _merge(name or "", shared, services.profiles.get(name or "", Settings()))
            for name in (None, *BUILT_IN, *services.profiles)
        }

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        mutation.main = self._main(mutation)
        mutation.service = self._config.services.service_of(mutation.labels)
        if mutation.opted_out or not has_service_settings(self._config, mutation):
            return
        service = self._settings[mutation.service]
        mutation.service_level = service.level
        if not mutation.is_template:
            why = f"profile {mutation.service or 'global'}"
            self._place(mutation, service, why)
            if service.image:
                self._set_image(mutation, service.image, why)

    def _main(self, mutation: PodMutation) -> schemas.Container | None:
        sidecars = self._sidecars
        if first := mutation.subject.first_container:
            # A container that another webhook inserted in front since Berth's last pass is also a sidecar.
            names = [container.get("name", "") for container in containers_of(mutation.pod)]
            sidecars |= set(names[: names.index(first)] if first in names else ())
        return main_container(mutation.pod, sidecars)

    def _place(self, mutation: PodMutation, service: _Service, why: str) -> None:
        own = mutation.spec.get("nodeSelector") or {}
        for key, value in service.node_selector.items():
            if key not in own:
                mutation.set(WritableField.NODE_SELECTOR, key, value, why)
            elif not includes(own, {key: value}):
                mutation.warn(
                    f"nodeSelector {key} is {quoted(own[key])}, but {why} has {quoted(value)}; the pod's stays"
                )
        for toleration in service.tolerations:
            if _normalized(toleration) not in map(_normalized, mutation.items(WritableField.TOLERATION)):
                mutation.add(WritableField.TOLERATION, toleration, why)

    def _set_image(self, mutation: PodMutation, image: Image, why: str) -> None:
        for secret in image.pull_secrets:
            mutation.add_once(WritableField.PULL_SECRET, {"name": secret}, why)
        if mutation.main is None:
            return
        name, edits_before = mutation.main.get("name", ""), len(mutation.edits)
        if reference := _reference(mutation.main.get("image") or "", image):
            mutation.set(WritableField.CONTAINER, "image", reference, why, name)
        if image.pull_policy:
            mutation.set(WritableField.CONTAINER, "imagePullPolicy", image.pull_policy, why, name)
        mutation.depends_on_main = len(mutation.edits) > edits_before
