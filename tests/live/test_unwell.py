"""A slow or failing API server, and objects that are odd or huge."""

import asyncio
import base64
import itertools
import json
import sys
import time

import pytest

from tests.harness import objects as o
from tests.harness.plane import collection
from tests.harness.processes import until
from tests.harness.rig import EXTENDER_ONLY
from tests.live.test_cache import is_held
from webhook.apiserver import api as api_module
from webhook.apiserver import calls
from webhook.apiserver.api import Api
from webhook.apiserver.calls import MAX_CALLS, CallLimit
from webhook.domain.claims import to_lease
from webhook.domain.fit import Occupant

ODD_FIELDS = {
    "invalid UTF-8": b'{"f:\xff":{}}',
    "half a surrogate pair": rb'{"f:\ud800":{}}',
    "deep nesting": b'{"f:a":' * 3000 + b"{}" + b"}" * 3000,
}


def create_with_managed_fields(plane, pod, fields):
    entry = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "HERE"}
    body = json.dumps({**pod, "metadata": pod["metadata"] | {"managedFields": [entry]}}).encode()
    plane.namespace("default")
    assert plane.open("POST", collection(pod), body.replace(b'"HERE"', fields)).status == 201


@pytest.mark.parametrize("oddity", ODD_FIELDS)
def test_one_odd_pod_stops_no_watch_listing_or_report(rig, oddity):
    rig.nodes(1)
    watching = rig.berth()
    odd = o.worker("odd", nodeName="node-0")
    create_with_managed_fields(rig.plane, odd, ODD_FIELDS[oddity])
    try:
        until(lambda: is_held(watching))
        assert is_held(rig.berth())
        assert "odd" in rig.run("audit", "--kubeconfig", rig.plane.kubeconfig).stdout
    finally:
        rig.plane.open("DELETE", f"{collection(odd)}/odd?gracePeriodSeconds=0")


@pytest.mark.slow
def test_a_slow_release_keeps_its_progress(rig):
    rig.nodes(1, nics=[o.nic()])
    gone = [Occupant(f"uid-{n}", "1", "default", f"gone-{n}", None, 90, "eth0") for n in range(100)]
    lease = to_lease("node-0", gone, None)
    rig.plane.create({**lease, "metadata": lease["metadata"] | {"namespace": "berth-system"}})
    rig.berth(kubeconfig=rig.proxy().unwell().kubeconfig)
    started = time.monotonic()
    until(lambda: 0 < len(rig.claimed("node-0")) < 100, "part of the entries to go")
    until(lambda: not rig.claimed("node-0"))
    print(f"released in {time.monotonic() - started:.1f} s")


async def test_a_page_that_fails_is_retried_and_the_listing_goes_on(rig, monkeypatch):
    monkeypatch.setattr(api_module, "PAGE_SIZE", 2)
    rig.nodes(20)
    proxy, turn = rig.proxy(), itertools.count(1)
    proxy.refuse = lambda *_: 429 if next(turn) % 3 == 0 else None
    async with Api(str(proxy.kubeconfig)) as api:
        assert len(await api.items("/api/v1/nodes")) == 20
    assert len(proxy.calls) == 14, "ten pages and four refusals"


async def test_calls_that_time_out_keep_their_connections_and_are_not_multiplied(rig):
    async def connections_used(limit):
        proxy = rig.proxy()
        proxy.hold = lambda *_: True
        async with Api(str(proxy.kubeconfig), limit=limit) as api:
            for turn in range(1, 4):
                callers = [asyncio.create_task(api.call("GET", "/version")) for _ in range(2 * MAX_CALLS)]
                sent = MAX_CALLS if limit else turn * len(callers)
                await asyncio.to_thread(until, lambda sent=sent: len(proxy.calls) >= sent)
                for caller in callers:
                    caller.cancel()
                await asyncio.wait(callers)
            proxy.hold = lambda *_: False
            assert await api.call("GET", "/version")
        return len(proxy.connections)

    assert await connections_used(CallLimit()) == MAX_CALLS
    assert await connections_used(None) > 6 * MAX_CALLS


async def test_a_call_that_is_never_answered_gives_up_its_place(rig, monkeypatch):
    monkeypatch.setattr(calls, "MAX_CALLS", 1)
    monkeypatch.setattr(calls, "ABANDONED_SECONDS", 0.1)
    proxy = rig.proxy()
    proxy.hold = lambda _, path: path == "/api"
    async with Api(str(proxy.kubeconfig), limit=CallLimit()) as api:
        caller = asyncio.create_task(api.call("GET", "/api"))
        await asyncio.to_thread(until, lambda: proxy.calls)
        caller.cancel()
        assert await asyncio.wait_for(api.call("GET", "/version"), 20)  # A call's own time limit is longer.


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.slow
def test_memory_does_not_grow_with_the_size_of_unrelated_pods(rig):
    def peak():
        with open(f"/proc/{rig.berth().child.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

    before = peak()
    huge = {**o.container(), "args": ["x" * 1_000_000]}
    rig.plane.create_all([o.pod(f"huge-{n}", containers=[huge]) for n in range(80)])
    assert peak() - before < 60


def test_a_pod_that_changes_without_pause_gets_an_event_that_says_so(rig):
    rig.nodes(1)
    proxy, pod, edits = rig.proxy(), rig.plane.create(o.worker()), itertools.count()
    server = rig.berth(kubeconfig=proxy.kubeconfig)

    def edit_first(method, path):
        if path.endswith("/binding"):
            rig.plane.patch(pod, {"metadata": {"annotations": {"n": str(next(edits))}}})

    proxy.refuse = edit_first
    assert "the pod is modified again" in server.bind(pod, "node-0")
    assert next(edits) == 6
    events = until(lambda: rig.plane.items("/api/v1/namespaces/default/events?fieldSelector=reason=BindFailed"))
    assert "the pod is modified again" in events[0]["message"]
    proxy.refuse = lambda *_: None
    assert server.bind(pod, "node-0") == ""


def test_only_pods_that_could_use_a_freed_node_are_requeued(rig):
    plane = rig.plane
    for pool in ("a", "b"):
        plane.create(o.node(pool, [o.nic()], {"pool": pool}))
    server = rig.berth(config=EXTENDER_ONLY)
    rig.scheduler(server)

    def pod(name, pool, **spec):
        return plane.create(o.routed(o.pod(name, mbps=9000, nodeSelector={"pool": pool}, **spec)))

    leaving, _ = (rig.placed(pod(f"on-{pool}", pool)) for pool in ("a", "b"))
    first = plane.priority(10)
    for waiting in [*(pod(f"other-{n}", "b", **first) for n in range(20)), fitting := pod("fitting", "a")]:
        rig.refused(waiting)
    before = server.metrics()["berth_wakes_total",]
    plane.delete(leaving)
    rig.placed(fitting)
    assert server.metrics()["berth_wakes_total",] - before <= 3


def test_a_pod_with_a_hundred_datasets_gets_the_same_answer_on_each_pass(rig):
    rig.plane.install_crd(o.crd("Dataset"))
    names = [f"data-{n}" for n in range(100)]
    rig.plane.create_all([make(name) for name in names for make in (o.pvc, o.dataset)])
    server = rig.berth()
    first, second = (server.ask("/mutate", o.review(o.application(*names)))["response"] for _ in range(2))
    assert first == second
    assert base64.b64decode(first["patch"]).count(b"fluid.io/s-default-data-") == 100
