"""The fewest moves that leave no shared node and no oversold NIC."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from webhook.domain.datasets import Placement
from webhook.planning.filters import PodFilter, describe
from webhook.planning.growth import NO_MORE_NODES, Growth, MoreNodes
from webhook.planning.model import ClusterModel, ModelNode
from webhook.planning.objects import ModelPod
from webhook.planning.placing import place_pending
from webhook.repair.fault import innocent_pods
from webhook.repair.greedy import GreedyRepair
from webhook.repair.moves import Move, Mover, Waiting
from webhook.repair.obstacles import AGAIN, Obstacle, Obstacles
from webhook.repair.search import Search
from webhook.repair.violations import everyone, excess, removals, staying

_ONLY_REPORTED = Obstacle(
    "Katalyst reports bandwidth for it, but it is not on the node", "Check Katalyst's agent there."
)
_NOT_BOUND = Obstacle("it is not bound yet", AGAIN)


class Stuck(NamedTuple):
    title: str
    node: str
    obstacle: Obstacle
    pod: ModelPod | None = None  # None if only Katalyst's report mentions it.


class Repair(NamedTuple):
    moves: list[Move]  # In an order in which each has its destination.
    stuck: list[Stuck]
    smallest: bool  # False if the search was cut short.
    more_nodes: MoreNodes  # For the stuck pods that lack only room.


NOTHING_TO_DO = Repair([], [], True, NO_MORE_NODES)


def plan_repair(model: ClusterModel, *, any_pod: bool = False, excluded: Mapping[str, Obstacle] = {}) -> Repair:
    """Leaves the model as it was. With `any_pod`, controllers, budgets and pending pods are left out of account.

    `excluded` has, by UID, pods that must stay for a reason that the model does not show.
    """
    broken = [node for node in model.nodes.values() if excess(node)]
    if not broken:
        return NOTHING_TO_DO
    ours = [pod for node in model.nodes.values() for pod in node.pods.values() if pod.demand and not pod.terminating]
    obstacles = {uid: why for node in broken for uid, why in innocent_pods(model.cache, node.name)} | dict(excluded)
    pending = [] if any_pod else model.pending
    if not any_pod:
        found = Obstacles(model)
        obstacles |= {pod.uid: obstacle for pod in ours if pod.uid not in obstacles and (obstacle := found.of(pod))}
    with model.trial():
        place_pending(model, pending)
        (waiting := Waiting(model, pending)).take(model.nodes.values())
        mover = Mover(model, (pod for pod in ours if pod.uid not in obstacles), waiting)
        moves, smallest = _fewest_moves(mover, broken)
        moves = _make_in_order(mover, moves)
        stuck = _stuck(mover, broken, obstacles)
        homeless = [each.pod for each in stuck if each.pod and each.pod.uid in mover.pods]
        growth = Growth(model)
        for pod in homeless:
            model.remove_pod(pod)
        return Repair(moves, stuck, smallest, growth.make_room(homeless, assume_enforced=True))


def _fewest_moves(mover: Mover, broken: Sequence[ModelNode]) -> tuple[list[Move], bool]:
    start = sum(map(excess, broken))
    floor = fewest = 0
    for node in broken:
        with mover.model.trial():
            options, before = removals(staying(node), mover.ranks), excess(node)
            for uid in node.pods.keys() & mover.pods.keys():
                mover.model.remove_pod(node.pods[uid])
            floor += excess(node)
            fewest += len(options[0]) if options else before - excess(node)
    with mover.model.trial():
        moves = GreedyRepair(mover).run(broken)
        left = sum(map(excess, broken))
    if (left, len(moves)) == (floor, fewest):
        return moves, True
    search = Search(mover, moves, left, floor)
    completed = search.run(start)
    return search.best, completed


def _make_in_order(mover: Mover, moves: list[Move]) -> list[Move]:
    """Exclusive workers go first where they can: the scheduler would spread the others over the free nodes."""
    model, checkpoint = mover.model, mover.model.checkpoint()
    ordered: list[Move] = []
    waiting = sorted(moves, key=lambda move: move.pod.demand.placement is not Placement.EXCLUSIVE)
    # A move to another NIC of the same node depends on the moment, so such plans keep their order.
    while waiting and all(move.target != move.pod.node for move in moves):
        made = [move for move in waiting if mover.try_move(move.pod, model.nodes[move.target])]
        if not made:
            break
        ordered += made
        done = {move.pod.uid for move in made}
        waiting = [move for move in waiting if move.pod.uid not in done]
    if not waiting:
        return ordered
    model.roll_back(checkpoint)
    for move in moves:
        mover.try_move(move.pod, model.nodes[move.target])
    return moves


def _stuck(mover: Mover, broken: Sequence[ModelNode], obstacles: Mapping[str, Obstacle]) -> list[Stuck]:
    model, found = mover.model, []
    reasons: dict[Hashable, Obstacle] = {}
    for node in broken:
        info = staying(node)
        for uid in (removals(info, mover.ranks) or removals(info, everyone(info, mover.ranks)))[0]:
            if (pod := node.pods.get(uid)) is None:
                title = next(each.pod for each in info.inventory.allocations if each.uid == uid)
                found.append(Stuck(title, node.name, _ONLY_REPORTED))
            elif uid not in mover.pods:
                found.append(Stuck(pod.title, node.name, obstacles.get(uid, _NOT_BOUND), pod))
            else:
                pod_filter = mover.filter(pod)
                if pod_filter.shape not in reasons:
                    reasons[pod_filter.shape] = _no_room(model, pod, pod_filter)
                found.append(Stuck(pod.title, node.name, reasons[pod_filter.shape], pod))
    return found


def _no_room(model: ClusterModel, pod: ModelPod, pod_filter: PodFilter) -> Obstacle:
    with model.trial():
        model.remove_pod(pod)
        reasons = pod_filter.reasons()
    if reasons.total() < len(model.nodes):
        return Obstacle("moving it would not help, unless other pods on its node can move too", AGAIN)
    remedy = "Add a node that suits it, beyond those that waiting pods need."
    which = "the replacement that its controller would create" if pod.uid in model.replacements else "it"
    return Obstacle(f"no node has room for {which} ({describe(reasons)})", remedy)
