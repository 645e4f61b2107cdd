"""Models of the two autoscalers settle beside Berth, the real API server and the real scheduler."""

import json

import pytest

from tests.harness import objects as o
from tests.harness.altered import altered
from tests.harness.autoscalers import POOL, ClusterAutoscaler, Karpenter
from tests.harness.berth import BERTH
from tests.harness.checker import node_of
from tests.harness.pool import Pool
from tests.harness.processes import until

BINDING = {"placement": {"route": "binding"}}
LARGE = [o.nic(speed=25000)]


@pytest.fixture(params=["as it is", "unaware of autoscalers"])
def fixed(request):
    return request.param == "as it is"


def start(rig, fixed, model, nics, nodes=1, lag=0):
    """A pool, and an autoscaler that has what `berth autoscaler-config` prints."""
    names = rig.nodes(nodes, nics=nics, labels=POOL)
    described = {
        "inventories": [{"nodeLabels": POOL, "nics": [{"name": each["name"], "speed": each["speed"]} for each in nics]}]
    }
    config = BINDING | ({} if nodes else {"network": described})
    server = rig.berth(config=config, command=BERTH if fixed else altered("unaware-of-autoscalers"))
    rig.enforce(server, "binding")
    until(lambda: all(map(rig.figure, names)))
    flags = f"--kubeconfig={rig.plane.kubeconfig}", f"--config={server.config}"
    settings = json.loads(rig.run("autoscaler-config", "-l", "pool=cache", "-o", "json", *flags).stdout)
    return model(rig.plane, nics, settings, use_taint=fixed, lag=lag)


def deploy(rig, pod, replicas):
    rig.plane.create(o.workload("Deployment", pod, replicas))
    until(lambda: len(rig.plane.pods()) >= replicas)


def nodes_in_use(rig):
    """How many the pool has, once all pods are bound."""
    assert all(map(node_of, rig.plane.pods()))
    return len(rig.plane.items("/api/v1/nodes?labelSelector=pool"))


@pytest.mark.parametrize("model", [ClusterAutoscaler, Karpenter])
def test_three_pods_on_nodes_with_two_nics_take_two_nodes_and_none_is_evicted(rig, fixed, model):
    autoscaler = start(rig, fixed, model, o.TWO_NICS)
    deploy(rig, o.pod(mbps=5000), 3)
    settled = autoscaler.settle(most_actions=3)
    if fixed:
        assert settled and (nodes_in_use(rig), autoscaler.added, autoscaler.evictions) == (2, 1, 0)
    else:
        assert not settled and autoscaler.evictions


def test_a_node_whose_nics_come_late_is_not_added_twice(rig, fixed):
    autoscaler = start(rig, fixed, ClusterAutoscaler, [o.nic()], lag=4)
    deploy(rig, o.pod(mbps=5000), 4)
    settled = autoscaler.settle(most_actions=2)
    if fixed:
        assert settled and (nodes_in_use(rig), autoscaler.added, autoscaler.evictions) == (4, 3, 0)
    else:
        assert autoscaler.added == 6


@pytest.mark.parametrize("model", [ClusterAutoscaler, Karpenter])
def test_a_pool_is_scaled_from_zero_only_with_the_printed_settings(rig, model):
    autoscaler = start(rig, True, model, [o.nic()], nodes=0)
    deploy(rig, o.worker(mode="Shared", mbps=5000), 2)
    printed, autoscaler.mbps = autoscaler.mbps, 0
    assert autoscaler.settle() and autoscaler.added == 0
    autoscaler.mbps = printed
    assert autoscaler.settle() and (nodes_in_use(rig), autoscaler.added, autoscaler.evictions) == (2, 2, 0)


def test_karpenter_adds_a_node_for_a_worker_that_must_avoid_small_nics(rig, fixed):
    rig.plane.create(o.node("two-nics", o.TWO_NICS))
    autoscaler = start(rig, fixed, Karpenter, LARGE)
    deploy(rig, o.worker(mode="Shared", mbps=12000), 2)
    assert autoscaler.settle() and "berth.dev/largest-nic" in json.dumps(rig.plane.pods()[0]["spec"])
    assert (autoscaler.added, autoscaler.evictions, all(map(node_of, rig.plane.pods()))) == (fixed, 0, fixed)


@pytest.mark.parametrize("model", [ClusterAutoscaler, Karpenter])
def test_a_kept_node_stays_until_its_hold_ends_and_no_longer(rig, fixed, model):
    plane, autoscaler = rig.plane, start(rig, fixed, model, [o.nic()])
    workers = plane.create(o.statefulset(o.worker("w", terminationGracePeriodSeconds=0)))
    rig.placed(until(plane.pods)[0])
    rig.block_new_pods()
    plane.delete(o.pod("w-0"))
    assert autoscaler.settle() and nodes_in_use(rig) == fixed
    plane.patch(workers, {"spec": {"replicas": 0}})
    until(lambda: autoscaler.settle() and nodes_in_use(rig) == 0)


@pytest.mark.parametrize("model", [ClusterAutoscaler, Karpenter])
def test_a_worker_on_an_under_used_node_stays(rig, fixed, model):
    plane, autoscaler = rig.plane, start(rig, fixed, model, [o.nic()])
    plane.create(o.statefulset(o.worker("w", terminationGracePeriodSeconds=0)))
    rig.placed(until(plane.pods)[0])
    plane.create(o.node("elsewhere"))
    assert autoscaler.settle() and autoscaler.evictions == (not fixed)


def test_both_workers_of_an_ordered_set_return_beside_karpenter(rig, fixed):
    plane, autoscaler = rig.plane, start(rig, fixed, Karpenter, [o.nic()], nodes=2)
    pool = Pool(rig, "binding")
    workers = o.statefulset(o.worker("w", terminationGracePeriodSeconds=0), 2)
    workers["spec"]["podManagementPolicy"] = "OrderedReady"
    plane.create(workers)
    home = pool.settled(2)
    old = [plane.delete(pod) for pod in pool.pods()]
    # The second is not created until the first is ready, and its node stands empty meanwhile.
    rig.placed(
        until(lambda: (pod := plane.get(old[0])) and pod["metadata"]["uid"] != old[0]["metadata"]["uid"] and pod)
    )
    autoscaler.settle(most_actions=1)
    assert autoscaler.removed == (not fixed)
    assert not fixed or pool.settled(2, old) == home


@pytest.mark.parametrize("model", [ClusterAutoscaler, Karpenter])
def test_no_node_is_added_for_a_pod_that_fits_the_sum_of_the_nics_and_neither_of_them(rig, model):
    autoscaler = start(rig, True, model, o.TWO_NICS, nodes=0)
    deploy(rig, o.pod(mbps=12000), 1)
    assert autoscaler.settle() and autoscaler.added == 0
