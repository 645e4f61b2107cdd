"""`repair` against an exhaustive search that shares none of its code, and the choices that it makes."""

import itertools
import random
from collections import Counter
from typing import NamedTuple

import pytest

from tests.harness import objects as o
from tests.harness.offline import mutated, report_of
from tests.harness.shared import fault
from webhook.domain import nics
from webhook.repair import search
from webhook.repair.planner import plan_repair
from webhook.repair.report import repair_report
from webhook.reports.audit import full_audit

NIC_MBPS, CPUS = 9000, 8


class Pod(NamedTuple):
    mode: str | None
    mbps: int
    cpu: int
    pool: str | None
    movable: bool


def is_clean(pods):
    modes = [pod.mode for pod in pods if pod.mode]
    return sum(pod.mbps for pod in pods) <= NIC_MBPS and not (len(modes) > 1 and "Exclusive" in modes)


class World(NamedTuple):
    pools: list
    pods: list
    start: tuple

    def on(self, state, node):
        return [pod for pod, where in zip(self.pods, state, strict=True) if where == node]

    def excess(self, state):
        def fewest(pods):
            sizes = range(len(pods), -1, -1)
            return len(pods) - next(n for n in sizes if any(map(is_clean, itertools.combinations(pods, n))))

        return sum(fewest(self.on(state, node)) for node in range(len(self.pools)))

    def can_move(self, state, index, node):
        pod, others = self.pods[index], self.on(state, node)
        return (
            pod.movable
            and state[index] == self.start[index] != node
            and pod.pool in (None, self.pools[node])
            and (not pod.cpu or sum(each.cpu for each in others) + pod.cpu <= CPUS)
            and (not pod.mbps or sum(each.mbps for each in others) + pod.mbps <= NIC_MBPS)
            and not any(pod.mode and each.mode and "Exclusive" in (pod.mode, each.mode) for each in others)
        )

    def best(self):
        """The least excess that any sequence of moves leaves, and the fewest moves that do it."""
        level, best = {self.start}, (self.excess(self.start), 0)
        for moves in itertools.count(1):
            if not level or not best[0]:
                return best
            choices = itertools.product(level, range(len(self.pods)), range(len(self.pools)))
            level = {(*s[:i], node, *s[i + 1 :]) for s, i, node in choices if self.can_move(s, i, node)}
            best = min([best, *((self.excess(state), moves) for state in level)])

    def objects(self):
        found = [o.node(f"n{n}", [o.nic()], {"pool": pool}, str(CPUS)) for n, pool in enumerate(self.pools)]
        for index, (pod, node) in enumerate(zip(self.pods, self.start, strict=True)):
            spec = {"nodeName": f"n{node}", "mbps": pod.mbps, "nodeSelector": {"pool": pod.pool} if pod.pool else {}}
            obj = o.worker(f"p-{index}", mode=pod.mode, **spec) if pod.mode else o.pod(f"p-{index}", **spec)
            found.append(o.owned(o.with_cpu(obj, str(pod.cpu))) if pod.movable else o.with_cpu(obj, str(pod.cpu)))
        return found


def generate(seed):
    dice = random.Random(seed)
    pools = [dice.choice("ab") for _ in range(dice.randint(3, 5))]
    pods = []
    for _ in range(dice.randint(4, 7)):
        mode = dice.choice(["Exclusive", "Shared", "Shared", None])
        mbps = dice.choice([2000, 4000, 6000]) if not mode or dice.random() < 0.3 else 0
        pods.append(Pod(mode, mbps, dice.choice([0, 2, 4]), dice.choice([None, None, "a", "b"]), dice.random() < 0.9))
    return World(pools, pods, tuple(dice.randrange(len(pools)) for _ in pods))


def carried_out(world):
    repair, state = plan_repair(report_of(world.objects()).model), world.start
    for move in repair.moves:
        index, node = int(move.pod.name[2:]), int(move.target[1:])
        assert world.can_move(state, index, node), (world, repair)
        state = (*state[:index], node, *state[index + 1 :])
    assert bool(repair.stuck) == bool(world.excess(state))
    return (world.excess(state), len(repair.moves)), repair.smallest


def test_it_needs_as_few_moves_as_exhaustive_search():
    seen = Counter()
    for world in map(generate, range(500)):
        best = world.best()
        assert carried_out(world) == (best, True), world
        seen.update(stuck=best[0] > 0, indirect=best[1] > world.excess(world.start) - best[0])
    assert seen["stuck"] > 50 and seen["indirect"] > 20


def test_without_the_search_some_plans_are_worse_and_each_of_those_says_so(monkeypatch):
    monkeypatch.setattr(search, "MAX_CHECKS", 0)
    results = [(*carried_out(world), world.best()) for world in map(generate, range(500))]
    worse = [smallest for found, smallest, best in results if found != best]
    assert worse and not any(worse)


def repaired(cluster, config=None):
    model = report_of(cluster, config).model
    return repair_report(model, plan_repair(model))


def worker(name, node, mode="Exclusive", created="2026-01-01T00:00:00Z", **spec):
    pod = o.owned(o.worker(name, mode=mode, nodeName=node, labels={"app": name}, **spec))
    pod["metadata"]["creationTimestamp"] = created
    return pod


NODES = [o.node(f"n{n}", [o.nic()]) for n in range(3)]


@pytest.mark.parametrize(
    "other",
    [
        worker("other", "n0", "Shared", priority=100),
        worker("other", "n0", priority=-1, created="2025-01-01T00:00:00Z"),
        worker("other", "n0", created="2026-02-01T00:00:00Z"),
    ],
)
def test_it_prefers_shared_then_low_priority_then_young_pods(other):
    for name in ("a", "z"):
        assert [move["pod"] for move in repaired([*NODES, worker(name, "n0"), other])["moves"]] == ["default/other"]


def test_on_a_nic_it_moves_the_fewest_pods_and_among_those_the_least_important():
    pods = [(5000, 9), (3000, 5), (2500, 1), (1000, 0)]
    cluster = [worker(f"w{mbps}", "n0", "Shared", mbps=mbps, priority=priority) for mbps, priority in pods]
    assert [move["pod"] for move in repaired(NODES + cluster)["moves"]] == ["default/w2500"]


def test_a_pod_can_move_to_another_nic_of_its_own_node():
    pods = [worker(name, "n0", "Shared", mbps=6000, annotations={o.Q + "nic_name": "eth0"}) for name in "ab"]
    (move,) = repaired([o.node("n0", o.TWO_NICS), *pods])["moves"]
    assert move["from"] == move["to"] == "n0"


@pytest.mark.parametrize(
    ("more", "kind", "reason"),
    [
        ([o.budget("a"), o.budget("b")], "StatefulSet", "allows no disruption"),
        ([], "DaemonSet", "same node"),
        ([], "Job", "as a failure"),
        ([worker("c", "n1"), worker("d", "n2")], "StatefulSet", "3 nodes: node held by an Exclusive dataset"),
    ],
)
def test_what_cannot_move_is_listed_with_the_cause(more, kind, reason):
    result = repaired([*NODES, *(o.owned(worker(name, "n0"), kind) for name in "ab"), *more])
    (stuck,) = result["stuck"]
    assert not result["moves"] and stuck["from"] == "n0" and reason in stuck["reason"]


def test_a_pod_that_is_leaving_needs_no_move_and_its_pending_replacement_takes_room():
    leaving = worker("b", "n0")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert repaired([*NODES, worker("a", "n0"), leaving])["moves"] == []
    result = repaired([*NODES[:2], worker("a", "n0"), worker("b", "n0"), o.worker("pending")])
    assert (result["moves"], result["like"]) == ([], [{"node": "n0", "count": 1}])


def test_a_worker_older_than_berth_moves_within_its_datasets_node_affinity():
    dataset = o.dataset(terms=[{"matchExpressions": [o.is_in("kubernetes.io/hostname", "n0", "n2")]}])
    assert repaired([*NODES, dataset, worker("a", "n0"), worker("b", "n0")])["moves"][0]["to"] == "n2"


def test_a_large_cluster_is_consolidated_without_the_search():
    cluster = [o.node(f"n{n}") for n in range(600)]
    cluster += [worker(f"e{n}", f"n{n // 2}") for n in range(200)]
    cluster += [worker(f"s{n}", f"n{n}", "Shared") for n in range(100, 600)]
    result = repaired(cluster)
    assert (len(result["moves"]), result["stuck"], result["smallest"]) == (200, [], False)


def test_the_audit_counts_only_nodes_that_a_worker_could_use():
    cluster = fault("pools.yaml")
    result = full_audit(report_of(cluster))
    assert (result["freeNodes"], result["moreNodesNeeded"], result["like"][0]["node"]) == (0, 1, "cache-0")


def test_a_pod_with_a_rule_that_is_not_modelled_is_not_moved():
    result = repaired([*NODES, *(worker(name, "n0", resourceClaims=[{"name": "gpu"}]) for name in "ab")])
    assert not result["moves"] and "cannot check: resourceClaims" in result["stuck"][0]["reason"]


def test_a_node_with_many_pods_older_than_berth_costs_no_search_of_packings(monkeypatch):
    """The time is checked by the benchmark."""
    monkeypatch.setattr(nics, "_no_packing_exists", None)
    dice = random.Random(1)
    pods = [o.owned(o.pod(f"p-{n}", mbps=dice.randrange(500, 1900), nodeName=f"n{n % 2}")) for n in range(34)]
    result = repaired([*(o.node(f"n{n}", o.TWO_NICS) for n in range(4)), *pods])
    assert result["moves"] and not result["stuck"]


def test_packing_is_judged_as_by_trying_every_assignment():
    dice = random.Random(2)
    for _ in range(500):
        sizes, rooms = (
            [dice.randrange(most) for _ in range(count)] for most, count in ((9, 5), (16, dice.randint(1, 3)))
        )
        fits = any(
            all(
                sum(size for size, at in zip(sizes, choice, strict=True) if at == nic) <= room
                for nic, room in enumerate(rooms)
            )
            for choice in itertools.product(range(len(rooms)), repeat=len(sizes))
        )
        assert nics.cannot_pack(sizes, rooms) != fits, (sizes, rooms)


def test_it_moves_the_pod_at_fault_and_not_another_teams_workers():
    """The tenant's worker counts as Exclusive only since its label and its Dataset are gone."""
    theirs = [mutated(worker(name, "n0", "Shared", namespace="other")) for name in "ab"]
    own = mutated(worker("own", "n0", "Shared"))
    del own["metadata"]["labels"][o.PLACEMENT]
    assert [move["pod"] for move in repaired([*NODES, *theirs, own])["moves"]] == ["default/own"]
    del own["metadata"]["ownerReferences"]
    result = repaired([*NODES, *theirs, own])
    assert not result["moves"] and result["stuck"]
