"""PersistentVolumeClaims, PersistentVolumes and StorageClasses, and which volume the scheduler would give a claim."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from webhook.domain import keys
from webhook.domain.node_selection import NodeSelection
from webhook.domain.objects import Json, annotations_of, dig, labels_of
from webhook.domain.selectors import LabelSelector, read_selector
from webhook.domain.volumes import nodes_allowed_by
from webhook.planning.schemas import Selector
from webhook.workloads.fields import amount, read, section, text

Name = tuple[str, str]  # A namespace and a name.


class Claim(NamedTuple):
    storage_class: str | None  # None is the default class.
    size: int
    modes: frozenset[str]  # Its access modes, and its volume mode.
    selector: LabelSelector | None
    volume: str = ""
    selected_node: str = ""


class Volume(NamedTuple):
    selection: NodeSelection | None
    not_modelled: tuple[str, ...]
    offers: Claim
    labels: dict[str, str]
    is_free: bool

    def suits(self, claim: Claim) -> bool:
        return (
            self.offers.storage_class == claim.storage_class
            and self.offers.size >= claim.size
            and self.offers.modes >= claim.modes
            and (claim.selector is None or claim.selector.matches(self.labels))
        )


class StorageClass(NamedTuple):
    waits_for_pod: bool
    provisions: bool
    is_default: bool


def _modes(obj: Json) -> frozenset[str]:
    listed = read(obj, ("spec", "accessModes"), list[str], list[str]())
    return frozenset([*listed, text(obj, "spec", "volumeMode") or "Filesystem"])


def read_claim(obj: Json) -> Claim:
    """Raises BadInput."""
    size = "spec", "resources", "requests"
    return Claim(
        read(obj, ("spec", "storageClassName"), str, None),
        amount(section(obj, *size).get("storage"), (*size, "storage")),
        _modes(obj),
        read_selector(read(obj, ("spec", "selector"), Selector, None)),
        text(obj, "spec", "volumeName"),
        text(obj, "metadata", "annotations", keys.SELECTED_NODE),
    )


def name_of(obj: Json) -> Name:
    return obj["metadata"].get("namespace") or "default", obj["metadata"]["name"]


class Storage:
    """Each `add_` method raises BadInput."""

    def __init__(self) -> None:
        self.claims: dict[Name, Claim] = {}
        self.volumes: dict[str, Volume] = {}
        self._classes: dict[str, StorageClass] = {}
        self._reserved: dict[Name, str] = {}  # The volume whose claimRef names each claim.

    def add_claim(self, obj: Json) -> None:
        self.claims[name_of(obj)] = read_claim(obj)

    def add_volume(self, obj: Json) -> None:
        name, size = obj["metadata"]["name"], section(obj, "spec", "capacity").get("storage")
        applies = {
            "limits on attached volumes": text(obj, "spec", "csi", "driver") not in ("", "fuse.csi.fluid.io"),
            "ReadWriteOncePod": dig(obj, "spec", "accessModes") == ["ReadWriteOncePod"],
            "a volume's zone labels": any(key.endswith(("/zone", "/region")) for key in labels_of(obj)),
        }
        if claim := text(obj, "spec", "claimRef", "name"):
            self._reserved[text(obj, "spec", "claimRef", "namespace"), claim] = name
        self.volumes[name] = Volume(
            nodes_allowed_by(obj),
            tuple(what for what, present in applies.items() if present),
            Claim(
                text(obj, "spec", "storageClassName"), amount(size, ("spec", "capacity", "storage")), _modes(obj), None
            ),
            labels_of(obj),
            not claim
            and not obj["metadata"].get("deletionTimestamp")
            and text(obj, "status", "phase") in ("", "Pending", "Available"),
        )

    def add_class(self, obj: Json) -> None:
        self._classes[obj["metadata"]["name"]] = StorageClass(
            obj.get("volumeBindingMode") == "WaitForFirstConsumer",
            obj.get("provisioner") != "kubernetes.io/no-provisioner",
            annotations_of(obj).get("storageclass.kubernetes.io/is-default-class") == "true",
        )

    def volume_name(self, claim: Name) -> str:
        """Of the volume that the claim is bound to, or that is reserved for it. Empty if there is none."""
        if (found := self.claims.get(claim)) and found.volume:
            return found.volume
        name = self._reserved.get(claim, "")
        return name if found and name and self.volumes[name].suits(self.with_class(found)) else ""

    def volume_of(self, claim: Name) -> Volume | None:
        return self.volumes.get(self.volume_name(claim))

    def with_class(self, claim: Claim) -> Claim:
        if claim.storage_class is not None:
            return claim
        return claim._replace(storage_class=next((name for name, each in self._classes.items() if each.is_default), ""))

    def takes_a_free_volume(self, claim: Claim) -> bool:
        """Whether the scheduler must find the claim an existing volume, on the node that it picks."""
        found = self._classes.get(claim.storage_class or "")
        return not claim.volume and found is not None and found.waits_for_pod and not found.provisions


class FreeVolumes:
    """The volumes that no claim has yet, and those that a plan has given away."""

    def __init__(self, storage: Storage, listed_nodes: Callable[[NodeSelection], list[str] | None]) -> None:
        self._volumes = storage.volumes
        self._on_node: dict[str, list[str]] = {}
        self._widely_reachable: list[str] = []
        self.taken: set[str] = set()
        self.given_to: dict[Name, str] = {}
        bound = {claim.volume for claim in storage.claims.values()}
        for name, volume in storage.volumes.items():
            if volume.is_free and name not in bound:
                nodes = listed_nodes(volume.selection) if volume.selection else None
                if nodes is None or len(nodes) > 1:
                    self._widely_reachable.append(name)
                elif nodes:
                    self._on_node.setdefault(nodes[0], []).append(name)

    def has_wide_choice(self, claim: Claim) -> bool:
        return any(self._volumes[name].suits(claim) for name in self._widely_reachable)

    def reaches(self, volume: str, node: str, labels: dict[str, str]) -> bool:
        selection = self._volumes[volume].selection
        return selection is None or selection.mismatch(node, labels) is None

    def match(self, claims: Iterable[Claim], node: str, labels: dict[str, str]) -> list[str] | None:
        """The smallest volume that suits each claim, or None if one gets none. Small claims must come first."""
        here = [name for name in (*self._on_node.get(node, ()), *self._widely_reachable) if name not in self.taken]
        chosen: list[str] = []
        for claim in claims:
            fitting = (name for name in here if self._volumes[name].suits(claim) and self.reaches(name, node, labels))
            if (name := min(fitting, key=lambda name: self._volumes[name].offers.size, default=None)) is None:
                return None
            here.remove(name)
            chosen.append(name)
        return chosen
