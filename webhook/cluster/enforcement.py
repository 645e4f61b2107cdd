"""Which pods Berth holds to its guarantees, and whether their binds reach it."""

from enum import Enum, auto
from typing import Protocol

from webhook.config.model import PlacementConfig
from webhook.domain import keys, schemas
from webhook.domain.containers import containers_of
from webhook.domain.datasets import Placement
from webhook.domain.fit import Demand
from webhook.domain.objects import annotations_of, dig, labels_of

_NO_DEMAND = Demand()


class Candidate(Protocol):
    """A pod that asks for a node: the cache's record of one, or the planners'."""

    @property
    def uid(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def priority(self) -> int: ...
    @property
    def demand(self) -> Demand: ...


def enforced_demand(pod: Candidate, placement: PlacementConfig, *, assume_enforced: bool = False) -> Demand:
    """The demand that Berth holds the pod to. In an observed namespace it is empty, unless `assume_enforced`."""
    if not assume_enforced and placement.observes(pod.namespace):
        return _NO_DEMAND
    if pod.demand.placement is Placement.EXCLUSIVE and not placement.allows_exclusive(pod.namespace):
        return pod.demand._replace(forbidden=True)
    return pod.demand


class Route(Enum):
    BINDING_WEBHOOK = auto()
    EXTENDER = auto()
    OTHER_SCHEDULER = auto()  # The bind reaches Berth only if that scheduler has been set up to call the extender.


def route_for(scheduler: str, placement: PlacementConfig) -> Route | None:
    """How the bind of a new worker or bandwidth pod with this schedulerName reaches Berth. None if it does not."""
    if placement.route == "none":
        return None
    is_other = scheduler != keys.DEFAULT_SCHEDULER
    if placement.route == "binding" or (is_other and placement.binding_webhook):
        return Route.BINDING_WEBHOOK
    return Route.OTHER_SCHEDULER if is_other else Route.EXTENDER


def scheduler_of(pod: schemas.Pod) -> str:
    return (pod.get("spec") or {}).get("schedulerName") or keys.DEFAULT_SCHEDULER


def was_given_to_removed_scheduler(pod: schemas.Pod) -> bool:
    """Whether its record says that Berth set its schedulerName, as releases up to 0.3.0 did."""
    return '["set","spec","schedulerName"' in (annotations_of(pod).get(keys.APPLIED) or "")


def is_routed(pod: schemas.Pod) -> bool:
    """Whether the pod has what admission adds for one of the routes, be it the configured route or not."""
    claim = labels_of(pod).get(keys.CLAIM)
    return (
        claim == keys.CLAIM_PENDING
        or bool(claim and dig(pod, "spec", "nodeName"))
        or was_given_to_removed_scheduler(pod)
        or needs_extender(pod)
    )


def needs_extender(pod: schemas.Pod) -> bool:
    return any(keys.ROUTE_RESOURCE in (dig(each, "resources", "limits") or ()) for each in containers_of(pod))
