"""The chart's match conditions, evaluated by the real API server, never send less than the code would act on."""

import base64
import copy
import random

import pytest
from aiohttp import web

from tests.harness import objects as o
from tests.harness.berth import webhook_configuration
from tests.harness.network import Background, serve_https
from tests.harness.offline import cache_of
from tests.harness.plane import WEBHOOKS, address, collection
from tests.harness.processes import free_port, until
from tests.harness.site import render
from webhook.admission.chain import Chain
from webhook.admission.review import decide, read_review
from webhook.cluster.reader import ClusterReader

INJECT = "berth.dev/inject"
NAMESPACES = [
    {"apiVersion": "v1", "kind": "Namespace", "metadata": o.meta(name, labels=labels)}
    for name, labels in {
        "plain": {},
        "batch": {},
        "opted-in": {INJECT: "true"},
        "cheap": {"class": "cheap"},
        "tenant": {"berth.dev/policy": "low"},
    }.items()
]
MATCHES = [
    {"labels": {"app": "web"}},
    {"labels": {"app": "web", "role": "kibana"}},
    {"annotations": {"note": "a"}},
    {"namespaces": ["batch"]},
    {"namespaceLabels": {"class": "cheap"}},
    {"priorityClasses": ["system-node-critical"]},
    {"ownerKinds": ["StatefulSet", "Job"]},
    {"ownerKinds": ["ReplicaSet"]},
    {"services": ["drain", "kibana"]},
    {"datasetModes": ["Shared"]},
    {"when": "has(object.spec.initContainers)", "namespaces": ["plain"]},
]
SETTINGS = [
    ("placement", "namespaces", ["batch"]),
    ("placement", "observeNamespaces", ["batch"]),
    ("placement", "route", "binding"),
    ("locality", "enabled", False),
    ("qos", "levelSelectors", {"reclaimed_cores": {"example.com/tier": "batch"}}),
    ("qos", "enhancementAliases", {"memory": ["example.com/mem"]}),
    ("qos", "allowedNamespaces", {"system_cores": ["batch"], "reclaimed_cores": []}),
    ("qos", "allowedNamespaces", {"shared_cores": ["batch"]}),
    ("qos", "classIdNamespaces", []),
    ("policies", "low", {"levels": ["reclaimed_cores"], "placements": ["Shared"]}),
    ("services", "global", {"nodeSelector": {"pool": "general"}}),
    ("services", "profiles", {"drain": {}, "web": {"match": {"labels": {"app": "web"}}}}),
    ("services", "profiles", {"kibana": {"match": {"labels": {"role": "kibana"}}}}),
    ("network", "shape", True),
    ("network", "netClassAnnotationKey", "example.com/class"),
    ("network", "nicNameAllocationAnnoKey", "example.com/nic"),
]
LABELS = [
    {o.DATASET: "plain-data"}, {o.PLACEMENT: "Shared"}, {o.DATASET: "x", o.PLACEMENT: "Shared"}, {INJECT: "true"},
    {INJECT: "false"}, {"fuse.serverful.fluid.io/inject": "true"}, {"opni.io/service": "drain"}, {"opni.io/service": "new"},
    {"app": "opensearch", "role": "kibana"}, {"app": "opensearch", "role": "data"}, {"app": "web"}, {"role": "kibana"},
    {"berth.dev/claim": "pending"}, {"berth.dev/claim": "granted"},
]  # fmt: skip
ANNOTATIONS = [
    (o.LEVEL, "system_cores"), (o.LEVEL, "typo"), (o.K + "cpu_enhancement", "typo"), (o.K + "net_class_id", "7"),
    (o.K + "new", "x"), ("katalyst.kubewharf.io", "x"), (o.Q + "nic_name", "x"), ("berth.dev/allocation", "x"),
    (o.APPLIED, '{"v":1,"edits":[]}'), (o.MAIN, "other"), ("kubernetes.io/egress-bandwidth", "1M"), ("note", "a"),
    ("example.com/tier", "batch"), ("example.com/mem", "typo"), ("example.com/class", "typo"), ("example.com/nic", "x"),
]  # fmt: skip
SPECS = [
    {"containers": [o.container(mbps=5)]},
    {"containers": [o.container(), o.container("other", 5)]},
    {"initContainers": [o.container("init", 5)]},
    {"initContainers": [o.container("init")]},
    {"priorityClassName": "system-node-critical"},
]


def random_config(dice):
    config = {"qos": {"rules": [{"match": match, "classId": 1} for match in dice.sample(MATCHES, dice.randrange(3))]}}
    for section, key, value in dice.sample(SETTINGS, dice.randrange(5)):
        config.setdefault(section, {})[key] = value
    return config


def add_trait(dice, pod, kinds=("label", "annotation", "spec")):
    match dice.choice(kinds):
        case "label":
            pod["metadata"].setdefault("labels", {}).update(dice.choice(LABELS))
        case "annotation":
            pod["metadata"].setdefault("annotations", {}).update([dice.choice(ANNOTATIONS)])
        case "spec":
            pod["spec"] |= dice.choice(SPECS)


def random_object(dice, name):
    """With few traits, so that one alone often decides."""
    pod = o.pod(name, dice.choices(["plain", "batch", "opted-in", "cheap", "tenant"], [5, 2, 1, 1, 1])[0])
    for _ in range(dice.choice([0, 1, 1, 1, 2, 3])):
        add_trait(dice, pod)
    if dice.random() < 0.1:
        pod["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "1"}]
    if dice.random() < 0.5:
        return pod
    if dice.random() < 0.4:
        return o.workload(dice.choice(["Deployment", "DaemonSet", "Job", "CronJob"]), pod)
    workload = o.statefulset(pod, replicas=0)
    workload["metadata"]["labels"] = dice.choice([{}, {}, {INJECT: "true"}, {INJECT: "false"}])
    return workload | {"apiVersion": dice.choice(["apps/v1", "apps.kruise.io/v1beta1"])}


def random_update(dice, obj):
    changed = copy.deepcopy(obj)
    pod = changed if obj["kind"] == "Pod" else changed["spec"].get("jobTemplate", changed)["spec"]["template"]
    if dice.random() < 0.3:
        pod["metadata"].pop(dice.choice(["annotations", "labels"] if pod is changed else ["annotations"]), None)
    else:
        add_trait(dice, pod, ("label", "annotation"))
    return changed


class Recorder(Background):
    """A webhook that allows everything, and keeps the last review for each path."""

    def __init__(self, certs):
        self.port, self.reviews, self._certs = free_port(), {}, certs

    async def open(self):
        return await serve_https(self._record, self.port, self._certs)

    async def _record(self, request):
        review = self.reviews[request.path[1:]] = await request.json()
        response = {"uid": review["request"]["uid"], "allowed": True}
        return web.json_response({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})


@pytest.fixture
def missed(bare_site):
    """Runs one seed, and returns the requests that the code would act on: all of them, and those not sent."""
    plane = bare_site.plane
    plane.controllers.kill()
    plane.install_crd(o.crd("StatefulSet", "apps.kruise.io", "v1beta1"))
    plane.create_all(NAMESPACES)
    for namespace in NAMESPACES:
        plane.namespace(namespace["metadata"]["name"])
    recorder = bare_site.enter_context(Recorder(bare_site.certs))
    url, ca = f"https://127.0.0.1:{recorder.port}", (bare_site.certs / "ca.crt").read_bytes()

    def send(method, path, obj):
        recorder.reviews.clear()
        response = plane.open(method, path, obj)
        assert b"berth.dev" not in response.data or response.status != 403, response.data
        return response

    def run(seed, alter=lambda expression: expression):
        dice = random.Random(seed)
        config = random_config(dice)
        hooks = render({"config": config})["MutatingWebhookConfiguration", "berth"]["webhooks"]
        hooks = [hook for hook in hooks if hook["clientConfig"]["service"]["path"] == "/mutate"]
        for hook in hooks:
            hook["clientConfig"] = {"url": f"{url}/sent", "caBundle": base64.b64encode(ca).decode()}
            hook["matchConditions"][0]["expression"] = alter(hook["matchConditions"][0]["expression"])
        # The first webhook gets every request, exactly as the chart's webhooks would.
        configuration = webhook_configuration(f"{url}/all-{seed}", ca)
        configuration["webhooks"] += hooks
        plane.call("DELETE", WEBHOOKS)
        plane.create(configuration)
        until(lambda: send("POST", collection(o.pod()) + "?dryRun=All", o.pod()) and f"all-{seed}" in recorder.reviews)
        cache, acted_on, not_sent = cache_of(NAMESPACES, config), [], []
        chain = Chain(cache.config)

        def judge():
            if review := recorder.reviews.get(f"all-{seed}"):
                verdict = decide(chain, read_review(review)[1], ClusterReader(cache))
                if verdict.outcome != "unchanged" or verdict.warnings:
                    acted_on.append(review)
                    not_sent.extend([(config, review["request"])] * ("sent" not in recorder.reviews))

        for number in range(50):
            obj = random_object(dice, f"object-{seed}-{number}")
            created = send("POST", collection(obj), obj)
            judge()
            if created.status == 201:
                send("PUT", address(obj) + "?dryRun=All", random_update(dice, created.json()))
                judge()
        return acted_on, not_sent

    return run


@pytest.mark.slow
def test_every_request_that_the_code_acts_on_is_sent(missed):
    acted_on = 0
    for seed in range(30):
        acted, not_sent = missed(seed)
        assert not not_sent, f"seed {seed}: {not_sent[0]}"
        acted_on += len(acted)
    assert acted_on > 800


def test_it_notices_a_key_that_the_conditions_leave_out(missed):
    assert any(missed(seed, lambda text: text.replace("fuse.serverful", "other"))[1] for seed in range(10))
