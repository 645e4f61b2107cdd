"""Berth's own parsers give an answer or a clear error, whatever they are fed. `make fuzz` runs these for longer."""

import base64
import itertools
import json
from contextlib import suppress

import jsonpatch
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.offline import cache_of, config_of, extender_of
from tests.simulation.world import finish
from tests.unit.strategies import CLUSTER, configs, damaged, pods, workloads
from tests.unit.test_network import FAR, report
from webhook.admission.review import decide, read_review, reply
from webhook.apiserver import watch
from webhook.apiserver.errors import ApiError
from webhook.cluster.reader import ClusterReader
from webhook.domain.claims import read_claim, to_lease
from webhook.domain.datasets import Placement
from webhook.domain.errors import BadInput
from webhook.domain.fit import Demand, Occupant, Unschedulable, check_demand
from webhook.domain.quantity import parse_quantity
from webhook.expanders.chain import Chain
from webhook.files.documents import parse, to_json, to_yaml

ENTRIES = [Occupant("u", "1", "ns", "p", Placement.SHARED, 5, "eth0"), Occupant("v", "2", "ns", "q", None, 0, "")]


@given(st.text("0123456789.+-eEkKiMmun \u0663", max_size=12))
def test_quantities(text):
    with suppress(ValueError):
        assert 0 <= parse_quantity(text) < 2**63
        assert parse_quantity(str(parse_quantity(text))) == parse_quantity(text)


@given(damaged(st.just(json.loads(to_lease("n", ENTRIES, None)["metadata"]["annotations"]["berth.dev/claims"]))))
def test_claims(stored):
    claim = read_claim("n", {"metadata": {"annotations": {"berth.dev/claims": json.dumps(stored)}}})
    assert claim.fault or len(claim.entries) == len(stored["pods"]), "no entry is dropped in silence"
    assert read_claim("n", to_lease("n", claim.entries, None)).entries == claim.entries


@given(damaged(st.just([o.nic(), FAR])), damaged(st.just(report(("u", "1k"))["status"])), st.booleans())
def test_inventories(nics, status, reported):
    node = cache_of([o.node("n", nics), *[{**report(), "status": status}] * reported]).node_info("n", ENTRIES)
    answer, usage = check_demand(node, Demand(mbps=1)), node.usage()
    with_room = {nic.id for nic in node.inventory.nics if sum(usage[nic.id].values()) < nic.allocatable}
    assert with_room == (set() if isinstance(answer, Unschedulable) else {nic.id for nic in answer})
    assert not (node.inventory.fault and with_room), "an inventory that cannot be read offers no room"


def check_reply(cache, review):
    """The reply either refuses with a message, or has a patch that gives the verdict's result."""
    uid, request = read_review(review)
    verdict = decide(Chain(cache.config), request, ClusterReader(cache))
    response = json.loads(orjson.dumps(reply(uid, verdict)))["response"]
    assert response["allowed"] != bool(response.get("status", {}).get("message"))
    patch = json.loads(base64.b64decode(response.get("patch", "W10=")))
    assert jsonpatch.apply_patch(json.loads(json.dumps(request.obj)), patch) == verdict.result


@given(damaged(st.just(CLUSTER)), pods)
def test_snapshots(cluster, pod):
    with suppress(BadInput):
        cache = cache_of(
            [
                obj
                for obj in cluster
                if isinstance(obj, dict) and isinstance(obj.get("kind"), str) and isinstance(obj.get("apiVersion"), str)
            ]
        )
        check_reply(cache, o.review(pod))


@given(
    damaged(st.builds(o.review, pods, st.none() | pods) | st.builds(o.review, workloads, st.none() | workloads)),
    configs,
)
def test_reviews(review, config):
    cache = cache_of(CLUSTER, config)
    with suppress(BadInput):
        check_reply(cache, review)


@given(
    damaged(
        pods.map(
            lambda pod: {
                "Pod": pod,
                "NodeNames": ["n", "n"],
                "Nodes": {"items": [o.node("n")]},
                "NodeNameToMetaVictims": {"n": {"Pods": [{"UID": "u"}]}},
            }
        )
    )
)
def test_extender_calls(arguments):
    extender = extender_of(cache_of([o.node("n", [o.nic()])]))

    def ask(verb):
        return json.loads(orjson.dumps(finish(verb(arguments))[0]))

    with suppress(BadInput):
        filtered, scores = ask(extender.filter), ask(extender.prioritize)
        passed = filtered.get("NodeNames") or [
            n["metadata"]["name"] for n in filtered.get("Nodes", {}).get("items", ())
        ]
        answered = {*passed, *filtered["FailedNodes"], *filtered["FailedAndUnresolvableNodes"]}
        assert answered == {score["Host"] for score in scores}, "every node that was offered gets an answer"
    with suppress(BadInput):
        assert (
            ask(extender.preempt)["NodeNameToMetaVictims"].keys()
            <= (arguments.get("NodeNameToMetaVictims") or {}).keys()
        )


@given(damaged(configs))
def test_configs(config):
    with suppress(BadInput):
        loaded = Chain(config_of(config)).config
        assert config_of(loaded.model_dump(by_alias=True, mode="json")).model_dump() == loaded.model_dump()


@given(st.text("a1: -[]{},\n&*!|>'\"#?<%\t\\u.", max_size=20).map(str.encode) | st.binary(max_size=12))
def test_files(data):
    with suppress(BadInput):
        for document in parse(data, "file"):
            for text in (to_json([document.value]), to_yaml([document.value])):
                assert [again.value for again in parse(text.encode(), "written")] == [[document.value]]


def framed(chunks):
    async def stream():
        for chunk in chunks:
            yield chunk

    async def collect():
        return [event async for event in watch.events(stream())]

    return finish(collect())


EVENTS = [
    {"type": kind, "object": {"metadata": {"resourceVersion": "1", "name": "é\n"}}}
    for kind in ("ADDED", "BOOKMARK", "DELETED")
]
STREAM = b"".join(orjson.dumps(event) + b"\n" for event in EVENTS)


@given(st.lists(st.integers(0, len(STREAM))))
def test_watch_events_survive_any_chunking(cuts):
    edges = [0, *sorted(cuts), len(STREAM)]
    assert framed([STREAM[a:b] for a, b in itertools.pairwise(edges)]) == EVENTS


@given(damaged(st.just(EVENTS)), st.binary(max_size=4))
def test_damaged_watch_events_are_an_error_and_never_skipped(events, tail):
    with suppress(ApiError):
        assert framed([b"".join(orjson.dumps(event) + b"\n" for event in events) + tail]) == events


@pytest.mark.parametrize(
    ("stream", "status"),
    [([b'{"type":"ERROR","object":{"code":410}}\n'], 410), ([STREAM[:-5]], 0), ([b"x" * 2**20] * 33, 410)],
)
def test_an_expired_cut_or_endless_watch_is_an_error(stream, status):
    with pytest.raises(ApiError) as raised:
        framed(stream)
    assert raised.value.status == status
