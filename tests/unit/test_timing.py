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


@pytest.mark.parametrize(("grace", "seconds"), [(30, 0), (0, 0.5)])
async def test_an_ordinary_binding_waits_only_beside_a_worker_with_no_grace_period(grace, seconds):
    clock, rejected = Stopwatch(), {"type": "PodScheduled", "status": "False", "message": "0/1 nodes are available"}
    cache = cache_of([o.owned(o.worker("w-0", nodeName="n", terminationGracePeriodSeconds=grace))], clock=clock)
    lag = cache.index(WatchLag)
    cache.update(kinds.POD, o.pod() | {"metadata": {"name": "app", "uid": "app"}, "status": {"conditions": [rejected]}})
    await lag.wait_before_a_bind("app", "n")
    assert lag.has_backlog and clock.time == pytest.approx(seconds, abs=0.03)
