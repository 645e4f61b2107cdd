"""`berth mutate` and `berth explain -f` foretell what the API server and the webhook really do."""

import json
import random

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.offline import template
from tests.harness.plane import Failure
from tests.harness.processes import until

TERMS = [{"matchExpressions": [o.is_in("zone", "a")]}, {"matchExpressions": [o.is_in("zone", "b")]}]
CONFIG = {
    "qos": {
        "allowedNamespaces": {"system_cores": ["infra"]},
        "classIdNamespaces": ["infra", "plain"],
        "rules": [
            {"when": "object.spec.priority > 5", "level": "dedicated_cores"},
            {"match": {"namespaceLabels": {"class": "cheap"}}, "level": "reclaimed_cores"},
            {"match": {"ownerKinds": ["StatefulSet"], "labels": {"tier": "web"}}, "classId": 7},
        ],
    },
    "services": {"profiles": {"web": {"match": {"labels": {"tier": "web"}}, "nodeSelector": {"pool": "web"}}}},
}
LABELS = [
    {o.DATASET: "NS-shared"}, {o.DATASET: "NS-zoned"}, {o.DATASET: "NS-absent"}, {o.PLACEMENT: "Shared"},
    {"tier": "web"}, {"berth.dev/inject": "true"}, {"berth.dev/inject": "false"},
    {"fuse.serverful.fluid.io/inject": "true"},
]  # fmt: skip
ANNOTATIONS = [{o.LEVEL: "reclaimed_cores"}, {o.LEVEL: "system_cores"}, {o.K + "net_class_id": "3"}, {}, {}, {}]


def generate(dice, number, priority):
    namespace = dice.choice(["infra", "cheap", "plain"])
    labels = {k: v.replace("NS", namespace) for each in dice.sample(LABELS, dice.randrange(4)) for k, v in each.items()}
    specs = [
        priority,
        {"containers": [o.container("istio-proxy"), o.container(mbps=100)]},
        {"affinity": {"nodeAffinity": {o.REQUIRED: {"nodeSelectorTerms": TERMS[:1]}}}},
        {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "zoned"}}]},
    ]
    spec = {key: value for each in dice.sample(specs, dice.randrange(3)) for key, value in each.items()}
    pod = o.pod(f"w{number}", namespace, labels, dice.choice(ANNOTATIONS), **spec)
    if dice.random() < 0.5:
        return pod
    workload = o.statefulset(pod)
    workload["metadata"]["labels"] = dice.choice([{}, {"berth.dev/inject": "true"}, {"berth.dev/inject": "false"}])
    return workload


def outcome(obj):
    """What Berth can write. The record is left out, since it also notes the API server's defaults."""
    pod = template(obj)
    annotations = {k: v for k, v in pod["metadata"].get("annotations", {}).items() if k != o.APPLIED}
    scheduler = pod["spec"].get("schedulerName", "default-scheduler")
    return (
        pod["metadata"].get("labels", {}),
        annotations,
        scheduler,
        *map(pod["spec"].get, ("affinity", "nodeSelector")),
    )


def foretold(explanation):
    return [
        (change["field"], change["key"], change["value"] if change["field"] in ("label", "annotation") else None)
        for change in explanation["changes"]
    ]


def happened(pod):
    meta = pod["metadata"]
    edits = json.loads(meta.get("annotations", {}).get(o.APPLIED, '{"edits": []}'))["edits"]
    return [(field, key, meta.get(f"{field}s", {}).get(key)) for _, field, key, *_ in edits]


def test_mutate_explain_and_the_webhook_agree_on_generated_workloads(rig):
    plane, dice = rig.plane, random.Random(13)
    plane.install_crd(o.crd("Dataset"))
    plane.namespace("cheap")
    plane.call("PATCH", "/api/v1/namespaces/cheap", {"metadata": {"labels": {"class": "cheap"}}})
    namespaces = ("infra", "cheap", "plain")
    plane.create_all([each for n in namespaces for each in (o.dataset("zoned", n, terms=TERMS), o.pvc("zoned", n))])
    datasets = [o.dataset("shared", namespace, "Shared") for namespace in namespaces]
    priority = plane.priority(10)
    workloads = [generate(dice, number, priority) for number in range(120)]
    server = rig.berth(config=CONFIG)
    rig.webhook(server)

    def ask(command, given):
        flags = "--kubeconfig", plane.kubeconfig, "--config", server.config, "-o", "json"
        done = berth(*command, *flags, stdin="\n".join(map(json.dumps, given)).encode())
        return json.loads(done.stdout)["items"] if done.stdout else done.stderr

    # The previews come first, while these Datasets are only among the manifests.
    explained = ask(["explain", "-f", "-"], datasets + workloads)
    allowed = [obj for obj, explanation in zip(workloads, explained, strict=True) if not explanation["refusals"]]
    mutated = iter(ask(["mutate", "-"], datasets + allowed)[len(datasets) :])
    complaints = ask(["mutate", "-"], datasets + workloads)
    plane.create_all(datasets)
    assert 60 < len(allowed) < len(workloads)

    for obj, explanation in zip(workloads, explained, strict=True):
        meta = obj["metadata"]
        try:
            stored = plane.create(obj)
        except Failure as failure:
            assert explanation["refusals"] and "denied the request" in str(failure), obj
            assert f" {meta['name']}: " in complaints
            continue
        assert not explanation["refusals"], obj
        assert outcome(next(mutated)) == outcome(stored), obj
        name = meta["name"] + "-0" * (obj["kind"] != "Pod")
        pod = until(lambda name=name, meta=meta: plane.find(f"/api/v1/namespaces/{meta['namespace']}/pods/{name}"))
        assert foretold(explanation) == happened(pod), obj
