"""Whether Berth is installed and running, and whether the nodes under its pods are alive."""

from collections.abc import Iterator, Sequence

from webhook.cluster.cache import ClusterCache
from webhook.config.model import PlacementConfig
from webhook.domain.objects import Json, dig, includes, is_ready, labels_of
from webhook.inspection.installation import SERVER_LABELS

SWITCHED_OFF = "switched_off: the emergency switch is on, so the API server does not call Berth"
NOT_STARTED_SUFFIX = "-not-started"  # Of the binding that holds the switch on until then.
NOT_STARTED = "not_started: no replica has started since the install, so the API server does not call Berth yet"
NOT_INSTALLED = "not_installed: no webhook configuration or pod of Berth's was found, so nothing here is guarded"


def calls_berth(configuration: Json) -> bool:
    hooks = configuration.get("webhooks")
    names = [str(dig(hook, "name")) for hook in hooks] if isinstance(hooks, list) else []
    return dig(configuration, "metadata", "name") == "berth" or any(name.endswith(".berth.dev") for name in names)


def is_switch(binding: Json) -> bool:
    role = str(dig(binding, "roleRef", "name"))
    return role.endswith("-off") and dig(binding, "subjects", 0, "name") == role


class Health:
    def __init__(self) -> None:
        self.servers: list[bool] = []  # Whether each of Berth's own pods is ready.
        self.has_webhook = False  # The chart's.
        self.is_called = False  # By any webhook configuration, also for a Berth outside the cluster.
        self.switched_off = ""  # The condition, while the switch is on.
        self.denials: list[str] = []

    def note_pod(self, obj: Json) -> None:
        if includes(labels_of(obj), SERVER_LABELS):
            self.servers.append(is_ready(obj) and not obj["metadata"].get("deletionTimestamp"))

    def note_webhook(self, obj: Json) -> None:
        service = dig(obj, "webhooks", 0, "clientConfig", "service")
        if service and includes(labels_of(obj), SERVER_LABELS):
            self.has_webhook = True
        self.is_called |= calls_berth(obj)

    def note_role_binding(self, obj: Json) -> None:
        if is_switch(obj) and self.switched_off != SWITCHED_OFF:
            self.switched_off = NOT_STARTED if obj["metadata"]["name"].endswith(NOT_STARTED_SUFFIX) else SWITCHED_OFF

    @property
    def is_installed(self) -> bool:
        return self.has_webhook or bool(self.servers)

    @property
    def down(self) -> str:
        """Why Berth does not answer, or an empty string."""
        if not self.is_installed or any(self.servers):
            return ""
        if self.servers:
            return f"none of Berth's {len(self.servers)} pods is ready"
        return "Berth is installed, but has no pod; scale its Deployment up"

    @property
    def outage(self) -> str:
        """Why no worker or bandwidth pod can be created now, or an empty string."""
        return (
            f"no worker or bandwidth pod is created or bound now: {self.down}"
            if self.down and not self.switched_off
            else ""
        )


def advertises_nothing(cache: ClusterCache) -> bool:
    """Whether some nodes have NICs, and no node shows the scheduler any bandwidth."""
    is_silent = all(node.allocatable is None and node.advertised is None for node in cache.nodes.values())
    return is_silent and any(cache.inventory(name).nics for name in cache.nodes)


def why_nothing_is_advertised(cache: ClusterCache) -> str:
    if cache.config.placement.mode == "observe":
        return "In observe mode Berth advertises no bandwidth; set placement.mode to enforce."
    if not cache.config.advertises:
        return (
            "In an observed namespace the scheduler checks bandwidth itself; enforce there, or set network.advertise."
        )
    return "Berth has not advertised any bandwidth; see its log."


def dead_node_advice(node: str) -> str:
    return (
        f"If {node} will not come back, make sure that it is off, and then delete the Node or give it the taint "
        "node.kubernetes.io/out-of-service:NoExecute. A StatefulSet replaces its pod only after that."
    )


def dead_nodes(cache: ClusterCache) -> Iterator[str]:
    for name, pods in sorted(cache.bound.items()):
        workers = sorted(pod.title for pod in pods.values() if pod.demand.placement)
        if workers and name in cache.nodes and cache.nodes[name].unready:
            more = f" and {len(workers) - 1} more" * (len(workers) > 1)
            yield f"dead_node: {name}: it is not ready, and has the worker {workers[0]}{more}. {dead_node_advice(name)}"


def state(conditions: Sequence[str], working: bool, notices: Sequence[str] = ()) -> Json:
    """Opni's three states, with conditions as plain strings. Notices are worth knowing, but are not errors."""
    result = {"state": "Error" if conditions else "Working" if working else "Ready", "conditions": list(conditions)}
    return result | {"notices": list(notices)} if notices else result


def observe_notices(placement: PlacementConfig) -> list[str]:
    if placement.mode == "observe":
        return ["observe mode: Berth changes and refuses nothing, and guarantees nothing"]
    return [f"observe mode in the namespaces {', '.join(placement.observe_namespaces)}"] * bool(
        placement.observe_namespaces
    )
