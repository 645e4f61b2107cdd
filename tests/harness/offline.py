"""Admission and the cluster cache in this process, on a snapshot."""

import base64
import copy
import json

import jsonpatch

from tests.harness import objects
from webhook.admission.chain import Chain
from webhook.admission.review import OtherRequest, decide, read_manifest, read_review, reply, undo
from webhook.apiserver.events import EventRecorder
from webhook.apiserver.memory import InMemoryClient
from webhook.binding.pending import PendingPods
from webhook.binding.steps import Binder
from webhook.claims.store import ClaimStore
from webhook.clock import Clock
from webhook.cluster.cache import ClusterCache
from webhook.cluster.reader import ClusterReader
from webhook.cluster.snapshot import load_snapshot
from webhook.config.load import Source
from webhook.extender.verbs import Extender
from webhook.files.documents import Document
from webhook.inspection.admitted import Admission
from webhook.inspection.cluster_report import ClusterReport
from webhook.returning.holds import with_holds
from webhook.returning.tracker import ReturnTracker
from webhook.workloads.reader import read_workload


class ManualClock(Clock):
    """It moves only when a test sets `time`, and never waits."""

    time = 0.0

    def now(self):
        return self.time

    def wall(self):
        return self.time

    async def sleep(self, seconds):
        pass


def extender_of(cache):
    client = InMemoryClient(lambda *_: None)
    store, events = ClaimStore(cache, client), EventRecorder(client, cache.clock)
    return Extender(Binder(store, ReturnTracker(store, events), events))


def config_of(values=None):
    return Source(None, {}).load(json.dumps(values or {}).encode())


def cache_of(cluster=(), config=None, clock=None):
    cache = with_holds(ClusterCache(config_of(config), clock))
    cache.index(PendingPods)
    load_snapshot(cache, [Document("test", obj) for obj in cluster])
    return cache


def admit(obj, cluster=(), config=None, stored=None):
    """The verdict, after checking that the patch in the reply applies and gives the verdict's result."""
    cache = cache_of(cluster, config)
    _, request = read_review(json.loads(json.dumps(objects.review(obj, stored))))
    verdict = decide(Chain(cache.config), request, ClusterReader(cache))
    assert request.obj in (obj, {}), "the request was changed in place"
    response = reply("a-request", verdict)["response"]
    assert ("patch" in response) == ("patchType" in response) == bool(verdict.patch)
    patch = json.loads(base64.b64decode(response["patch"])) if verdict.patch else []
    assert (
        isinstance(request, OtherRequest) or jsonpatch.apply_patch(json.loads(json.dumps(obj)), patch) == verdict.result
    )
    return verdict._replace(result=copy.deepcopy(verdict.result))


def mutated(obj, cluster=(), config=None, stored=None):
    verdict = admit(obj, cluster, config, stored)
    assert not verdict.refusals, verdict.message
    return verdict.result


def undone(obj):
    verdict = undo(read_manifest(obj, "default"))
    assert jsonpatch.apply_patch(json.loads(json.dumps(obj)), list(verdict.patch)) == verdict.result
    return verdict.result


def codes(verdict):
    return [refusal.code for refusal in verdict.refusals]


def template(obj):
    return obj if obj["kind"] == "Pod" else obj["spec"]["template"]


def annotations(obj):
    return template(obj)["metadata"].get("annotations") or {}


def affinity(obj):
    return template(obj)["spec"].get("affinity")


def node_terms(obj):
    return affinity(obj)["nodeAffinity"][objects.REQUIRED]["nodeSelectorTerms"]


def report_of(cluster, config=None):
    report = ClusterReport(config_of(config))
    report.collect_for_model()
    report.read_files(Document("test", obj) for obj in cluster)
    return report


def admitted(report, manifest):
    (pod_set,) = read_workload(manifest, "default", lambda *_: None).pod_sets
    return Admission(Chain(report.cache.config), "default").admit(pod_set, ClusterReader(report.cache))
