"""`check` and `mutate` on generated pods, against a dry run on the real API server with Berth."""

import json
import random

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.checker import annotation
from tests.harness.plane import Failure
from tests.harness.programs import KUBERNETES
from webhook.domain.defaults import with_defaults

GPU = "example.com/gpu"
CONFIG = {
    "qos": {
        "allowedNamespaces": {"system_cores": ["elsewhere"]},
        "rules": [
            {
                "when": "object.spec.containers[0].resources.?requests.?cpu.orValue('') == '500m'",
                "level": "reclaimed_cores",
            },
            {"when": "object.spec.containers[0].imagePullPolicy == 'Always'", "level": "dedicated_cores"},
        ],
    }
}


def generate(dice, name):
    def pick(good, bad):
        return dice.choice(bad if dice.random() < 0.035 else good)

    def maybe(chance, make):
        return make() if dice.random() < chance else {}

    def key():
        return pick(["zone", "example.com/a_b", "A.b"], ["", "a b", "UP.example/x", "a/b/c", "x" * 64, "-a"])

    def value():
        return pick(["a", "", "A_1.b"], ["a b", "x" * 64, "-a"])

    def expression(*more):
        good = [("In", ["a"]), ("NotIn", ["a", "b"]), ("Exists", []), *more]
        operator, values = pick(good, [("In", []), ("Exists", ["a"]), ("in", ["a"]), ("Gt", ["1", "2"])])
        return {"key": key(), "operator": operator, "values": values}

    def resources():
        good = [
            {},
            {"limits": {"cpu": 0.5}},
            {"requests": {"cpu": "500m", "memory": "1.5Gi"}, "limits": {"cpu": 1, "memory": "2e9"}},
            {"requests": {"cpu": "1000m", "memory": "1024Mi", "ephemeral-storage": "0.1Ki"}},
            {"limits": {o.BANDWIDTH: 2000}},
            {"requests": {o.BANDWIDTH: "2k"}, "limits": {o.BANDWIDTH: "2000"}},
            {"limits": {"hugepages-2Mi": "4Mi", "memory": "1G", GPU: 1}},
        ]
        bad = [
            {"requests": {o.BANDWIDTH: "1k"}, "limits": {o.BANDWIDTH: "2k"}},
            {"requests": {o.BANDWIDTH: "1k"}},
            {"limits": {o.BANDWIDTH: "1.5"}},
            {"limits": {o.BANDWIDTH: "fast"}},
            {"requests": {"cpu": 2}, "limits": {"cpu": 1}},
            {"requests": {"memory": "1GB"}},
            {"requests": {"cpu": "-1"}},
            {"requests": {"gpu": 1}},
            {"limits": {"hugepages-2Mi": "4Mi"}},
        ]
        return dice.choice(bad if dice.random() < 0.12 else good)

    def pod_resources():
        sizes = [{}, {"cpu": "250m"}, {"cpu": "700m"}, {"cpu": "3"}, {"memory": "8Gi"}]
        return {side: pick(sizes, [{o.BANDWIDTH: "1"}]) for side in ("requests", "limits")}

    def container(called):
        port = {"containerPort": pick([80, 81, 82], [0, 70000]), "protocol": pick(["TCP", "UDP", ""], ["tcp"])}
        ports = maybe(0.3, lambda: {"ports": [port | maybe(0.4, lambda: {"hostPort": 80})]})
        image = dice.choice(["app:1", "app", "app:latest", "example.com:5000/app", "app@sha256:" + "a" * 64])
        return {"name": pick([called], ["Main", "main"]), "image": image, "resources": resources(), **ports}

    def node_term():
        by_name = {"key": pick(["metadata.name"], ["name"]), "operator": "In", "values": pick([["a"]], [["a", "b"]])}
        return {"matchExpressions": [expression(("Gt", ["1"]))]} | maybe(0.3, lambda: {"matchFields": [by_name]})

    def pod_term():
        return {
            "topologyKey": key(),
            "labelSelector": {"matchExpressions": [expression()], "matchLabels": {key(): value()}},
        }

    def toleration():
        good = [
            {"operator": "Exists"},
            {"key": "a", "value": "b"},
            {"key": "a", "effect": "NoExecute", "tolerationSeconds": 1},
        ]
        bad = [{"value": "b"}, {"key": "a", "operator": "Exists", "value": "b"}, {"key": "a", "effect": "Never"}]
        return dice.choice([*bad, {"key": "a", "tolerationSeconds": 1}] if dice.random() < 0.15 else good)

    def spread():
        return o.spread("a", pick(["zone", "rack"], [""]), maxSkew=pick([1], [0])) | pick(
            [{}, {"minDomains": 2}, {"nodeTaintsPolicy": "Honor"}],
            [{"whenUnsatisfiable": "Never"}, {"minDomains": 0}, {"nodeAffinityPolicy": "honor"}],
        )

    weight = pick([1, 100], [0, 101])
    affinity = {
        **maybe(0.3, lambda: {"nodeAffinity": {o.REQUIRED: {"nodeSelectorTerms": pick([[node_term()]], [[]])}}}),
        **maybe(0.15, lambda: {"podAffinity": {o.PREFERRED: [{"weight": weight, "podAffinityTerm": pod_term()}]}}),
        **maybe(0.15, lambda: {"podAntiAffinity": {o.REQUIRED: [pod_term()]}}),
    }
    level = pick(["shared_cores", "reclaimed_cores"], ["gold", "system_cores"])
    return o.pod(
        pick([name], [name.upper()]),
        labels=maybe(0.5, lambda: {key(): value()})
        | maybe(0.3, lambda: {o.DATASET: "d", o.PLACEMENT: pick(["Shared"], ["Own"])}),
        annotations=maybe(0.3, lambda: {o.LEVEL: level}) | maybe(0.2, lambda: {key(): "any text"}),
        containers=[container("main"), container("second")][: dice.choice([1, 1, 2])],
        affinity=affinity,
        **maybe(0.2, lambda: {"initContainers": [container("init")]}),
        **maybe(0.2, lambda: {"hostNetwork": True}),
        **maybe(0.15 * (KUBERNETES >= "1.34"), lambda: {"resources": pod_resources()}),
        **maybe(0.2, lambda: {"nodeSelector": {key(): value()}}),
        **maybe(0.3, lambda: {"tolerations": [toleration()]}),
        **maybe(0.2, lambda: {"topologySpreadConstraints": [spread(), spread()][: dice.choice([1, 1, 2])]}),
        **maybe(0.1, lambda: {"priorityClassName": dice.choice(["system-node-critical", "absent"])}),
    )


def test_check_refuses_the_pods_that_a_dry_run_refuses_and_the_rest_get_the_same_level_and_defaults(rig):
    plane, dice, server = rig.plane, random.Random(1), rig.berth(config=CONFIG)
    rig.webhook(server)
    pods = [generate(dice, f"p{number}") for number in range(500)]

    def run(command, given):
        flags = "--kubeconfig", plane.kubeconfig, "--config", server.config, "-o", "json"
        return json.loads(berth(command, "-", *flags, stdin="\n".join(map(json.dumps, given)).encode()).stdout)

    refused = {each["line"]: each["message"] for each in run("check", pods)["faults"] if each["severity"] != "warning"}
    admitted = []
    for line, pod in enumerate(pods, 1):
        try:
            admitted.append((pod, plane.create(pod, dry_run=True)))
            assert line not in refused, (pod, refused[line])
        except Failure as failure:
            assert line in refused, (pod, failure)
    assert 100 < len(admitted) < 400
    levels = set()
    for (pod, stored), offline in zip(admitted, run("mutate", [pod for pod, _ in admitted])["items"], strict=True):
        assert annotation(offline, o.LEVEL) == annotation(stored, o.LEVEL), pod
        levels.add(annotation(stored, o.LEVEL))
        filled = with_defaults(offline)["spec"]
        for field in filled.keys() - {
            "affinity",
            "topologySpreadConstraints",
            "containers",
            "initContainers",
            "resources",
        }:
            assert filled[field] == stored["spec"][field], (field, pod)
        for ours, theirs in zip(filled["containers"], stored["spec"]["containers"], strict=True):
            assert ours == {key: value for key, value in theirs.items() if key != "volumeMounts"}
    assert levels >= {"shared_cores", "reclaimed_cores", "dedicated_cores"}
