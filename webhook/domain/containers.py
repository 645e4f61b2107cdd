"""Which container is a pod's main one, and how much bandwidth a container or a pod requests."""

import re
from collections.abc import Container

from webhook.domain import keys, schemas
from webhook.domain.errors import Refusal, quoted
from webhook.domain.objects import annotations_of
from webhook.domain.quantity import LARGEST, parse_quantity

_FLUID_SIDECAR = re.compile(r"fluid-fuse-[0-9]+|fluid-file-prefetcher")


def containers_of(pod: schemas.Pod) -> list[schemas.Container]:
    return (pod.get("spec") or {}).get("containers") or []


def init_containers_of(pod: schemas.Pod) -> list[schemas.Container]:
    return (pod.get("spec") or {}).get("initContainers") or []


def main_container(pod: schemas.Pod, sidecars: Container[str] = ()) -> schemas.Container | None:
    """The container that the pod's annotation names. Without the annotation, the first that is not a sidecar."""
    containers = containers_of(pod)
    if name := annotations_of(pod).get(keys.MAIN_CONTAINER):
        return next((container for container in containers if container.get("name") == name), None)
    for container in containers:
        name = container.get("name", "")
        if name not in sidecars and not _FLUID_SIDECAR.fullmatch(name):
            return container
    return containers[0] if containers else None


def bandwidth_quantity(container: schemas.Container) -> object:
    """The request as written, or None. A limit with no request counts, because the API server copies it there."""
    resources = container.get("resources")
    if not resources:
        return None
    requested = (resources.get("requests") or {}).get(keys.BANDWIDTH)
    return (resources.get("limits") or {}).get(keys.BANDWIDTH) if requested is None else requested


def requests_bandwidth(pod: schemas.Pod) -> bool:
    """Whether the pod mentions the resource anywhere, even with a quantity that is zero or invalid."""
    overhead = (pod.get("spec") or {}).get("overhead") or {}
    return keys.BANDWIDTH in overhead or any(
        bandwidth_quantity(container) is not None for container in containers_of(pod) + init_containers_of(pod)
    )


def _mbps(quantity: object, where: str) -> int:
    try:
        return parse_quantity(quantity)
    except ValueError as error:
        raise Refusal("invalid_bandwidth", f"{where}, {keys.BANDWIDTH}: {error}") from None


def bandwidth(container: schemas.Container | None) -> int:
    """The container's request in Mbps, or 0."""
    if container is None or (quantity := bandwidth_quantity(container)) is None:
        return 0
    return _mbps(quantity, f"container {quoted(container.get('name'))}")


def pod_bandwidth(pod: schemas.Pod) -> int:
    """The pod's effective request in Mbps, as the scheduler and the kubelet count it."""
    sidecars = peak = 0
    for container in init_containers_of(pod):
        if container.get("restartPolicy") == "Always":  # It keeps running beside everything that starts after it.
            sidecars += bandwidth(container)
        else:
            peak = max(peak, sidecars + bandwidth(container))
    overhead = ((pod.get("spec") or {}).get("overhead") or {}).get(keys.BANDWIDTH)
    total = max(peak, sidecars + sum(map(bandwidth, containers_of(pod))))
    return min(total + (0 if overhead is None else _mbps(overhead, "spec.overhead")), LARGEST)
