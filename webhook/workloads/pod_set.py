"""Identical pods that one workload asks for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhook.domain.json_edits import Path
from webhook.domain.objects import Json, dig, group_of


class Rollout(NamedTuple):
    """How a controller replaces its pods when the template changes."""

    max_unavailable: int | str = "100%"
    max_surge: int | str = 0
    all_first: bool = False  # Every new pod must run before an old one goes.
    not_checked: str = ""

    def pods_to_keep(self, replicas: int) -> int:
        """How many pods, old or new, must still run once an old one is deleted."""
        if isinstance(unavailable := self.max_unavailable, str):
            unavailable = replicas * int(unavailable[:-1]) // 100
        return replicas - (max(unavailable, 1) if self.max_surge in (0, "0%") else unavailable)


class PodSet(NamedTuple):
    obj: Json  # The manifest. For a Fluid runtime, the StatefulSet that Fluid would make.
    path: Path  # Of the pod template in `obj`, or () for a Pod.
    replicas: int | None = None  # None keeps the number that it has.
    part: str = ""  # Its name, if the workload has several sets.
    labels: Mapping[str, str] = {}  # Those that the controller adds. They tell a workload's sets apart.
    other_than: Mapping[str, str] = {}  # A pod with these labels belongs to another set of the workload.
    owner: tuple[str, str] | None = None  # The apiVersion and kind of the pods' controller, if that is not `obj`.
    scheduler: str = ""  # For a template that names none.
    on_every_node: bool = False
    has_ordinals: bool = False
    revision_label: str = ""
    rollout: Rollout = Rollout()
    made_by: str = ""  # The kind of the Fluid runtime.
    allocates_ports: bool = False  # Fluid will pick host ports, so two of these pods cannot share a node.
    refusals: Sequence[str] = ()
    warnings: Sequence[str] = ()
    not_checked: Sequence[str] = ()

    @property
    def name(self) -> str:
        return str(dig(self.obj, "metadata", "name") or dig(self.obj, "metadata", "generateName") or "")

    def namespace(self, default: str) -> str:
        return str(dig(self.obj, "metadata", "namespace") or default)

    @property
    def group(self) -> str:
        return group_of(self.obj["apiVersion"])

    @property
    def template(self) -> Json:
        found: Json = dig(self.obj, *self.path)
        return found

    @property
    def spec(self) -> Json:
        """The fields beside the template."""
        found: Json = dig(self.obj, *self.path[:-1]) if self.path else {}
        return found
