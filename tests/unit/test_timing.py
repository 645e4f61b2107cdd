"""Objects that come early, late or twice. No lasting decision rests on a guess."""

import pytest

from tests.harness import objects as o
from tests.harness.offline import (
    ManualClock,
    admit,
    affinity,
    annotations,
    cache_of,
    codes,
    mutated,
    node_terms,
    template,
)
from webhook.apiserver import kinds
from webhook.apiserver.memory import InMemoryClient
from webhook.binding.steps import Binder
from webhook.binding.volume_webhook import VolumeWebhook
from webhook.claims.store import ClaimStore
from webhook.inspection.findings import audit
from webhook.returning.departures import WorkerIndex, failed_replacements
from webhook.returning.lag import WatchLag
from webhook.returning.tracker import ReturnTracker


def pod_of(workload):
    metadata = template(workload)["metadata"] | {"name": "worker-0", "namespace": "default"}
    return {**template(workload), "apiVersion": "v1", "kind": "Pod", "metadata": metadata}


def test_a_template_that_comes_before_its_dataset_stores_no_placement():
    workers = mutated(o.statefulset(o.worker(mode=None)))
    assert o.PLACEMENT not in template(workers)["metadata"]["labels"] and not affinity(workers)
    assert mutated(pod_of(workers), [o.dataset(mode="Shared")])["metadata"]["labels"][o.PLACEMENT] == "Shared"


def test_a_pod_that_requires_a_cache_is_refused_until_its_pvc_exists():
    pod = o.application("data", required=["data"])
    assert codes(admit(pod)) == ["locality_unknown"]
    assert node_terms(mutated(pod, [o.pvc(), o.dataset()])) == [
        {"matchExpressions": [o.is_in("fluid.io/s-default-data", "true")]}
    ]


def test_a_mirror_pod_is_never_changed_or_refused_and_still_counts():
    config = {"services": {"global": {"image": {"pullSecrets": ["mirror"]}}}}
    notes = {"kubernetes.io/config.mirror": "hash", o.LEVEL: "typo"}
    mirror = o.worker("static", labels={"opni.io/service": "drain"}, annotations=notes, nodeName="n")
    cluster = [o.node("n"), o.worker("holder", nodeName="n")]
    assert admit(mirror, cluster, config).outcome == "unchanged"
    assert "shared_node" in {finding.kind for finding in audit(cache_of([*cluster, mirror]), {})}


def test_a_pod_must_leave_room_for_the_annotations_of_its_binding():
    assert codes(admit(o.pod(mbps=5, annotations={"note": "x" * (256 * 1024 - 800)}))) == ["too_large"]
    assert codes(admit(o.pod(mbps=5, annotations={"note": "x" * (250 * 1024)}))) == []


def test_an_unknown_field_of_a_node_term_is_in_each_combined_copy():
    own = {"matchExpressions": [o.is_in("pool", "a")], "matchFuture": [{"key": "x"}]}
    zones = [{"matchExpressions": [o.is_in("zone", name)]} for name in "ab"]
    worker = o.worker(affinity={"nodeAffinity": {o.REQUIRED: {"nodeSelectorTerms": [own]}}})
    terms = node_terms(mutated(worker, [o.dataset(terms=zones)]))
    assert [term.get("matchFuture") for term in terms] == [own["matchFuture"]] * 2


@pytest.mark.parametrize("enhancement", [("memory", '{"numa_binding": "true"}'), ("cpu", '{"cpuset_pool": "infra"}')])
def test_system_cores_may_have_these_enhancements(enhancement):
    family, value = enhancement
    assert not admit(o.pod(annotations={o.LEVEL: "system_cores", f"{o.K}{family}_enhancement": value})).warnings


def test_a_worker_that_has_only_its_templates_record_has_missed_the_webhook():
    inherited = pod_of(mutated(o.statefulset(o.worker())))
    assert o.APPLIED in annotations(inherited)
    assert [finding.kind for finding in audit(cache_of([inherited]), {})] == ["missed_webhook"]
    assert audit(cache_of([mutated(inherited)]), {}) == []


def test_a_condition_that_loops_is_skipped_with_a_warning_on_a_huge_pod():
    rule = {"when": "object.spec.containers.exists(c, c.env.exists(e, e.name in c.args))", "level": "reclaimed_cores"}

    def admit_with(count):
        names = [f"variable-{n}" for n in range(count)]
        container = {**o.container(), "env": [{"name": name} for name in names], "args": names[-1:] * count}
        return admit(o.worker(containers=[container]), [o.dataset()], {"qos": {"rules": [rule]}})

    assert annotations(admit_with(10).result)[o.LEVEL] == "reclaimed_cores"
    huge = admit_with(9000)
    assert "exceed 64 KiB" in huge.warnings[0] and annotations(huge.result)[o.LEVEL] == "shared_cores"


class Stopwatch(ManualClock):
    async def sleep(self, seconds):
        self.time += seconds


@pytest.mark.parametrize("is_known", [True, False])
async def test_an_ordinary_pods_volume_is_allowed_and_waits_only_for_the_watch_to_show_that_pod(is_known):
    clock, pod = Stopwatch(), o.application("data") | {"metadata": {"name": "app", "uid": "app"}}
    cache = cache_of([pod], clock=clock)
    if not is_known:
        cache.delete(kinds.POD, "app")
    store = ClaimStore(cache, InMemoryClient(lambda *_: None))
    pvc = o.pvc()
    pvc["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "node-0"}
    answer, _ = await VolumeWebhook(Binder(store, ReturnTracker(store, None))).handle(o.review(pvc))
    assert answer["response"]["allowed"] and clock.time == pytest.approx(0 if is_known else 3, abs=0.1)


def job(name, cores, node=None):
    """Without a node, it is one that the scheduler has failed to place."""
    rejected = {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available"}
    pod = o.with_cpu(o.pod(name, nodeName=node), str(cores))
    return pod | {"metadata": pod["metadata"] | {"uid": name}, "status": {"conditions": [] if node else [rejected]}}


class BesideAWorker:
    """A node of 16 cores, with a worker of 8 and a job of 4."""

    def __init__(self, grace=0):
        self.worker = o.owned(o.with_cpu(o.worker("w-0", nodeName="n", terminationGracePeriodSeconds=grace), "8"))
        self.worker["metadata"]["uid"] = "w-0"
        self.clock, self.pods, self.reads = Stopwatch(), [self.worker, job("first", 4, "n")], 0
        self.cache = cache_of(self.pods, clock=self.clock)
        self.lag, self.meanwhile = WatchLag(self.cache, self), lambda: None

    async def read_node(self, _):
        return o.node("n", cpu="16")

    async def all_pods_on(self, _):
        self.reads += 1
        self.meanwhile()
        return self.pods

    async def settle(self):
        for node in list(self.lag.queue.waiting):
            self.lag.queue.discard(node)
            await self.lag.read(node)
        return self

    async def waits(self, name, cores):
        self.cache.update(kinds.POD, job(name, cores))
        before, reads = self.clock.time, self.reads
        await self.lag.wait_before_a_bind(name, "n")
        assert self.reads == reads
        return self.clock.time - before > 0.01


async def test_beside_a_worker_with_a_grace_period_nothing_is_read_and_no_binding_waits():
    node = await BesideAWorker(grace=30).settle()
    assert not await node.waits("large", 12) and node.lag.has_backlog and not node.reads


async def test_beside_one_with_none_a_binding_waits_only_if_the_pod_does_not_fit_as_far_as_the_watch_shows():
    node = await BesideAWorker().settle()
    assert not await node.waits("fits", 4)
    assert await node.waits("after it", 4)
    node.cache.delete(kinds.POD, "first")
    assert not await node.waits("after it", 4)
    node.cache.delete(kinds.POD, "fits")
    node.cache.update(kinds.POD, job("named its node", 4, "n"))
    assert await node.waits("last", 4)
    node.cache.delete(kinds.POD, "w-0")
    assert not await node.waits("last", 4)


async def test_a_deletion_during_the_read_counts_and_one_that_the_watch_missed_costs_one_wait():
    node = BesideAWorker()
    node.meanwhile = lambda: node.cache.delete(kinds.POD, "first")
    assert not await (await node.settle()).waits("large", 8)

    node = await BesideAWorker().settle()
    node.pods.pop()
    assert await node.waits("large", 8)
    assert not await (await node.settle()).waits("large", 8)


def test_only_replacements_that_failed_since_the_worker_last_ran_count_against_the_next():
    cache = cache_of([])
    cache.index(WorkerIndex)
    counts = []
    for uid, node in enumerate(["n", None, None, "n", None]):
        pod = o.owned(o.worker("w-0", nodeName=node)) | {"status": job("any", 1, node)["status"]}
        pod["metadata"]["uid"] = str(uid)
        cache.update(kinds.POD, pod)
        counts.append(failed_replacements(cache, cache.pods[str(uid)]))
        cache.delete(kinds.POD, str(uid))
    assert counts == [0, 0, 1, 2, 0]
