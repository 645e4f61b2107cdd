"""Whether Berth is installed, switched off or gone. That decides what may be removed."""

from enum import StrEnum
from typing import NamedTuple

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.domain.objects import Json, dig
from webhook.inspection.health import calls_berth, is_switch
from webhook.inspection.installation import SERVER_SELECTOR, USUAL_NAMESPACE


class State(StrEnum):
    INSTALLED = "installed"
    SWITCHED_OFF = "switchedOff"
    UNINSTALLED = "uninstalled"


class Installation(NamedTuple):
    state: State
    namespace: str
    evidence: str  # The object that shows that Berth is installed.
    switches: list[Json]


def _is_staying(obj: Json) -> bool:
    return not obj["metadata"].get("deletionTimestamp")


def _is_turned_off(configuration: Json, switches: list[Json]) -> bool:
    """Each install has a switch of its own."""
    wanted = f"{configuration['metadata']['name']}-off"
    return any(dig(each, "roleRef", "name") == wanted for each in switches)


async def read_installation(api: Api, namespace: str | None) -> Installation:
    """Any Berth counts as installed, in whichever namespace, since all of them write the same keys on nodes."""
    configurations = await api.items(kinds.WEBHOOK.path(), keep=lambda each: calls_berth(each) and _is_staying(each))
    services = (dig(each, "webhooks", 0, "clientConfig", "service", "namespace") for each in configurations)
    namespace = namespace or next(filter(None, services), USUAL_NAMESPACE)
    deployments = await api.items(kinds.DEPLOYMENT.path(namespace), SERVER_SELECTOR, _is_staying)
    switches = await api.items(
        kinds.ROLE_BINDING.path(),
        keep=lambda each: is_switch(each) and dig(each, "subjects", 0, "namespace") == namespace,
    )
    found = [(kinds.WEBHOOK, each) for each in configurations] + [(kinds.DEPLOYMENT, each) for each in deployments]
    if not found:
        return Installation(State.UNINSTALLED, namespace, "", switches)
    active = [(kind, each) for kind, each in found if not _is_turned_off(each, switches)]
    kind, obj = (active or found)[0]
    state = State.INSTALLED if active else State.SWITCHED_OFF
    return Installation(state, namespace, f"{kind.name} {obj['metadata']['name']}", switches)
