"""Filter and preempt: advice from the cache. Bind decides."""

from collections.abc import Collection, Sequence

from webhook.cluster.records import Pod
from webhook.cluster.view import View
from webhook.domain.fit import Misfit
from webhook.scheduling.board import Board, Sorting
from webhook.scheduling.policy import barred, demand_of


def filter_nodes(board: Board, pod: Pod, nodes: Sequence[str]) -> Sorting:
    config = board.view.config
    if misfit := barred(pod, config):
        return Sorting([], {}, dict.fromkeys(nodes, misfit.reason))
    return board.sort(demand_of(pod, config), pod.uid, nodes)


def misfit_on(view: View, pod: Pod, node: str, victims: Collection[str] = ()) -> Misfit | None:
    """Why Berth would refuse the node, even with the victims gone."""
    answer = barred(pod, view.config) or view.site(node).without(pod.uid, *victims).judge(demand_of(pod, view.config))
    return answer if isinstance(answer, Misfit) else None
