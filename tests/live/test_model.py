"""On generated clusters, `explain` allows the nodes that kube-scheduler accepts, and `plan` counts what it binds."""

import json
import random
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.checker import node_of, reason_of
from tests.harness.processes import until
from tests.harness.rig import EXTENDER_ONLY
from webhook.planning.filters import Rule

HOST, ZONE, GPU = "kubernetes.io/hostname", "zone", "example.com/gpu"
NAMESPACES = "red", "blue"
NODES = [f"node-{number}" for number in range(12)]


@contextmanager
def recorder():
    """The last extender. It notes the nodes that everything before it accepts for a probe, and binds no probe."""
    offered = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            name, nodes = asked["Pod"]["metadata"]["name"], asked["NodeNames"]
            offered[name] = sorted(nodes)
            refused = {"NodeNames": [], "FailedAndUnresolvableNodes": dict.fromkeys(nodes, "probe")}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(refused if name.startswith("probe") else {"NodeNames": nodes}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}, offered
        server.shutdown()


def make_node(dice, name):
    labels = {"pool": dice.choice("ab"), "size": str(dice.randrange(10))}
    labels |= {ZONE: dice.choice("xyz")} if dice.random() < 0.85 else {}
    node = o.node(name, dice.choice([None, [o.nic()], o.TWO_NICS, o.TWO_NICS]), labels)
    room = {
        "cpu": dice.choice(["2", "3500m", "8"]),
        "memory": dice.choice(["4Gi", "4G", "17179869184"]),
        "ephemeral-storage": "10Gi",
        "pods": dice.choice(["2", "5", "20", "20"]),
    } | ({GPU: "2"} if dice.random() < 0.4 else {})
    node["status"] |= {"capacity": room, "allocatable": room}
    effect = dice.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
    taints = [{"key": dice.choice(["cache", "gpu"]), "value": dice.choice("12"), "effect": effect}]
    return node | {"spec": {"unschedulable": dice.random() < 0.1, "taints": taints * (dice.random() < 0.3)}}


def make_container(dice, name):
    sizes = {
        "cpu": ["100m", "0.5", "1", "1750m"],
        "memory": ["1Gi", "1G", "2e9", "0.25Gi"],
        "ephemeral-storage": ["6Gi"],
    }
    amounts = {key: dice.choice(values) for key, values in sizes.items() if dice.random() < 0.35}
    resources = {dice.choice(["requests", "limits"]): amounts}
    if dice.random() < 0.07:
        resources.setdefault("limits", {})[GPU] = "1"
    return o.container(name) | {"resources": resources}


def node_term(dice):
    expressions = [
        o.is_in(ZONE, *dice.sample("xyz", 2)),
        {"key": ZONE, "operator": "NotIn", "values": ["x"]},
        {"key": ZONE, "operator": dice.choice(["Exists", "DoesNotExist"])},
        {"key": "size", "operator": dice.choice(["Gt", "Lt"]), "values": [str(dice.randrange(2, 8))]},
    ]
    by_name = {"key": "metadata.name", "operator": dice.choice(["In", "NotIn"]), "values": [dice.choice(NODES)]}
    return (
        {"matchFields": [by_name]}
        if dice.random() < 0.2
        else {"matchExpressions": dice.sample(expressions, dice.choice([1, 2]))}
    )


def pod_term(dice):
    selector = dice.choice(
        [{"matchLabels": {"role": dice.choice("pqrs")}}] * 3
        + [{"matchExpressions": [{"key": "role", "operator": "NotIn", "values": ["p", "q", "r"]}]}]
    )
    scope = [
        {},
        {},
        {"namespaces": ["blue"]},
        {"namespaceSelector": {}},
        {"namespaceSelector": {"matchLabels": {"warm": "yes"}}},
    ]
    return {"labelSelector": selector, "topologyKey": dice.choice([HOST, HOST, ZONE]), **dice.choice(scope)}


def make_pod(dice, name, claims, bound=False):
    def sometimes(chance, value):
        return value if dice.random() < chance else {}

    namespace = dice.choice(NAMESPACES)
    main = make_container(dice, "main")
    port = {"containerPort": 80, "hostPort": 80, "protocol": dice.choice(["TCP", "UDP"])}
    main |= sometimes(0.25, {"ports": [port | sometimes(0.5, {"hostIP": dice.choice(["127.0.0.2", "127.0.0.3"])})]})
    inits = [make_container(dice, f"init-{n}") | sometimes(0.5, {"restartPolicy": "Always"}) for n in range(3)]
    tolerations = [
        {"operator": "Exists"},
        {"key": "cache", "operator": "Exists"},
        {"key": "gpu", "value": "1"},
        {"key": "cache", "value": "2", "effect": "NoSchedule"},
    ]
    affinity = sometimes(
        0.25,
        {
            "nodeAffinity": {
                o.REQUIRED: {"nodeSelectorTerms": [node_term(dice), node_term(dice)][: dice.choice([1, 2])]}
            }
        },
    )
    affinity |= sometimes(0.2, {"podAffinity": {o.REQUIRED: [pod_term(dice) for _ in range(dice.choice([1, 1, 2]))]}})
    affinity |= sometimes(0.12 if bound else 0.3, {"podAntiAffinity": {o.REQUIRED: [pod_term(dice)]}})
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": dice.choice(claims)}}]
    spec = {
        "containers": [main, make_container(dice, "second")][: dice.choice([1, 1, 2])],
        "affinity": affinity,
        "terminationGracePeriodSeconds": 0,
        **sometimes(0.3, {"initContainers": inits}),
        **sometimes(0.15, {"runtimeClassName": "heavy", "overhead": {"cpu": "600m", "memory": "1Gi"}}),
        **sometimes(0.15, {"nodeSelector": {"pool": dice.choice("ab")}}),
        **sometimes(0.5, {"tolerations": dice.sample(tolerations, dice.choice([1, 2]))}),
        **sometimes(0.15, {"volumes": volumes}),
    }
    if dice.random() < 0.2:
        policies = dice.choice([{}, {"nodeAffinityPolicy": "Ignore"}, {"nodeTaintsPolicy": "Honor"}, {"minDomains": 4}])
        selector = {"matchExpressions": [o.is_in("role", *dice.sample("pqrs", 3))]}
        spec["topologySpreadConstraints"] = [
            o.spread("", dice.choice([ZONE, HOST]), labelSelector=selector, **policies)
        ]
    if dice.random() < 0.1:  # The API server then makes the container's port a host port.
        spec["hostNetwork"], main["ports"] = True, [{"containerPort": 80}]
    labels, annotations = {"role": dice.choice("pqrs")}, None
    if dice.random() < 0.25:
        labels |= {o.DATASET: f"{namespace}-data", o.PLACEMENT: dice.choice(["Exclusive", "Shared"])}
    if dice.random() < 0.25:
        main["resources"].setdefault("limits", {})[o.BANDWIDTH] = dice.choice(["3k", "5000", "7000"])
        annotations = {o.Q + "nic_name": "eth0"} if bound else None
    return o.pod(name, namespace, labels, annotations, **spec, **({"nodeName": dice.choice(NODES)} if bound else {}))


def build_cluster(plane, dice, seed):
    runtime = {
        "metadata": {"name": "heavy"},
        "handler": "heavy",
        "overhead": {"podFixed": {"cpu": "600m", "memory": "1Gi"}},
    }
    plane.open("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    plane.create_all([make_node(dice, name) for name in NODES])
    claims = [f"claim-{seed}-{number}" for number in range(2)]
    for namespace in NAMESPACES:
        for claim in claims:
            terms = [{"matchExpressions": [o.is_in(*dice.choice([(ZONE, "x", "y"), (HOST, *dice.sample(NODES, 3))]))]}]
            plane.create_all(o.bound_claim(claim, namespace, terms))
    plane.call("PATCH", "/api/v1/namespaces/red", {"metadata": {"labels": {"warm": "yes"}}})
    until(lambda: all(each["status"]["phase"] == "Bound" for each in plane.items("/api/v1/persistentvolumeclaims")))
    plane.create_all([make_pod(dice, f"old-{number}", claims, bound=True) for number in range(12)])
    return claims


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_the_model_agrees_with_kube_scheduler(rig, seed):
    plane, dice = rig.plane, random.Random(seed)
    claims = build_cluster(plane, dice, seed)
    server = rig.berth(config={"placement": EXTENDER_ONLY["placement"] | {"holdSeconds": 0}})
    rig.webhook(server)
    extender, offered = rig.enter_context(recorder())
    config = rig.scheduler_config(server)
    config["extenders"].append(extender)
    plane.scheduler(config)

    def ask(*arguments, given):
        flags = "--kubeconfig", plane.kubeconfig, "--config", server.config, "-o", "json"
        done = berth(*arguments, "-f", "-", *flags, stdin="\n".join(map(json.dumps, given)).encode())
        assert done.returncode < 2, done.stderr
        return json.loads(done.stdout)

    def accepted(probes):
        created = plane.create_all(probes)
        until(lambda: all(reason_of(pod) for pod in plane.pods() if pod["metadata"]["name"].startswith("probe")))
        for pod in created:
            plane.delete(pod)
        return [offered.pop(pod["metadata"]["name"], []) for pod in created]

    probes = [make_pod(dice, f"probe-{number}", claims) for number in range(100)]
    probes[0]["spec"]["schedulingGates"] = [{"name": "example.com/gate"}]
    explained = ask("explain", given=probes)["items"]
    for probe, explanation, nodes in zip(probes, explained, accepted(probes), strict=True):
        assert explanation["allowed"] == nodes, (probe, explanation["refused"])
    rules = Counter(group["rule"] for each in explained for group in each["refused"])
    assert rules.keys() == set(Rule), "every rule must have rejected some node"

    roomy = [probe for probe, explanation in zip(probes, explained, strict=True) if explanation["allowed"]]
    partial = 0
    for number, pod in enumerate(roomy[:6]):
        name, namespace = f"set-{number}", pod["metadata"]["namespace"]
        workload = o.statefulset({**pod, "metadata": pod["metadata"] | {"name": name}}, 14)
        (planned,) = ask("plan", given=[workload])["workloads"]
        if pod["spec"].get("topologySpreadConstraints") and "overlapping" in str(planned["notChecked"]):
            continue  # The count is then not even a lower bound.
        plane.create(workload)
        path = f"/api/v1/namespaces/{namespace}/pods?labelSelector=app={name}"

        def settled(path=path, least=planned["placeable"]):
            pods = plane.items(path)
            bound = sum(bool(node_of(each)) for each in pods)
            return bound >= least and len(pods) == 14 and all(node_of(each) or reason_of(each) for each in pods)

        until(settled, lambda path=path, planned=planned: (planned, list(map(reason_of, plane.items(path)))))
        if not any("worst choice" in text for text in planned["notChecked"]):
            assert sum(bool(node_of(each)) for each in plane.items(path)) == planned["placeable"], (pod, planned)
            if planned["placeable"] < 14:  # The rest are not merely slow: the scheduler has no node for one more.
                labels = workload["spec"]["template"]["metadata"]["labels"]
                assert accepted([{**pod, "metadata": o.meta(f"probe-{name}", namespace, labels)}]) == [[]]
                partial += 1
        plane.delete(workload)
        until(lambda path=path: not plane.items(path))
        until(lambda name=name: not any(each.startswith(name) for node in NODES for each in rig.claimed(node) or ()))
    assert partial
