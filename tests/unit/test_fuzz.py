"""Berth's own parsers give an answer or a clear error, whatever they are fed. `make fuzz` runs these for longer."""

import base64
import itertools
import json
from collections import Counter
from contextlib import contextmanager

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
from webhook.admission.chain import Chain
from webhook.admission.review import decide, read_review, reply
from webhook.apiserver import watch
from webhook.apiserver.errors import ApiError
from webhook.cluster.reader import ClusterReader
from webhook.domain.claims import read_claim, to_lease
from webhook.domain.datasets import Placement
from webhook.domain.errors import BadInput
from webhook.domain.fit import Demand, Occupant, Unschedulable, check_demand
from webhook.domain.quantity import parse_quantity
from webhook.files.documents import parse, to_json, to_yaml

ENTRIES = [Occupant("u", "1", "ns", "p", Placement.SHARED, 5, "eth0"), Occupant("v", "2", "ns", "q", None, 0, "")]


class Refused(Exception):
    """The parser did not take the input, and said so in its proper way."""


@contextmanager
def may_refuse(error):
    try:
        yield
    except error as refusal:
        raise Refused from refusal


def fuzz(*, sound, any_input):
    """Make a test of a check: it refuses no sound input, and of the other input it takes some and refuses some."""

    def decorate(check):
        def test():
            outcomes = Counter(taken=0, refused=0)

            @given(sound)
            def with_sound_input(value):
                check(value)

            @given(any_input)
            def with_any_input(value):
                try:
                    check(value)
                    outcomes["taken"] += 1
                except Refused:
                    outcomes["refused"] += 1

            with_sound_input()
            with_any_input()
            assert min(outcomes.values()) >= outcomes.total() / 50, outcomes

        return test

    return decorate


def fuzz_by_damaging(sound):
    return fuzz(sound=sound, any_input=damaged(sound))


@fuzz(
    sound=st.builds("{}{}".format, st.integers(0, 9999), st.sampled_from(["", ".5", "k", "Mi", "m", "e3"])),
    any_input=st.text("0123456789.+-eEkKiMmun \u0663", max_size=12) | st.text("019.eKim", max_size=5),
)
def test_quantities(text):
    with may_refuse(ValueError):
        value = parse_quantity(text)
    assert 0 <= value < 2**63 and parse_quantity(str(value)) == value


@fuzz_by_damaging(st.just(json.loads(to_lease("n", ENTRIES, None)["metadata"]["annotations"]["berth.dev/claims"])))
def test_claims(stored):
    claim = read_claim("n", {"metadata": {"annotations": {"berth.dev/claims": json.dumps(stored)}}})
    assert read_claim("n", to_lease("n", claim.entries, None)).entries == claim.entries
    if claim.fault:
        raise Refused
    assert len(claim.entries) == len(stored["pods"]), "no entry is dropped in silence"


NICS, STATUS = st.just([o.nic(), FAR]), st.just(report(("u", "1k"))["status"])


@fuzz(sound=st.tuples(NICS, STATUS, st.booleans()), any_input=st.tuples(damaged(NICS), damaged(STATUS), st.booleans()))
def test_inventories(sources):
    nics, status, reported = sources
    node = cache_of([o.node("n", nics), *[{**report(), "status": status}] * reported]).node_info("n", ENTRIES)
    answer, usage = check_demand(node, Demand(mbps=1)), node.usage()
    with_room = {nic.id for nic in node.inventory.nics if sum(usage[nic.id].values()) < nic.allocatable}
    assert with_room == (set() if isinstance(answer, Unschedulable) else {nic.id for nic in answer})
    assert not (node.inventory.fault and with_room), "an inventory that cannot be read offers no room"
    if not with_room:
        raise Refused


def check_reply(cache, review):
    """The reply either refuses with a message, or has a patch that gives the verdict's result."""
    with may_refuse(BadInput):
        uid, request = read_review(review)
        verdict = decide(Chain(cache.config), request, ClusterReader(cache))
    response = json.loads(orjson.dumps(reply(uid, verdict)))["response"]
    assert response["allowed"] != bool(response.get("status", {}).get("message"))
    patch = json.loads(base64.b64decode(response.get("patch", "W10=")))
    assert jsonpatch.apply_patch(json.loads(json.dumps(request.obj)), patch) == verdict.result


@fuzz(sound=st.tuples(st.just(CLUSTER), pods), any_input=st.tuples(damaged(st.just(CLUSTER)), pods))
def test_snapshots(inputs):
    cluster, pod = inputs
    typed = [
        obj
        for obj in cluster
        if isinstance(obj, dict) and all(isinstance(obj.get(key), str) for key in ("kind", "apiVersion"))
    ]
    with may_refuse(BadInput):
        cache = cache_of(typed)
    check_reply(cache, o.review(pod))


REVIEWS = st.builds(o.review, pods, st.none() | pods) | st.builds(o.review, workloads, st.none() | workloads)


@fuzz(sound=st.tuples(REVIEWS, configs), any_input=st.tuples(damaged(REVIEWS), configs))
def test_reviews(inputs):
    review, config = inputs
    check_reply(cache_of(CLUSTER, config), review)


CALLS = pods.map(
    lambda pod: {
        "Pod": pod,
        "NodeNames": ["n", "n"],
        "Nodes": {"items": [o.node("n")]},
        "NodeNameToMetaVictims": {"n": {"Pods": [{"UID": "u"}]}},
    }
)


def ask(verb, arguments):
    with may_refuse(BadInput):
        answer, _ = finish(getattr(extender_of(cache_of([o.node("n", [o.nic()])])), verb)(arguments))
    return json.loads(orjson.dumps(answer))


@fuzz_by_damaging(CALLS)
def test_filter_and_prioritize_calls(arguments):
    filtered, scores = ask("filter", arguments), ask("prioritize", arguments)
    passed = filtered.get("NodeNames") or [n["metadata"]["name"] for n in filtered.get("Nodes", {}).get("items", ())]
    answered = {*passed, *filtered["FailedNodes"], *filtered["FailedAndUnresolvableNodes"]}
    assert answered == {score["Host"] for score in scores}, "every node that was offered gets an answer"


@fuzz_by_damaging(CALLS)
def test_preempt_calls(arguments):
    kept = ask("preempt", arguments)["NodeNameToMetaVictims"]
    assert kept.keys() <= (arguments.get("NodeNameToMetaVictims") or {}).keys()


@fuzz_by_damaging(configs)
def test_configs(config):
    with may_refuse(BadInput):
        loaded = Chain(config_of(config)).config
    assert config_of(loaded.model_dump(by_alias=True, mode="json")).model_dump() == loaded.model_dump()


@fuzz(
    sound=pods.map(orjson.dumps) | pods.map(lambda pod: to_yaml(pod).encode()),
    any_input=st.text("a1: -[]{},\n&*!|>'\"#?<%\t\\u.", max_size=20).map(str.encode) | st.binary(max_size=12),
)
def test_files(data):
    with may_refuse(BadInput):
        documents = list(parse(data, "file"))
    for document in documents:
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


@fuzz(sound=st.just((EVENTS, b"")), any_input=st.tuples(damaged(st.just(EVENTS)), st.just(b"") | st.binary(max_size=4)))
def test_damaged_watch_events_are_an_error_and_never_skipped(inputs):
    events, tail = inputs
    with may_refuse(ApiError):
        found = framed([b"".join(orjson.dumps(event) + b"\n" for event in events) + tail])
    assert found == events


@pytest.mark.parametrize(
    ("stream", "status"),
    [([b'{"type":"ERROR","object":{"code":410}}\n'], 410), ([STREAM[:-5]], 0), ([b"x" * 2**20] * 33, 410)],
)
def test_an_expired_cut_or_endless_watch_is_an_error(stream, status):
    with pytest.raises(ApiError) as raised:
        framed(stream)
    assert raised.value.status == status
