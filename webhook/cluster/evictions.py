"""Calls the Eviction API, which respects PodDisruptionBudgets."""

from webhook.cluster.api import Api, Query
from webhook.cluster.kinds import POD


async def post_eviction(api: Api, namespace: str, name: str, uid: str, query: Query | None = None) -> None:
    """Raises ApiError: 429 if a budget forbids it, and 409 if the name now belongs to another pod."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    await api.call("POST", f"{POD.path(namespace, name)}/eviction", eviction, query)
