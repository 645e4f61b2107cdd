"""The fields of a pod that Berth may write. An edit, and the record of one, can refer to no others."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple, Self

from webhook.domain import keys
from webhook.domain.affinity import PREFERRED, REQUIRED
from webhook.domain.json_edits import Path
from webhook.domain.objects import Json, dig


class Parent(Enum):
    """What a field's path starts from."""

    POD = auto()
    CONTAINER = auto()  # Identified by name, because a later webhook may insert another container before it.
    NODE_TERM = auto()  # A required node affinity term, identified by its index.


class MapField(NamedTuple):
    path: Path
    keys: tuple[str, ...] | None = None  # The keys that Berth may write. None allows any.
    parent: Parent = Parent.POD
    values: tuple[type, ...] = (str,)  # The types that a value which Berth overwrote may have had.


class ListField(NamedTuple):
    path: Path
    title: str = ""  # What `berth explain` calls it, if not by its stored name.
    parent: Parent = Parent.POD


_NODE = ("spec", "affinity", "nodeAffinity")
_ANTI = ("spec", "affinity", "podAntiAffinity")
_QUANTITY = (str, int, float)


class _WithLayout:
    layout: MapField | ListField


class WritableField(_WithLayout, StrEnum):
    """Each member's value is stored in berth.dev/applied, so it must never change."""

    def __new__(cls, name: str, layout: MapField | ListField) -> Self:
        member = str.__new__(cls, name)
        member._value_, member.layout = name, layout
        return member

    LABEL = "label", MapField(("metadata", "labels"), (keys.PLACEMENT, keys.INJECT, keys.CLAIM))
    ANNOTATION = "annotation", MapField(("metadata", "annotations"))
    NODE_SELECTOR = "nodeSelector", MapField(("spec", "nodeSelector"))
    SPEC = "spec", MapField(("spec",), ("schedulerName",))  # No stage writes it, but stored records have it.
    CONTAINER = "container", MapField((), ("image", "imagePullPolicy"), Parent.CONTAINER)
    LIMITS = "limits", MapField(("resources", "limits"), (keys.ROUTE_RESOURCE,), Parent.CONTAINER, _QUANTITY)
    REQUESTS = "requests", MapField(("resources", "requests"), (keys.ROUTE_RESOURCE,), Parent.CONTAINER, _QUANTITY)
    TOLERATION = "toleration", ListField(("spec", "tolerations"))
    PULL_SECRET = "pullSecret", ListField(("spec", "imagePullSecrets"))
    GATE = "gate", ListField(("spec", "schedulingGates"), "scheduling gate")
    NODE_REQUIRED = "nodeRequired", ListField((*_NODE, REQUIRED, "nodeSelectorTerms"), "required node affinity")
    NODE_PREFERRED = "nodePreferred", ListField((*_NODE, PREFERRED), "preferred node affinity")
    ANTI_REQUIRED = "antiRequired", ListField((*_ANTI, REQUIRED), "required anti-affinity")
    ANTI_PREFERRED = "antiPreferred", ListField((*_ANTI, PREFERRED), "preferred anti-affinity")
    MATCH_EXPRESSIONS = "matchExpressions", ListField(("matchExpressions",), "required node affinity", Parent.NODE_TERM)
    MATCH_FIELDS = "matchFields", ListField(("matchFields",), "required node affinity", Parent.NODE_TERM)

    def allows_key(self, key: str) -> bool:
        layout = self.layout
        return isinstance(layout, MapField) and (key != keys.APPLIED if layout.keys is None else key in layout.keys)

    def locate(self, pod: Json, target: str | None = None) -> Path | None:
        """The path of the map or list, or None if the container or term that `target` names does not exist."""
        layout = self.layout
        if target is None:
            return layout.path if layout.parent is Parent.POD else None
        if layout.parent is Parent.CONTAINER:
            for index, container in enumerate(dig(pod, "spec", "containers") or ()):
                if container.get("name", "") == target:
                    return "spec", "containers", index, *layout.path
        elif layout.parent is Parent.NODE_TERM and target.isdecimal() and len(target) < 6:
            term = (*WritableField.NODE_REQUIRED.layout.path, int(target))
            return None if dig(pod, *term) is None else (*term, *layout.path)
        return None


def stored_name(field: WritableField, target: str | None) -> str:
    """Such as `annotation` or `container:main`."""
    return field if target is None else f"{field}:{target}"


BY_STORED_NAME = {field.value: field for field in WritableField}
