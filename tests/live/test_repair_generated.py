"""`berth repair --apply` on generated clusters, judged from the pods alone."""

import itertools
import json
import os
import random
from collections import Counter

import pytest

from tests.harness import objects as o
from tests.harness.checker import Layout, Starter, Watcher, node_of, reason_of
from tests.harness.crowded import Crowded
from tests.harness.processes import until

SEEDS = int(os.environ.get("CLUSTER_SEEDS", "4"))


def generate(rig, dice, prefix):
    plane, count = rig.plane, dice.randint(5, 8)
    cluster = Crowded(rig, dice.choice(["binding", "resource"])).fill([dice.choice("ab") for _ in range(count)])
    quotas, in_use = [], count - dice.choice([0, 1, 2, 3])
    for number in range(5):
        name, namespace = f"w{number}", f"{prefix}-{number}"
        places = [dice.randrange(in_use) for _ in range(dice.choice([1, 2, 2]))]
        placement, spec = dice.choice(["Exclusive", "Shared", "Shared", None]), {}
        if dice.random() < 0.3:
            spec["topologySpreadConstraints"] = [o.spread(name)]
        if dice.random() < 0.2:
            spec["tolerations"] = [{"operator": "Exists"}]
        if dice.random() < 0.2:
            nodes = {f"node-{place}" for place in (*places, dice.randrange(count))}
            plane.create_all(
                o.bound_claim("disk", namespace, [{"matchExpressions": [o.is_in("kubernetes.io/hostname", *nodes)]}])
            )
            spec["volumes"] = [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]
        mbps = dice.choice([4000, 6000]) if not placement or dice.random() < 0.3 else None
        pod = (
            o.worker(name, namespace, placement, mbps=mbps, **spec)
            if placement
            else o.pod(name, namespace, mbps=mbps, **spec)
        )
        kind = dice.choice(["StatefulSet", "OrderedReady", "Deployment"])
        cluster.add(kind, pod, places)
        if kind != "Deployment" and dice.random() < 0.3:
            cluster.make_unready(o.pod(f"{name}-0", namespace))
        if dice.random() < 0.3:
            budget = plane.create(o.budget(name, namespace, dice.choice([0, 1])))
            until(lambda budget=budget: plane.get(budget)["status"].get("expectedPods"))
        if dice.random() < 0.3:
            quotas.append(o.quota({"pods": str(len(places) - dice.choice([0, 0, 1]))}, namespace))
    cluster.install()
    for quota in quotas:
        cluster.limit(quota)
    rig.enter_context(Starter(plane))
    for number in range(dice.choice([0, 0, 1, 2])):
        waiting = plane.create(dice.choice([o.worker(f"late-{number}"), o.pod(f"late-{number}", mbps=6000)]))
        until(lambda waiting=waiting: node_of(now := plane.get(waiting)) or "nodes are available" in reason_of(now))
    return cluster


def excess(pods, nics):
    """The fewest of one node's pods that would have to go."""
    sizes = range(len(pods), -1, -1)
    clean = (
        size for size in sizes for kept in itertools.combinations(pods, size) if not Layout(kept, nics).violations()
    )
    return len(pods) - next(clean)


def owner(pod):
    return pod["metadata"]["namespace"], pod["metadata"].get("labels", {}).get("app") or pod["metadata"]["name"]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_pod_comes_back_no_eviction_is_in_vain_and_the_report_is_true(rig, seed):
    cluster = generate(rig, random.Random(seed), f"repair-{seed}")
    before = [pod for pod in rig.plane.pods() if node_of(pod)]
    with Watcher(rig.plane, "/api/v1/pods") as watcher:
        result = cluster.repair("--apply", "--timeout=30", status=None)
        status = cluster.status
    print(json.dumps(result, indent=1), cluster.progress)
    after = [pod for pod in rig.plane.pods() if node_of(pod)]
    assert Counter(map(owner, before)) <= Counter(map(owner, after)) and not cluster.tainted()

    evicted = [pod for change, pod in watcher.history if change == "DELETED"]
    assert all("EvictionByEvictionAPI" in json.dumps(pod["status"]) for pod in evicted)
    titles = [f"{pod['metadata']['namespace']}/{pod['metadata']['name']}" for pod in evicted]
    assert titles == [each["pod"] for each in result["evicted"]]

    # Had any one of the evicted pods stayed, its node would be worse off, or have had no room for a later one.
    gone = {pod["metadata"]["uid"] for pod in evicted}
    for index, pod in enumerate(evicted):
        stayed = [each for each in before if node_of(each) == node_of(pod) and each["metadata"]["uid"] not in gone]
        mended = excess(stayed, cluster.nics) < excess([*stayed, pod], cluster.nics)
        assert mended or node_of(pod) in [each["to"] for each in result["evicted"][index + 1 :]], titles[index]

    until(lambda: "stale_claim" not in json.dumps(cluster.ask("audit", status=None)))
    assert (status == 0) == (cluster.status == 0) == (not Layout(after, cluster.nics).violations())
