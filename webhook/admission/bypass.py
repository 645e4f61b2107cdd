"""Checks a pod that takes a node without going through bind, as far as the cache knows."""

from webhook.cluster.records import read_pod
from webhook.cluster.view import View
from webhook.config.model import Config
from webhook.domain import fit
from webhook.domain.errors import Refusal, quoted
from webhook.domain.tree import Json


def check_node(view: View, config: Config, obj: Json, warnings: list[str], refusals: list[Refusal]) -> None:
    pod = read_pod(obj, config)
    if pod.finished:
        return
    site = view.site(pod.node).without(pod.uid)
    demand = pod.demand
    if demand.mbps and not pod.nic:
        warnings.append("spec.nodeName is set, so no NIC is allocated; the request counts against each of the node's")
    if pod.nic or site.nic_fault() is fit.NO_INVENTORY:
        demand = demand._replace(mbps=0)
    if isinstance(misfit := site.judge(demand), fit.Misfit):
        reason = misfit.reason.removeprefix(fit.SIGNATURE)
        refusals.append(
            Refusal("node_unavailable", f"spec.nodeName is {quoted(pod.node)}: {reason}; let the scheduler choose")
        )
