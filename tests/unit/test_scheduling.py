"""The board agrees with the rule that it indexes; scores; and whom the waker chooses."""

from hypothesis import given
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.offline import view_of
from webhook.cluster import kinds
from webhook.cluster.memory import MemoryStore
from webhook.cluster.records import read_pod
from webhook.domain.claims import Claim
from webhook.domain.datasets import Mode
from webhook.domain.enhancements import NAMESPACE_TYPES
from webhook.domain.fit import Demand, Misfit, Occupant
from webhook.scheduling.board import Board, Sorting
from webhook.scheduling.extender import Extender
from webhook.scheduling.filter import filter_nodes

NODES = ["a", "b", "c"]
FAR = o.nic("eth1", 5000, netns="ns")
one_of = st.sampled_from
modes, uids, sizes = one_of([None, *Mode]), one_of(["default/x", "default/y", "default/z"]), one_of([0, 3000, 6000])
entries = st.builds(
    Occupant, uids, st.just("1"), st.just("default"), st.just("p"), modes, sizes, one_of(["", "eth0", "ns/eth1"])
)
changes = st.one_of(
    st.tuples(
        st.just(kinds.NODE),
        st.builds(o.node, one_of(NODES), one_of([None, [], [o.nic()], [FAR], [o.nic(), FAR], "bad", [o.nic(speed=0)]])),
    ),
    st.tuples(
        st.just(kinds.POD),
        st.builds(
            o.worker, one_of("xyz"), mode=one_of(["Shared", "Exclusive"]), mbps=sizes, nodeName=one_of([*NODES, ""])
        ),
    ),
    st.tuples(
        st.just(kinds.LEASE),
        st.builds(
            Claim,
            one_of(NODES),
            st.just(""),
            st.just(""),
            st.lists(entries, max_size=2).map(tuple),
            one_of(["", "", "bad"]),
        ),
    ),
)


@given(
    st.lists(changes, max_size=12),
    st.builds(Demand, modes, sizes, one_of(["", *NAMESPACE_TYPES])),
    uids,
    st.lists(one_of(NODES), unique=True).map(sorted),
)
def test_the_board_gives_the_rules_answer_after_every_change(history, demand, uid, offered):
    view = view_of()
    board = Board(view)
    for kind, change in history:
        view.put(kind, change.node, change) if kind is kinds.LEASE else view.add(kind, change)
        wanted = Sorting([], {}, {})
        for node in offered:
            answer = view.site(node).without(uid).judge(demand)
            wanted.refuse(node, answer) if isinstance(answer, Misfit) else wanted.passed.append(node)
        got = board.sort(demand, uid, offered)
        assert got._replace(passed=sorted(got.passed)) == wanted
        assert all(0 <= score <= 10 for score in board.score(demand, NODES))


def test_a_freer_nic_scores_higher_and_a_preferred_one_higher_still():
    nodes = [o.node("idle", [o.nic()]), o.node("busy", [o.nic()]), o.node("far", [FAR])]
    board = Board(view_of([*nodes, o.pod(mbps=6000, nodeName="busy")]))
    idle, busy, far = board.score(Demand(mbps=3000), ["idle", "busy", "far"])
    assert idle > far > busy
    idle, busy, far = board.score(Demand(None, 3000, "anti_host_ns_preferred"), ["idle", "busy", "far"])
    assert far > idle > busy


def test_an_observed_pod_is_refused_no_node():
    view = view_of(
        [o.worker("holder", nodeName="a")], {"placement": {"observeNamespaces": ["watched"], "namespaces": []}}
    )
    assert filter_nodes(Board(view), read_pod(o.worker(namespace="watched"), view.config), ["a"]).passed == ["a"]


async def test_waking_starts_with_one_pod_by_priority_widens_and_ends(monkeypatch):
    refused = {"conditions": [{"type": "PodScheduled", "message": "0/1 nodes are available: 1 berth: held"}]}
    pods = [{**o.worker(f"p{n}", priority=n), "status": refused} for n in range(30)]
    view = view_of(
        [o.node("a"), *pods, o.worker("never-tried"), {**o.worker("in-flight", priority=99), "status": refused}]
    )
    view.put(kinds.LEASE, "b", Claim("b", "", "", (view.pods["default/in-flight"].occupant(),)))
    waker, clock = Extender(view, MemoryStore(lambda *_: None)).waker, [1000.0]
    with monkeypatch.context() as patch:
        patch.setattr("webhook.scheduling.waker.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
        waker.open_all()
        rounds = []
        for _ in range(120):
            clock[0] += 0.9
            rounds.append([pod.name for pod in await waker.choose(clock[0])])
            for name in rounds[-1]:
                waker.refused(f"default/{name}")
    assert rounds[:2] == [["p29"], ["p28", "p27"]]
    touches = [name for names in rounds for name in names]
    assert sorted(touches) == sorted([f"p{n}" for n in range(30)] * 2)
