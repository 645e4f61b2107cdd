"""Whether an enforcing agent that is stopping has a successor, for which the classes should stay."""

from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import NODE, Kind
from webhook.domain.objects import dig, includes, labels_of

_DAEMON_SET = Kind("DaemonSet", "apps/v1", "daemonsets")


async def enforcement_has_ended(api: Api, namespace: str, daemonset: str, node: str) -> bool:
    """Raises ApiError if the API server does not say."""
    try:
        found = await api.find(_DAEMON_SET.path(namespace, daemonset))
    except ApiError as error:
        if error.status in (401, 403):  # Only a removal of the agent takes away its account or this right.
            return True
        raise
    if found is None or dig(found, "metadata", "deletionTimestamp"):
        return True
    spec = found["spec"]["template"]["spec"]
    if not any("--enforce" in (container.get("args") or ()) for container in spec["containers"]):
        return True
    own = await api.find(NODE.path(name=node))
    return own is not None and not includes(labels_of(own), spec.get("nodeSelector") or {})
