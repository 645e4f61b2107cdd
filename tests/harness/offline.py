"""Admission and the cluster view in this process, on a snapshot."""

import base64
import copy
import json

import jsonpatch

from tests.harness import objects
from webhook.admission import mutation
from webhook.admission.review import decide, read_manifest, read_review, reply
from webhook.cluster.facts import Facts
from webhook.cluster.snapshot import load_snapshot
from webhook.cluster.view import View
from webhook.config.load import Source
from webhook.expanders.chain import Chain
from webhook.files.documents import Document


def config_of(values=None):
    return Source(None, {}).load(json.dumps(values or {}).encode())


def view_of(cluster=(), config=None):
    view = View(config_of(config))
    load_snapshot(view, [Document("test", obj) for obj in cluster])
    return view


def admit(obj, cluster=(), config=None, stored=None):
    """The verdict, after checking that the patch in the reply applies and gives the verdict's result."""
    view = view_of(cluster, config)
    request = read_review(json.loads(json.dumps(objects.review(obj, stored))))
    verdict = decide(Chain(view.config), request, Facts(view))
    assert request.obj in (obj, {}), "the request was changed in place"
    response = reply("a-request", verdict)["response"]
    assert ("patch" in response) == ("patchType" in response) == bool(verdict.patch)
    patch = json.loads(base64.b64decode(response["patch"])) if verdict.patch else []
    assert request.shape is None or jsonpatch.apply_patch(json.loads(json.dumps(obj)), patch) == verdict.result
    return verdict._replace(result=copy.deepcopy(verdict.result))


def mutated(obj, cluster=(), config=None, stored=None):
    verdict = admit(obj, cluster, config, stored)
    assert not verdict.refusals, verdict.message
    return verdict.result


def undone(obj):
    verdict = mutation.undo(obj, read_manifest(obj, "default").shape)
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
