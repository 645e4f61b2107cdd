"""The controllers of pods, and theirs in turn."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from webhook.domain.objects import Json, controller_of, group_of
from webhook.planning.objects import Controller, ModelPod
from webhook.returning.ordinals import wants_ordinal

# These controllers label every pod that they make, however many owners lie between.
_LABELLED = {
    "jobset.sigs.k8s.io/jobset-name": ("jobset.x-k8s.io", "JobSet"),
    "leaderworkerset.sigs.k8s.io/name": ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"),
}
_HASHED = {"pod-template-hash": ("apps", "Deployment"), "rollouts-pod-template-hash": ("argoproj.io", "Rollout")}


class WorkloadKey(NamedTuple):
    namespace: str
    group: str
    kind: str
    name: str


def _key(namespace: str, controller: Controller) -> WorkloadKey:
    return WorkloadKey(namespace, group_of(controller.api_version), controller.kind, controller.name)


class Owners:
    """It has only the objects that were read. Where one is missing, the pod's labels and names stand in."""

    def __init__(self) -> None:
        self._objects: dict[WorkloadKey, Json] = {}

    def add(self, namespace: str, controller: Controller, obj: Json) -> None:
        self._objects[_key(namespace, controller)] = obj

    def controller(self, pod: ModelPod) -> Json | None:
        return self._objects.get(_key(pod.namespace, pod.controller)) if pod.controller else None

    def chain(self, pod: ModelPod) -> list[WorkloadKey]:
        """The pod's controller, that one's, and so on."""
        found: list[WorkloadKey] = []
        key = _key(pod.namespace, pod.controller) if pod.controller else None
        while key and key not in found and key.kind != "Pod":  # A pod that another pod made is no replica.
            found.append(key)
            if (obj := self._objects.get(key)) is None:
                key = next(_implied(pod, key), None)
            else:
                above = controller_of(obj)
                key = _key(pod.namespace, Controller.named_by(above)) if above else None
        named = (
            WorkloadKey(pod.namespace, *kind, pod.labels[label])
            for label, kind in _LABELLED.items()
            if label in pod.labels
        )
        return found + [each for each in named if each not in found]

    def replaces_once_gone(self, pod: ModelPod) -> bool:
        """Whether a terminating pod's replacement is yet to be created. Other controllers do not wait for it to go."""
        if pod.controller is None or not pod.controller.kind.endswith("StatefulSet"):
            return False
        return (obj := self.controller(pod)) is None or wants_ordinal(obj, pod.name)


def _implied(pod: ModelPod, key: WorkloadKey) -> Iterator[WorkloadKey]:
    for label, kind in _HASHED.items():
        if key.kind == "ReplicaSet" and key.name.endswith(suffix := f"-{pod.labels.get(label)}"):
            yield WorkloadKey(key.namespace, *kind, key.name.removesuffix(suffix))
    if key.kind == "Job" and (scheduled := re.fullmatch(r"(.+)-[0-9]{8}", key.name)):  # Minutes since 1970.
        yield WorkloadKey(key.namespace, "batch", "CronJob", scheduled[1])
