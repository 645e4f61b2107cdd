"""The protocol holds in thousands of runs, and breaks when any one of its rules is taken out."""

import os

import pytest

from tests.harness.objects import BANDWIDTH
from tests.simulation.bindings import Advertising, BothCallers, PausedWhileLowering
from tests.simulation.holds import Holding
from tests.simulation.keeping import Keeping
from tests.simulation.kubelets import ChangingNics
from tests.simulation.steering import Steering
from tests.simulation.world import Broken, NeverWell, Retiring, UnlockedStore, World
from webhook.advertising.advertiser import Advertiser
from webhook.advertising.desired import DesiredStatuses
from webhook.binding import binding_webhook as binding
from webhook.binding.steering import Nominator
from webhook.claims import collector, release
from webhook.claims.store import ClaimStore
from webhook.cluster.cache import ClusterCache
from webhook.domain import nic_labels
from webhook.domain.claims import ReservationLimit, write_mbps
from webhook.domain.fit import NodeInfo
from webhook.returning import holds
from webhook.returning.ending import HoldRecorder
from webhook.returning.waiting import NodeWaits

SEEDS = int(os.environ.get("SIMULATION_SEEDS", "3000"))
RARE_SEEDS = [16430]


@pytest.mark.parametrize(
    ("world", "seeds"),
    [
        (World, SEEDS),
        (Retiring, SEEDS // 3),
        (BothCallers, SEEDS),
        (Advertising, SEEDS // 2),
        (PausedWhileLowering, SEEDS // 6),
        (Holding, SEEDS // 2),
        (Steering, SEEDS // 6),
        (Keeping, SEEDS // 10),
    ],
    ids=["extender", "retiring", "both-callers", "advertising", "paused", "holds", "steering", "keeping"],
)
@pytest.mark.slow
def test_no_run_shares_a_node_oversells_a_nic_or_strands_a_node(world, seeds):
    binds = 0
    for seed in range(seeds):
        try:
            binds += world(seed).run().binds
        except Broken as broken:
            pytest.fail(f"seed {seed}: {broken}")
    assert binds > seeds, "the runs must bind pods, or they show nothing"


def test_no_history_of_inventories_binds_and_configs_lets_a_kubelet_fail_a_pod():
    binds = kept_labels = 0
    for seed in range(SEEDS // 6):
        try:
            world = ChangingNics(seed).run()
        except Broken as broken:
            pytest.fail(f"seed {seed}: {broken}")
        binds, kept_labels = binds + world.binds, kept_labels + world.saw_a_kept_label
    assert binds > SEEDS // 12 and kept_labels > SEEDS // 75


def test_holds_come_up_in_the_simulation():
    assert sum(Holding(seed).run().saw_a_hold for seed in range(200)) > 100


def test_progress_is_made_though_calls_keep_failing():
    assert all(NeverWell(seed).run().binds for seed in range(SEEDS // 10))


class TrustsItsCache(UnlockedStore):
    async def _change(self, node, edit, **settings):
        await super()._change(node, edit, **settings)
        return True


def test_an_entry_found_in_the_cache_is_confirmed():
    """Too rare to come up among the first seeds: the Lease is deleted between an abandoned bind and its retry."""
    for seed in RARE_SEEDS:
        World(seed).run()
        with pytest.raises(Broken, match=SAFETY):
            with_store(TrustsItsCache)(None)(seed).run()


def without(lease, *fields):
    return {**lease, "metadata": {key: value for key, value in lease["metadata"].items() if key not in fields}}


def altering(method, change, world=World):
    class Altered(world):
        def perform(self, cache, called, *arguments):
            return super().perform(cache, called, *(change(*arguments) if called == method else arguments))

    return lambda monkeypatch: Altered


class CachedProof(UnlockedStore):
    async def read_pod(self, namespace, name, uid):
        return self.cache.pods.get(uid)


class CachedRebuild(UnlockedStore):
    async def _list_bound_pods(self, node):
        return tuple(pod.occupant() for pod in self.cache.bound.get(node, {}).values())


class NoClaims(UnlockedStore):
    async def _compare_and_swap(self, node, claim, edit, *_):
        edit((), None)


class KeyedByUid(UnlockedStore):
    async def remove_entries(self, node, dead, departed=()):
        uids = {entry.uid for entry in dead}
        await self._change(node, lambda entries, _: tuple(entry for entry in entries if entry.uid not in uids))


def with_store(store_class):
    return lambda monkeypatch: type("Altered", (World,), {"store_class": store_class})


def patching(owner, name, replacement, world=World):
    def apply(monkeypatch):
        monkeypatch.setattr(owner, name, replacement)
        return world

    return apply


async def release_by_the_clock(store, node, entries, overdue=()):
    """Drop an overdue entry whose pod is not bound, without bumping the pod's version first."""
    await release.release(store, node, entries)
    for entry in overdue:
        pod = await store.read_pod(entry.namespace, entry.name, entry.uid)
        await store.remove_entries(node, [entry] if pod and not pod.node else [])


async def release_without_bump(store, node, entries, overdue=()):
    await release.release(store, node, entries)


async def release_all_or_nothing(store, node, entries, overdue=()):
    pods = [await store.read_pod(entry.namespace, entry.name, entry.uid) for entry in entries]
    await store.remove_entries(node, [entry for entry, pod in zip(entries, pods, strict=True) if pod is None])


async def do_nothing(*_):
    pass


def without_a_version(given, label, annotations=None, version="", uid="", original=binding._with_metadata):
    return original(given, label, annotations, "", uid)


async def publish_without_a_limit(self, name, node, desired, takes_away):
    await self._patch(name, node, {BANDWIDTH: str(desired.mbps)}, write_mbps(desired.mbps, ""), desired.labels)


def with_no_limit_for_one_pod(self, *arguments, original=DesiredStatuses.of):
    desired = original(self, *arguments)
    return desired._replace(limit=ReservationLimit(desired.limit.mbps))


SAFETY, LIVENESS = "shared|oversold", "stranded|takes no pod"
RULES = {
    "the webhook ties the Binding to the reserved version": (
        patching(binding, "_with_metadata", without_a_version, BothCallers),
        SAFETY,
    ),
    "advertised bandwidth is lowered only under a limit": (
        patching(Advertiser, "_publish", publish_without_a_limit, Advertising),
        "advertises less",
    ),
    "advertised bandwidth is written only to the version of the node that was seen": (
        altering(
            "patch_node_status",
            lambda name, patch: [name, {**patch, "metadata": patch["metadata"] | {"resourceVersion": ""}}],
            PausedWhileLowering,
        ),
        "advertises less",
    ),
    "a label keeps its old value until the pods that require it have left": (
        patching(nic_labels, "label_value", lambda key, largest, pods: str(largest), ChangingNics),
        "NodeAffinity",
    ),
    "a label is lowered only under a limit": (
        patching(DesiredStatuses, "of", with_no_limit_for_one_pod, ChangingNics),
        "NodeAffinity",
    ),
    "a smaller inventory is published only under a limit": (
        patching(Advertiser, "_publish", publish_without_a_limit, ChangingNics),
        "OutOfBandwidth",
    ),
    "a bind claims first": (with_store(NoClaims), SAFETY),
    "a claim is written by compare-and-swap": (
        altering("replace_lease", lambda lease: [without(lease, "resourceVersion")]),
        SAFETY,
    ),
    "a write carries the Lease's UID": (altering("replace_lease", lambda lease: [without(lease, "uid")]), SAFETY),
    "a Binding holds for the claimed version": (
        altering("bind", lambda pod, *rest: [pod._replace(version=""), *rest]),
        SAFETY,
    ),
    "a Lease is deleted with preconditions": (
        altering("delete_lease", lambda name, *_: [name, "", ""], Retiring),
        SAFETY,
    ),
    "an entry is keyed by UID and version": (with_store(KeyedByUid), SAFETY),
    "pods in the watch are occupants too": (
        patching(
            ClusterCache, "node_info", lambda cache, node, entries=(): NodeInfo(cache.inventory(node), tuple(entries))
        ),
        SAFETY,
    ),
    "proof is a live read": (with_store(CachedProof), SAFETY),
    "a lost claim is rebuilt from a live read": (with_store(CachedRebuild), SAFETY),
    "an abandoned entry is not dropped on time alone": (patching(collector, "release", release_by_the_clock), SAFETY),
    "an abandoned entry is freed by bumping its pod's version": (
        patching(collector, "release", release_without_bump),
        LIVENESS,
    ),
    "a denial says where to go": (patching(Nominator, "reconcile", do_nothing, Steering), LIVENESS),
    "a Binding beside kept room is recorded in the claim": (
        patching(ClaimStore, "set_allowed", do_nothing, Keeping),
        "taken",
    ),
    "a deleted claim gets its holds back": (
        patching(HoldRecorder, "_restore_lost_departures", do_nothing, Keeping),
        "taken|stranded",
    ),
    "a worker's gate goes": (patching(NodeWaits, "_release", do_nothing, Keeping), "stranded"),
    "a hold ends": (patching(holds, "_is_held", lambda *_: True, Holding), LIVENESS),
    "a release keeps its progress": (patching(collector, "release", release_all_or_nothing, NeverWell), LIVENESS),
    "entries are released": (patching(ClaimStore, "remove_entries", do_nothing), LIVENESS),
}
# Seeds to try first, where the search is long. If a change to the simulation outdates one, the test is only slower.
KNOWN_SEEDS = {
    "advertised bandwidth is lowered only under a limit": 981,
    "a label is lowered only under a limit": 359,
    "a Lease is deleted with preconditions": 202,
    "an entry is keyed by UID and version": 555,
    "pods in the watch are occupants too": 199,
    "an abandoned entry is not dropped on time alone": 937,
}


@pytest.mark.parametrize("rule", RULES)
def test_the_simulation_fails_without_the_rule_that(rule, monkeypatch):
    take_out, symptom = RULES[rule]
    world = take_out(monkeypatch)
    with pytest.raises(Broken, match=symptom):
        for seed in (KNOWN_SEEDS.get(rule, 0), *range(20_000)):
            try:
                world(seed).run()
            except Broken as broken:
                if any(word in str(broken) for word in symptom.split("|")):
                    raise
