"""A pod's main container, and the bandwidth that it asks for."""

from collections.abc import Container

from webhook.domain import keys
from webhook.domain.errors import Refusal, quoted
from webhook.domain.quantity import parse_quantity
from webhook.domain.tree import Json, annotations_of


def containers_of(pod: Json, field: str = "containers") -> list[Json]:
    return (pod.get("spec") or {}).get(field) or []


def main_container(pod: Json, sidecars: Container[str] = ()) -> Json | None:
    """The container that the pod names, or else its first that is no sidecar."""
    containers = containers_of(pod)
    if name := annotations_of(pod).get(keys.MAIN_CONTAINER):
        return next((container for container in containers if container.get("name") == name), None)
    for container in containers:
        if container.get("name", "") not in sidecars:
            return container
    return containers[0] if containers else None


def bandwidth_asked(container: Json) -> object:
    """The raw request. The API server copies a lone limit to the request, so that counts too."""
    resources = container.get("resources")
    if not resources:
        return None
    asked = (resources.get("requests") or {}).get(keys.BANDWIDTH)
    return (resources.get("limits") or {}).get(keys.BANDWIDTH) if asked is None else asked


def bandwidth(container: Json | None) -> int:
    """The container's request in Mbps, or 0."""
    if container is None or (asked := bandwidth_asked(container)) is None:
        return 0
    try:
        return parse_quantity(asked)
    except ValueError as error:
        where = f"container {quoted(container.get('name'))}, {keys.BANDWIDTH}"
        raise Refusal("invalid_bandwidth", f"{where}: {error}") from None
