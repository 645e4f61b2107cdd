"""The fields that the API server fills in before it calls a webhook, for a pod that is read from a manifest."""

from contextlib import suppress
from typing import Any

from webhook.domain import keys
from webhook.domain.objects import Json, ReadOnlyJson
from webhook.domain.quantity import canonical_quantity

_POD: Json = {
    "dnsPolicy": "ClusterFirst",
    "enableServiceLinks": True,
    "preemptionPolicy": "PreemptLowerPriority",
    "restartPolicy": "Always",
    "schedulerName": keys.DEFAULT_SCHEDULER,
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
NODE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def with_defaults(pod: ReadOnlyJson) -> Json:
    spec = _POD | _stated(pod.get("spec"))
    spec["serviceAccountName"] = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    for field in spec.keys() & {"containers", "initContainers"}:
        spec[field] = [_container(each, bool(spec.get("hostNetwork"))) for each in spec[field]]
    tolerations = spec.get("tolerations") or []
    spec["tolerations"] = tolerations + [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in NODE_TAINTS
        if not any(
            each.get("key") in (key, "", None) and each.get("effect") in ("NoExecute", "", None) for each in tolerations
        )
    ]
    return {**pod, "spec": spec}


def _stated(fields: Any) -> Json:
    """The API server does not tell a null or an empty string from a field that is left out."""
    return {key: value for key, value in (fields or {}).items() if value is not None and value != ""}


def _container(container: ReadOnlyJson, on_host: bool) -> Json:
    name = (container.get("image") or "").rpartition("/")[2]
    is_latest = name.partition("@")[0].endswith(":latest") or (bool(name) and ":" not in name)
    result = _CONTAINER | {"imagePullPolicy": "Always" if is_latest else "IfNotPresent"} | _stated(container)
    resources = _stated(container.get("resources"))
    limits = canonical_amounts(resources.get("limits"))
    amounts = {"limits": limits, "requests": limits | canonical_amounts(resources.get("requests"))}
    result["resources"] = resources | {side: values for side, values in amounts.items() if values}
    if isinstance(result.get("ports"), list):
        result["ports"] = [_port(each, on_host) if isinstance(each, dict) else each for each in result["ports"]]
    return result


def _port(port: Json, on_host: bool) -> Json:
    host = {"hostPort": port.get("containerPort")} if on_host and not port.get("hostPort") else {}
    return {"protocol": "TCP"} | _stated(port) | host


def canonical_amounts(quantities: ReadOnlyJson | None) -> Json:
    """Each quantity as the API server stores it. One that is not valid is left as it is."""
    amounts = dict(quantities or {})
    for name, quantity in amounts.items():
        with suppress(ValueError):
            amounts[name] = canonical_quantity(0 if quantity is None else quantity)
    return amounts
