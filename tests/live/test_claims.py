"""Bind, release, requeuing, preemption and shutdown, one behaviour at a time. The webhook is off unless said."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import objects as o
from tests.harness.altered import altered
from tests.harness.checker import annotation, node_of, reason_of
from tests.harness.offline import config_of
from tests.harness.processes import until
from tests.harness.rig import EXTENDER_ONLY, LEASES
from webhook.cluster.pods import read_pod
from webhook.domain.claims import to_lease

CLAIMS = "berth.dev/claims"


def waiting(name, mode="Exclusive", **more):
    return o.routed(o.worker(name, mode=mode, **more))


def is_binding(method, path):
    return path.endswith("/binding")


def test_the_common_bind_costs_two_writes_and_no_read(rig):
    rig.nodes(1)
    pods = [rig.plane.create(o.worker(name, mode="Shared")) for name in ("first", "second")]
    proxy = rig.proxy()
    server = rig.berth(kubeconfig=proxy.kubeconfig)
    proxy.calls.clear()
    assert [server.bind(pod, "node-0") for pod in pods] == ["", ""]
    calls = [(method, path.rpartition("/")[2]) for method, path in proxy.calls if "/namespaces/" in path]
    assert calls == [("POST", "leases"), ("POST", "binding"), ("PUT", "berth-node-node-0"), ("POST", "binding")]
    assert "ownerReferences" not in rig.lease("node-0")["metadata"]


def test_a_repeated_bind_succeeds_and_a_reborn_pod_is_a_new_one(rig):
    rig.nodes(2)
    first, second = rig.replicas(2)
    pod = rig.plane.create(o.worker())
    assert [server.bind(pod, "node-0") for server in (first, first, second)] == ["", "", ""]
    assert "already bound to node-0" in second.bind(pod, "node-1")
    assert rig.claimed("node-0") == ["worker"]
    rig.plane.delete(pod)
    reborn = rig.plane.create(o.worker())
    assert "gone" in until(lambda: first.bind(pod, "node-0"))
    assert not node_of(rig.plane.get(reborn))
    until(lambda: first.bind(reborn, "node-0") == "")


@pytest.mark.parametrize("lost", ["/binding", "/leases"])
def test_a_lost_answer_is_resolved_by_reading(rig, lost):
    rig.nodes(1)
    proxy = rig.proxy(delay=600)
    server = rig.berth(kubeconfig=proxy.kubeconfig)
    proxy.lose_reply = lambda method, path: method == "POST" and path.endswith(lost)
    pod = rig.plane.create(o.worker())
    assert server.bind(pod, "node-0") == ""
    assert (node_of(rig.plane.get(pod)), rig.claimed("node-0")) == ("node-0", ["worker"])


def test_a_replica_that_has_seen_nothing_still_loses_the_race_and_leaves_an_event(rig):
    rig.nodes(1)
    blind, other = rig.berth(kubeconfig=rig.proxy(delay=600).kubeconfig), rig.berth()
    winner, loser = rig.plane.create(o.worker("winner")), rig.plane.create(o.worker("loser", mode="Shared"))
    assert other.bind(winner, "node-0") == ""
    assert blind.filter(loser, "node-0")["NodeNames"] == ["node-0"]
    assert "held by an Exclusive dataset" in blind.bind(loser, "node-0")
    assert blind.metrics()["berth_claim_conflicts_total",] == 1
    (event,) = until(lambda: rig.plane.items("/api/v1/events?fieldSelector=reason=BindRefused"))
    assert event["involvedObject"]["uid"] == loser["metadata"]["uid"]


def test_a_claim_in_flight_is_seen_by_filters_and_freed_after_a_crash(rig):
    rig.nodes(1)
    proxy = rig.proxy()
    doomed, survivor = rig.berth(kubeconfig=proxy.kubeconfig), rig.berth()
    pod = rig.plane.create(o.worker())
    proxy.hold = is_binding
    with ThreadPoolExecutor() as pool:
        pool.submit(doomed.bind, pod, "node-0")
        until(lambda: survivor.filter(o.worker("other"), "node-0")["FailedNodes"])
        assert survivor.filter(pod, "node-0")["NodeNames"] == ["node-0"], "a pod never blocks itself"
        doomed.kill()
    until(lambda: rig.claimed("node-0") == [], "the claim to be freed", seconds=15)
    assert annotation(rig.plane.get(pod), "berth.dev/touched")
    assert survivor.bind(rig.plane.create(o.worker("other")), "node-0") == ""


def test_a_terminating_pod_holds_its_node_and_a_finished_one_does_not(rig):
    plane = rig.plane
    rig.nodes(1)
    rig.scheduler(rig.berth())
    holder = rig.placed(plane.create(waiting("holder")))
    plane.delete(holder, grace=600)
    late = rig.refused(plane.create(waiting("late")))
    plane.patch(holder, {"status": {"phase": "Failed"}}, "/status")
    rig.placed(late)
    assert rig.claimed("node-0") == ["late"]


def test_a_node_that_comes_back_keeps_its_claim_and_an_empty_claim_goes_with_its_node(rig):
    plane = rig.plane
    rig.nodes(2)
    server = rig.berth()
    stays, leaves = plane.create(o.worker("stays")), plane.create(o.worker("leaves"))
    assert (server.bind(stays, "node-0"), server.bind(leaves, "node-1")) == ("", "")
    uid = rig.lease("node-0")["metadata"]["uid"]
    plane.call("DELETE", "/api/v1/nodes")
    plane.delete(leaves)
    until(lambda: rig.lease("node-1") is None)
    plane.create(o.node("node-0"))
    assert (rig.lease("node-0")["metadata"]["uid"], rig.claimed("node-0")) == (uid, ["stays"])
    assert "held" in server.bind(plane.create(o.worker("late")), "node-0")


def test_a_deleted_claim_is_rebuilt_from_the_pods(rig):
    rig.nodes(1, nics=[o.nic()])
    assert rig.berth().bind(rig.plane.create(o.worker(mbps=700)), "node-0") == ""
    rig.plane.delete(rig.lease("node-0"))
    assert until(lambda: rig.claimed("node-0")) == ["worker"]
    assert '"mode":"Exclusive","mbps":700,"nic":"eth0"' in rig.lease("node-0")["metadata"]["annotations"][CLAIMS]


def test_an_entry_that_is_left_only_in_a_cache_gives_no_right_to_bind(rig):
    rig.nodes(1)
    other = rig.berth()
    retried, rival = rig.plane.create(o.worker("retried")), rig.plane.create(o.worker("rival"))
    abandoned = read_pod(retried, config_of({})).occupant()
    rig.plane.call("POST", LEASES, to_lease("node-0", (abandoned,), None))
    blind = rig.berth(kubeconfig=rig.proxy(delay=600).kubeconfig)
    rig.plane.delete(rig.lease("node-0"))
    until(lambda: other.bind(rival, "node-0") == "")
    assert "held by an Exclusive dataset" in blind.bind(retried, "node-0")


def test_an_unreadable_claim_closes_only_its_node_and_a_newer_one_is_never_overwritten(rig):
    plane = rig.plane
    nodes = rig.nodes(3)
    server = rig.berth()
    for node, text in zip(nodes, ["{broken", '{"v": 2}'], strict=False):
        assert server.bind(plane.create(o.worker(f"on-{node}", mode="Shared")), node) == ""
        plane.patch(rig.lease(node), {"metadata": {"annotations": {CLAIMS: text}}})
    pod = plane.create(o.worker(mode="Shared"))
    until(lambda: server.filter(pod, *nodes)["NodeNames"] == ["node-2"])
    assert "cannot be read" in server.bind(pod, "node-0")
    assert server.status()["conditions"] == ["unreadable_claim: 2 found; `berth audit` names them"]

    mender = rig.berth("--skip-network-state-corruption")
    until(lambda: "broken" not in rig.lease("node-0")["metadata"]["annotations"][CLAIMS])
    assert rig.claimed("node-0") == ["on-node-0"]
    assert "cannot be read" in mender.bind(pod, "node-1")
    assert rig.lease("node-1")["metadata"]["annotations"][CLAIMS] == '{"v": 2}'


@pytest.mark.parametrize("requeuing", [True, False])
def test_with_the_watch_two_seconds_late_a_freed_node_is_refilled_within_ten(rig, requeuing):
    rig.nodes(1)
    server = rig.berth(
        kubeconfig=rig.proxy(delay=2).kubeconfig,
        config={"placement": {"protectWorkers": False}},  # Removing the node's marks would wake the pod too.
        **({} if requeuing else {"command": altered("no-requeuing")}),
    )
    rig.scheduler(server)
    holder = rig.placed(rig.plane.create(waiting("holder")))
    late = rig.refused(rig.plane.create(waiting("late")))
    until(lambda: server.metrics()["berth_pods_refused",] == 1)  # Its backoff is over, so the retry comes too early.
    rig.plane.delete(holder)
    if requeuing:
        rig.placed(late, seconds=10)
    else:
        with pytest.raises(AssertionError, match="not within"):
            rig.placed(late, seconds=10)


def test_a_new_nic_a_new_config_and_a_restart_each_wake_a_pod(rig):
    plane = rig.plane
    rig.nodes(1, nics=[o.nic(speed=1000)])
    server = rig.berth(config={"placement": EXTENDER_ONLY["placement"] | {"namespaces": []}})
    rig.scheduler(server)

    def set_speed(speed):
        plane.patch(o.node("node-0"), {"metadata": o.node("node-0", [o.nic(speed=speed)])["metadata"]})

    pod = rig.refused(plane.create(waiting("barred")), "placement.namespaces")
    server.reconfigure(EXTENDER_ONLY)
    rig.placed(pod)
    pod = rig.refused(plane.create(o.routed(o.pod("big", mbps=5000))), "could ever fit")
    set_speed(10000)
    rig.placed(pod)
    pod = rig.refused(plane.create(o.routed(o.pod("bigger", mbps=9000))), "no NIC has room")
    server.kill()
    set_speed(40000)
    server.start()
    rig.placed(pod)


def test_few_pods_are_touched_for_one_freed_node(rig):
    plane = rig.plane
    rig.nodes(1)
    server = rig.berth()
    rig.scheduler(server)
    holder = rig.placed(plane.create(waiting("holder")))
    plane.create_all([waiting(f"late-{n}") for n in range(150)])
    until(lambda: server.metrics()["berth_pods_refused",] == 150)
    plane.delete(holder)
    until(lambda: any(map(node_of, plane.pods())))
    assert server.metrics()["berth_wakes_total",] < 75


@pytest.fixture
def important(plane):
    return plane.priority(100)


def test_a_higher_priority_worker_wins_one_node_though_berths_watch_lags(rig, important):
    plane = rig.plane
    rig.nodes(2)
    server = rig.berth(kubeconfig=rig.proxy(delay=3).kubeconfig, config=EXTENDER_ONLY)
    rig.webhook(server)
    rig.scheduler(server)
    for name in ("one", "two"):
        rig.placed(plane.create(o.worker(name, "team-a", terminationGracePeriodSeconds=0)))
    server.holds(pods=2)
    rig.placed(plane.create(o.worker("urgent", "team-b", **important)))
    assert len(plane.pods()) == 2, "one victim is enough"


@pytest.mark.parametrize("asked", [True, False])
def test_nobody_is_evicted_from_a_node_that_berth_would_still_refuse(rig, important, asked):
    plane, busy = rig.plane, {"containers": [{**o.container(), "resources": {"requests": {"cpu": "1"}}}]}
    rig.nodes(1, cpu="1")
    plane.create(o.worker("holder", nodeName="node-0", **important))
    victim = plane.create(o.pod("victim", nodeName="node-0", **busy))
    server = rig.berth()
    config = rig.scheduler_config(server)
    if not asked:
        del config["extenders"][0]["preemptVerb"]
    plane.scheduler(config)
    urgent = rig.refused(plane.create(waiting("urgent", **important, **busy)), "Insufficient cpu")
    if asked:
        assert server.metrics()["berth_requests_total", "refused", "preempt"] >= 1
        assert "nominatedNodeName" not in urgent["status"]
        assert "deletionTimestamp" not in plane.get(victim)["metadata"], reason_of(urgent)
    else:
        until(lambda: "deletionTimestamp" in plane.get(victim)["metadata"])


def test_in_resource_routing_ordinary_pods_are_scheduled_while_berth_is_down(rig):
    rig.nodes(2)
    server = rig.berth()
    rig.scheduler(server)
    assert rig.claimed(node_of(rig.placed(rig.plane.create(waiting("first"))))) == ["first"]
    server.kill()
    second = rig.refused(rig.plane.create(waiting("second")), "/filter")
    rig.placed(rig.plane.create(o.pod("ordinary")))
    assert not node_of(rig.plane.get(second))
    server.start()
    rig.placed(second)


def test_on_sigterm_it_is_not_ready_keeps_serving_and_finishes_its_binds(rig):
    rig.nodes(1)
    proxy = rig.proxy()
    server = rig.berth("--drain-seconds=600", kubeconfig=proxy.kubeconfig)
    pod = rig.plane.create(o.worker())
    server.signal(signal.SIGTERM)
    until(lambda: server.probe("/readyz").status == 503)
    response = server.post("/mutate", o.review(o.pod()))
    assert (response.status, response.headers["Connection"]) == (200, "close")
    proxy.hold = is_binding
    with ThreadPoolExecutor() as pool:
        bound = pool.submit(server.bind, pod, "node-0")
        until(lambda: any(is_binding(*call) for call in proxy.calls))
        server.signal(signal.SIGTERM)  # Ends the drain.
        until(lambda: not server.accepts(server.extender))
        proxy.hold = lambda *_: False
        assert bound.result() == ""
    assert server.child.wait(60) == 0


def test_the_extender_binds_a_pod_whose_last_change_its_watch_has_not_shown_beside_the_binding_webhook(rig):
    plane = rig.plane
    rig.nodes(1)
    pod = plane.create(o.routed(o.worker("w", schedulerName="by-hand")))
    server = rig.berth(kubeconfig=rig.proxy(delay=20).kubeconfig, config={"placement": {"route": "resource"}})
    rig.enforce(server, "binding")  # For both webhooks.
    plane.prompt_retry(pod)
    request = {"PodNamespace": "default", "PodName": "w", "PodUID": pod["metadata"]["uid"], "Node": "node-0"}
    assert server.ask("/bind", request) == {"Error": ""}
    assert node_of(plane.get(pod)) == "node-0" and server.metrics()["berth_requests_total", "obsolete", "binding"] == 1
