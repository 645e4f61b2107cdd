"""Stage: per-service node selector, tolerations, image and level. It also finds the main container."""

from typing import NamedTuple

from webhook.cluster.facts import Facts
from webhook.config.model import Config
from webhook.config.services import BUILT_IN, OPNI_IMAGES, OPNI_SERVICE, Image, Settings
from webhook.domain.containers import containers_of, main_container
from webhook.domain.errors import quoted
from webhook.domain.tree import Json, includes
from webhook.expanders.draft import Draft


class _Service(NamedTuple):
    """A profile merged with the global settings."""

    node_selector: dict[str, str]
    tolerations: list[Json]
    image: Image | None
    level: str | None


def _merge(name: str, shared: Settings, own: Settings) -> _Service:
    image = shared.image.model_dump(by_alias=True, exclude_defaults=True) if shared.image else {}
    if name not in OPNI_IMAGES and own.image is None:
        # Opni's version says nothing about OpenSearch's, or a stranger's.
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
    # A digest would win over a new tag, and means nothing under another name.
    pinned = at + digest if not image.version and image.name in (None, name) else ""
    path = "/".join(filter(None, [(image.repository or repository).rstrip("/"), image.name or name]))
    return path + (f":{image.version}" if image.version else colon + tag) + pinned


def _meaning(toleration: Json) -> Json:
    return {"operator": "Equal"} | {key: value for key, value in toleration.items() if value not in ("", None)}


class ServiceStage:
    name = "service"

    def __init__(self, config: Config) -> None:
        services = config.services
        shared = services.shared or Settings()
        self._sidecars = frozenset(services.sidecars)
        self._matches = {name: p.match.labels if p.match else BUILT_IN[name] for name, p in services.profiles.items()}
        self._matches |= {name: labels for name, labels in BUILT_IN.items() if name not in self._matches}
        # One label of each service's, by which most pods are ruled out at a glance.
        self._telltales: dict[str, set[str]] = {}
        for labels in self._matches.values():
            key, value = next(iter(labels.items()))
            self._telltales.setdefault(key, set()).add(value)
        self._services = {name: _merge(name, shared, profile) for name, profile in services.profiles.items()}
        self._unknown_kind = None
        if shared != Settings():
            self._services = {name: _merge(name, shared, Settings()) for name in BUILT_IN} | self._services
            self._unknown_kind = _merge("", shared, Settings())

    def __call__(self, draft: Draft, facts: Facts) -> None:
        draft.main = self._main(draft)
        labels = draft.labels
        if draft.opted_out:
            return
        for key, values in self._telltales.items():
            if labels.get(key) in values:
                draft.service = next((name for name, wanted in self._matches.items() if includes(labels, wanted)), None)
                break
        service = self._services.get(draft.service) if draft.service else OPNI_SERVICE in labels and self._unknown_kind
        if not service:
            return
        draft.ours, draft.service_level = True, service.level
        if not draft.is_template:
            why = f"profile {draft.service or 'global'}"
            self._place(draft, service, why)
            if service.image:
                self._set_image(draft, service.image, why)

    def _main(self, draft: Draft) -> Json | None:
        sidecars = self._sidecars
        if first := draft.subject.first_container:
            # Whatever was put in front since Berth last saw the pod is a sidecar too.
            names = [container.get("name", "") for container in containers_of(draft.pod)]
            sidecars |= set(names[: names.index(first)] if first in names else ())
        return main_container(draft.pod, sidecars)

    def _place(self, draft: Draft, service: _Service, why: str) -> None:
        own = draft.spec.get("nodeSelector") or {}
        for key, value in service.node_selector.items():
            if key not in own:
                draft.set("nodeSelector", key, value, why)
            elif not includes(own, {key: value}):
                draft.warn(f"nodeSelector {key} is {quoted(own[key])}, but {why} has {quoted(value)}; the pod's stays")
        for toleration in service.tolerations:
            if _meaning(toleration) not in map(_meaning, draft.items("toleration")):
                draft.add("toleration", toleration, why)

    def _set_image(self, draft: Draft, image: Image, why: str) -> None:
        for secret in image.pull_secrets:
            draft.add_once("pullSecret", {"name": secret}, why)
        if draft.main is None:
            return
        slot = f"container:{draft.main.get('name', '')}"
        if reference := _reference(draft.main.get("image") or "", image):
            draft.set(slot, "image", reference, why)
        if image.pull_policy:
            draft.set(slot, "imagePullPolicy", image.pull_policy, why)
        draft.main_matters = any(edit.slot == slot for edit in draft.edits)
