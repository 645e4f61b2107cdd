"""On the route binding, a worker gets back to a node that kube-scheduler would not choose, whatever goes wrong once."""

import pytest

from tests.harness import objects as o
from tests.harness.checker import node_of
from tests.harness.pool import Pool
from tests.harness.processes import until

NOMINATION = ("PATCH", "/api/v1/namespaces/default/pods/w-0/status")


@pytest.fixture
def proxy(rig):
    return rig.proxy()


@pytest.fixture
def pool(rig, proxy):
    """The scheduler is stopped, the replacement has lost its nomination, and its previous node scores lower."""
    pool = Pool(rig, "binding").start(2, 1, proxy=proxy, holdSeconds=3600)
    pool.scheduler.kill()
    rig.plane.patch(o.node(pool.home["w-0"]), {"spec": {"taints": [{"key": "less", "effect": "PreferNoSchedule"}]}})
    rig.plane.delete(o.pod("w-0"))
    until(lambda: (pods := pool.pods()) and not pods[0]["spec"].get("schedulingGates"))
    rig.plane.patch(o.pod("w-0"), {"status": {"nominatedNodeName": None}}, "/status")  # As a failed Binding does.
    rig.plane.create(o.worker("later", "other", schedulerName="absent"))
    pool.server.holds(pods=2)
    until(lambda: pool.server.metrics()["berth_nodes_kept",] == 1)
    return pool


def returns(pool):
    return node_of(pool.rig.placed(o.pod("w-0"))) == pool.home["w-0"]


def test_it_returns_though_the_watch_shows_only_the_pods_first_version(pool, proxy):
    proxy.silent = True
    pool.scheduler.start()
    assert returns(pool)


def test_it_returns_though_the_scheduler_retries_before_the_nomination(pool, proxy):
    proxy.hold = lambda *call: call == NOMINATION
    pool.scheduler.start()
    until(lambda: pool.bindings("sent_back") > 1 or node_of(pool.plane.get(o.pod("w-0"))))
    proxy.hold = lambda *_: False
    assert returns(pool)


def test_it_returns_though_the_first_write_of_the_nomination_fails(pool, proxy):
    proxy.calls.clear()
    proxy.refuse = lambda *call: call == NOMINATION and proxy.calls.count(call) == 1 and 500
    pool.scheduler.start()
    assert returns(pool)


def test_it_returns_though_its_first_binding_to_that_node_fails(pool, proxy):
    proxy.refuse = lambda method, path: method == "PUT" and 403
    pool.scheduler.start()
    until(lambda: pool.bindings("error"))
    proxy.refuse = lambda *_: None
    assert returns(pool)


def test_it_returns_though_the_pod_is_changed_during_its_binding_to_that_node(pool, proxy):
    proxy.calls.clear()
    proxy.hold = lambda method, path: method == "PUT"
    pool.scheduler.start()
    until(lambda: "PUT" in dict(proxy.calls))
    pool.plane.patch(o.pod("w-0"), {"metadata": {"annotations": {"changed": "yes"}}})
    proxy.hold = lambda *_: False
    assert returns(pool)


def test_it_moves_after_three_denials_if_no_nomination_can_be_written(pool, proxy):
    proxy.refuse = lambda *call: call == NOMINATION and 403
    pool.scheduler.start()
    assert not returns(pool)
    assert pool.bindings("sent_back") == 3


def test_it_moves_if_the_scheduler_rules_the_nominated_node_out(pool):
    pool.plane.patch(o.node(pool.home["w-0"]), {"status": {"allocatable": {"pods": "0"}}}, "/status")
    pool.scheduler.start()
    assert not returns(pool)
    until(lambda: pool.count("moved") == 1)


def test_the_gate_goes_though_no_nomination_can_be_written(rig, proxy):
    pool = Pool(rig, "binding").start(1, 1, proxy=proxy)
    proxy.refuse = lambda *call: call == NOMINATION and 403
    assert pool.delete_all() == pool.home
