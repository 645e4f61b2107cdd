"""What a pod requests and a node offers, as the scheduler counts them: CPU in thousandths, the rest in whole units."""

import re
from collections import Counter
from functools import lru_cache

from webhook.domain import keys
from webhook.domain.errors import BadInput, printable
from webhook.domain.objects import ReadOnlyJson, dig
from webhook.domain.quantity import LARGEST, parse_quantity

CPU, MEMORY, PODS = "cpu", "memory", "pods"

_HUGE = re.compile(r"[1-9][0-9]{0,2}e\+?([3-9][0-9]|[1-9][0-9]{2,})|[1-9][0-9]{30,}[a-zA-Z]{0,2}")

Requests = tuple[tuple[str, int], ...]


@lru_cache(maxsize=4096)
def _thousandths(text: str) -> int:
    """The API server stores any exponent, and one pod must not make a whole cluster unreadable."""
    return LARGEST * 1000 if _HUGE.fullmatch(text) else parse_quantity(text, per_unit=1000)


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


def _containers(pod: ReadOnlyJson, side: str) -> Counter[str]:
    """Their requests or their limits together, at the time when those are highest."""
    spec, status = pod.get("spec") or {}, pod.get("status") or {}
    reported = (*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ()))
    running = {each.get("name"): each for each in reported if each.get("resources") is not None}
    total: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for field in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(field) or ()):
            resources = container.get("resources") or {}
            # The API server copies a limit that has no request.
            stated = {**(resources.get("limits") or {}), **(resources.get(side) or {})}
            amounts = _amounts(stated, f"spec.{field}[{index}].resources")
            if field == "initContainers" and container.get("restartPolicy") != "Always":
                peak |= total + amounts  # Sidecars keep running beside everything that starts after them.
            else:
                total += _while_resized(amounts, running.get(container.get("name")), side, status)
    return total | peak


def _while_resized(wanted: Counter[str], state: ReadOnlyJson | None, side: str, status: ReadOnlyJson) -> Counter[str]:
    """The largest of what is wanted, allocated and in force. What the kubelet can never grant does not count."""
    if state is None:
        return wanted
    actual = _amounts(dig(state, "resources", side), "status")
    if side == "requests":
        actual |= _amounts(state.get("allocatedResources"), "status")
    reasons = ((dig(each, "type"), dig(each, "reason")) for each in status.get("conditions") or ())
    return actual if ("PodResizePending", "Infeasible") in reasons else actual | wanted


def pod_requests(pod: ReadOnlyJson) -> dict[str, int]:
    """The pod's effective requests, with the pod itself as one of the resource `pods`."""
    spec, status = pod.get("spec") or {}, pod.get("status") or {}
    total = _containers(pod, "requests")
    if own := spec.get("resources"):
        # Pod-level requests replace the containers'. A pod-level limit stands in where nothing is requested.
        limits, requests = (_amounts(own.get(side), f"spec.resources.{side}") for side in ("limits", "requests"))
        resized = _while_resized(requests, status if status.get("resources") else None, "requests", status)
        total = Counter({**limits, **total, **{name: resized[name] for name in requests}})
    total += _amounts(spec.get("overhead"), "spec.overhead")
    del total[keys.ROUTE_RESOURCE]  # The scheduler is told to ignore it.
    return _rounded(total) | {PODS: 1}


def container_requests(pod: ReadOnlyJson) -> dict[str, int]:
    return _rounded(_containers(pod, "requests"))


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
    amounts = {**_containers(pod, "limits"), **_amounts(dig(spec, "resources", "limits"), "spec.resources.limits")}
    overhead = _amounts(spec.get("overhead"), "spec.overhead")
    return _rounded(Counter({name: amount + overhead[name] for name, amount in amounts.items()}))


def shown(name: str, amount: int) -> str:
    is_bytes = name.endswith((MEMORY, "storage"))
    return f"{amount / 1000:g}" if _is_cpu(name) else f"{amount / 2**20:.0f}Mi" if is_bytes else str(amount)
