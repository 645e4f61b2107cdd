"""What the config lets a pod ask of the extender."""

from webhook.cluster.records import Pod
from webhook.config.model import Config
from webhook.domain import fit
from webhook.domain.datasets import Mode
from webhook.domain.fit import Demand, Misfit


def demand_of(pod: Pod, config: Config) -> Demand:
    """An observed pod is refused nothing, so it is placed as if it asked for nothing."""
    return Demand() if config.placement.observes(pod.namespace) else pod.demand


def barred(pod: Pod, config: Config) -> Misfit | None:
    """What keeps a pod from every node."""
    exclusive = demand_of(pod, config).mode is Mode.EXCLUSIVE
    return fit.FORBIDDEN if exclusive and not config.placement.may_hold(pod.namespace) else None
