"""Finds the config that the chart installed."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json, dig, includes, labels_of

if TYPE_CHECKING:
    from webhook.apiserver.api import Api

SERVER_LABELS = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "server"}
SERVER_SELECTOR = {"labelSelector": ",".join(map("=".join, SERVER_LABELS.items()))}
USUAL_NAMESPACE = "berth-system"


class Installation(NamedTuple):
    title: str
    text: str


def _services(webhooks: Iterable[Json]) -> list[tuple[str, str]]:
    """The Service, and so the ConfigMap, of each of Berth's webhook configurations."""
    found = (dig(each, "webhooks", 0, "clientConfig", "service") for each in webhooks if _is_berths(each))
    return [(str(dig(service, "namespace")), str(dig(service, "name"))) for service in found if service]


def namespace_of(webhooks: Iterable[Json]) -> str | None:
    return next((namespace for namespace, _ in _services(webhooks)), None)


def _is_berths(obj: Json) -> bool:
    return isinstance(dig(obj, "metadata", "labels"), dict) and includes(labels_of(obj), SERVER_LABELS)


def find_installation(webhooks: list[Json], config_maps: list[Json], namespace: str | None) -> Installation | None:
    """A tenant could give any ConfigMap Berth's labels. So look only where the user or the webhook configuration
    says that Berth is, or else in its usual namespace."""
    namespaces = [namespace] if namespace else [found for found, _ in _services(webhooks)] or [USUAL_NAMESPACE]
    found = [
        Installation(f"ConfigMap {dig(each, 'metadata', 'namespace')}/{dig(each, 'metadata', 'name')}", text)
        for each in config_maps
        if _is_berths(each) and dig(each, "metadata", "namespace") in namespaces
        if isinstance(text := dig(each, "data", "config.yaml"), str)
    ]
    if len(found) > 1:
        titles = " and ".join(each.title for each in found)
        raise BadInput(f"Berth is installed more than once ({titles}); give --berth-namespace or --config")
    return found[0] if found else None


async def fetch_installation(api: "Api", namespace: str | None) -> Installation | None:
    """Raises ApiError, with the status 403 if the user may not read it."""
    try:
        webhooks = await api.items(kinds.WEBHOOK.path(), SERVER_SELECTOR)
    except ApiError as error:
        if error.status != 403:
            raise
        webhooks = []
    # By name where that is known, since the chart's role for the reports can read no other ConfigMap.
    if services := [service for service in _services(webhooks) if namespace in (None, service[0])]:
        config_maps = [found for service in services if (found := await api.find(kinds.CONFIG_MAP.path(*service)))]
    else:
        config_maps = await api.items(kinds.CONFIG_MAP.path(namespace or USUAL_NAMESPACE), SERVER_SELECTOR)
    return find_installation(webhooks, config_maps, namespace)
