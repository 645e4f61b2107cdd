"""Berth's own parsers give an answer or a clear error, whatever they are fed. `make fuzz` runs these for longer."""

import itertools
import json
from contextlib import suppress

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.offline import config_of, view_of
from tests.unit.simulation import finish
from tests.unit.strategies import CLUSTER, configs, damaged, pods, workloads
from tests.unit.test_network import FAR, report
from webhook.admission.review import decide, read_review, reply
from webhook.cluster import watch
from webhook.cluster.errors import ApiError
from webhook.cluster.facts import Facts
from webhook.cluster.memory import MemoryStore
from webhook.domain.claims import read_claim, to_lease
from webhook.domain.datasets import Mode
from webhook.domain.errors import BadInput
from webhook.domain.fit import Demand, Occupant
from webhook.domain.quantity import parse_quantity
from webhook.expanders.chain import Chain
from webhook.files.documents import parse, to_json, to_yaml
from webhook.scheduling.extender import Extender

ENTRIES = [Occupant("u", "1", "ns", "p", Mode.SHARED, 5, "eth0"), Occupant("v", "2", "ns", "q", None, 0, "")]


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
    site = view_of([o.node("n", nics), *[{**report(), "status": status}] * reported]).site("n", ENTRIES)
    assert site.judge(Demand(mbps=1)) and all(free >= 0 for free in site.free().values())


@given(damaged(st.just(CLUSTER)), pods)
def test_snapshots(cluster, pod):
    with suppress(BadInput):
        view = view_of(
            [
                obj
                for obj in cluster
                if isinstance(obj, dict) and isinstance(obj.get("kind"), str) and isinstance(obj.get("apiVersion"), str)
            ]
        )
        assert decide(Chain(view.config), read_review(o.review(pod)), Facts(view)).outcome


@given(
    damaged(st.builds(o.review, pods, st.none() | pods) | st.builds(o.review, workloads, st.none() | workloads)),
    configs,
)
def test_reviews(review, config):
    view = view_of(CLUSTER, config)
    with suppress(BadInput):
        request = read_review(review)
        assert orjson.dumps(reply(request.uid, decide(Chain(view.config), request, Facts(view))))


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
    store = MemoryStore(lambda *_: None)
    extender = Extender(view_of([o.node("n", [o.nic()])]), store, store.offer)
    for verb in (extender.filter, extender.prioritize, extender.preempt):
        with suppress(BadInput):
            assert orjson.dumps(finish(verb(arguments)))


@given(damaged(configs))
def test_configs(config):
    with suppress(BadInput):
        assert Chain(config_of(config))


@given(st.text("a1: -[]{},\n&*!|>'\"#?<%\t\\u.", max_size=20).map(str.encode) | st.binary(max_size=12))
def test_files(data):
    with suppress(BadInput):
        for document in parse(data, "file"):
            assert to_json(document.value) and to_yaml(document.value)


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
