"""What a pod requests and a node offers, as the scheduler counts them: CPU in thousandths, the rest in whole units."""

from collections import Counter
from functools import lru_cache

from webhook.domain import keys
from webhook.domain.errors import BadInput, printable
from webhook.domain.objects import ReadOnlyJson, dig
from webhook.domain.quantity import parse_quantity

CPU, MEMORY, PODS = "cpu", "memory", "pods"

Requests = tuple[tuple[str, int], ...]


@lru_cache(maxsize=4096)
def _thousandths(text: str) -> int:
    return parse_quantity(text, per_unit=1000)


def _amounts(quantities: ReadOnlyJson | None, where: str) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for name, quantity in (quantities or {}).items():
        try:
            amounts[name] = 0 if quantity is None else _thousandths(str(quantity))
        except ValueError as error:
            raise BadInput(f"{where}.{printable(name)}: {error}") from None
    return amounts


def _is_cpu(name: str) -> bool:
    """A ResourceQuota has the longer names."""
    return name in (CPU, "requests.cpu", "limits.cpu")


def _rounded(amounts: Counter[str]) -> dict[str, int]:
    return {name: amount if _is_cpu(name) else -(-amount // 1000) for name, amount in amounts.items()}


def read_amounts(quantities: ReadOnlyJson, where: str) -> dict[str, int]:
    return _rounded(_amounts(quantities, where))


def read_allocatable(quantities: ReadOnlyJson) -> dict[str, int]:
    return read_amounts(quantities, "status.allocatable")


def _container_requests(container: ReadOnlyJson, where: str) -> Counter[str]:
    """The API server copies a limit that has no request."""
    resources = container.get("resources") or {}
    return _amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})}, f"{where}.resources")


def pod_requests(pod: ReadOnlyJson) -> dict[str, int]:
    """The pod's effective requests, with the pod itself as one of the resource `pods`."""
    spec = pod.get("spec") or {}
    total: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for index, container in enumerate(spec.get("initContainers") or ()):
        requests = _container_requests(container, f"spec.initContainers[{index}]")
        if container.get("restartPolicy") == "Always":  # It keeps running beside everything that starts after it.
            total += requests
        else:
            peak |= total + requests
    # While a container is being resized, the larger of its old and new requests counts.
    actual = {
        each.get("name"): dig(each, "resources", "requests") for each in dig(pod, "status", "containerStatuses") or ()
    }
    for index, container in enumerate(spec.get("containers") or ()):
        total += _container_requests(container, f"spec.containers[{index}]")
        if running := actual.get(container.get("name")):
            total += _amounts(running, "status.containerStatuses") - _container_requests(container, "")
    total |= peak
    # Pod-level requests replace the containers'. A pod-level limit stands in where nothing is requested.
    limits = _amounts(dig(spec, "resources", "limits"), "spec.resources.limits")
    total = Counter({**limits, **total, **_amounts(dig(spec, "resources", "requests"), "spec.resources.requests")})
    total += _amounts(spec.get("overhead"), "spec.overhead")
    del total[keys.ROUTE_RESOURCE]  # The scheduler is told to ignore it.
    return _rounded(total) | {PODS: 1}


def requests_besides_bandwidth(pod: ReadOnlyJson) -> Requests:
    """Empty if they cannot be read, which can be so only in a file or a custom resource."""
    try:
        return _shared(
            tuple(sorted(each for each in pod_requests(pod).items() if each[1] and each[0] != keys.BANDWIDTH))
        )
    except BadInput:
        return ()


@lru_cache(maxsize=256)
def _shared(requests: Requests) -> Requests:
    """A workload's pods all have the same requests, so they share one object."""
    return requests


def pod_limits(pod: ReadOnlyJson) -> dict[str, int]:
    """The pod's effective limits, as a ResourceQuota counts them."""
    spec = pod.get("spec") or {}
    total: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for field in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(field) or ()):
            if not (stated := dig(container, "resources", "limits")):
                continue
            limits = _amounts(stated, f"spec.{field}[{index}].resources")
            if field == "containers" or container.get("restartPolicy") == "Always":
                total += limits
            else:
                peak |= total + limits
    amounts = {**(total | peak), **_amounts(dig(spec, "resources", "limits"), "spec.resources.limits")}
    overhead = _amounts(spec.get("overhead"), "spec.overhead")
    return _rounded(Counter({name: amount + overhead[name] for name, amount in amounts.items()}))


def shown(name: str, amount: int) -> str:
    is_bytes = name.endswith((MEMORY, "storage"))
    return f"{amount / 1000:g}" if _is_cpu(name) else f"{amount / 2**20:.0f}Mi" if is_bytes else str(amount)
