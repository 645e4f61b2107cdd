"""The real API server calls the webhook, and the real scheduler the filter."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.harness import objects as o
from tests.harness.berth import webhook_configuration
from tests.harness.checker import Checker, Layout, annotation, node_of
from tests.harness.network import Background, serve_https
from tests.harness.offline import affinity, annotations
from tests.harness.plane import Failure, address
from tests.harness.processes import free_port, until
from tests.harness.rig import EXTENDER_ONLY
from webhook import __version__


@pytest.fixture
def server(rig):
    rig.plane.install_crd(o.crd("Dataset"))
    server = rig.berth(config=EXTENDER_ONLY)
    rig.webhook(server)
    return server


def test_statefulsets_of_several_namespaces_never_share_an_exclusive_node(rig, server):
    plane = rig.plane
    rig.nodes(7)
    rig.scheduler(server)
    modes = {"team-a": "Exclusive", "team-b": "Exclusive", "team-c": "Shared", "team-d": "Shared"}
    with Checker(plane) as checker:
        for namespace, mode in modes.items():
            plane.create(o.dataset("data", namespace, mode))
            plane.create(o.statefulset(o.worker("worker", namespace, None), replicas=2))
            until(
                lambda n=namespace: sum(p["metadata"]["namespace"] == n and bool(node_of(p)) for p in plane.pods()) == 2
            )
    assert not checker.violations
    for pod in plane.pods():
        assert pod["metadata"]["labels"][o.PLACEMENT] == modes[pod["metadata"]["namespace"]]
        assert [term["namespaceSelector"] for term in affinity(pod)["podAntiAffinity"][o.REQUIRED]] == [{}]
        assert (annotation(pod, o.LEVEL), annotation(pod, o.Q + "netcls_id")) == ("shared_cores", "0")
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"berth.dev/placement": "1"}


@pytest.mark.parametrize("across", [True, False])
def test_anti_affinity_alone_holds_across_namespaces_only_with_the_selector(rig, across):
    rig.webhook(rig.berth(config={"placement": {"route": "none", "crossNamespace": across}}))
    rig.plane.scheduler()
    rig.nodes(1)
    rig.placed(rig.plane.create(o.worker(namespace="team-a")))
    second = rig.plane.create(o.worker(namespace="team-b"))
    rig.refused(second, "anti-affinity") if across else rig.placed(second)
    assert bool(Layout(rig.plane.pods()).violations()) != across


def test_the_filter_alone_keeps_a_worker_off_a_held_node_and_says_why(rig):
    rig.nodes(1)
    rig.plane.create(o.worker("holder", "team-a", nodeName="node-0"))
    rig.scheduler(rig.berth())
    pod = rig.refused(rig.plane.create(o.routed(o.worker("late", "team-b", "Shared"))))
    assert "1 berth: node held by an Exclusive dataset" in pod["status"]["conditions"][0]["message"]
    assert not node_of(pod) and not affinity(pod)


@pytest.mark.parametrize("dataset_first", [True, False])
def test_fluids_create_then_update_ends_with_one_set_of_rules(rig, server, dataset_first):
    plane = rig.plane
    plane.install_crd(o.crd("AlluxioRuntime"))
    runtime = plane.create({**o.dataset(), "kind": "AlluxioRuntime"})
    dataset = o.dataset(terms=[{"matchExpressions": [o.is_in("pool", "cache")]}])
    fuse = {"weight": 100, "preference": {"matchExpressions": [o.is_in("fluid.io/f-default-data", "true")]}}
    near = {o.REQUIRED: dataset["spec"]["nodeAffinity"]["required"], o.PREFERRED: [fuse]}
    workers = o.statefulset(o.worker(), replicas=0)
    owner = {
        "apiVersion": runtime["apiVersion"],
        "kind": runtime["kind"],
        "name": "data",
        "uid": runtime["metadata"]["uid"],
    }
    workers["metadata"]["ownerReferences"] = [owner]
    for obj in (dataset, workers) if dataset_first else (workers, dataset):
        plane.create(obj)
    assert bool(affinity(plane.get(workers))) == dataset_first, "all of the rules, or none"

    fluids = {"nodeAffinity": near, "podAntiAffinity": {o.REQUIRED: [o.FLUID_TERM]}}
    plane.patch(workers, {"spec": {"replicas": 1, "template": {"spec": {"affinity": fluids}}}})
    wanted = {"nodeAffinity": near, "podAntiAffinity": {o.REQUIRED: [o.WIDE_TERM]}}
    assert affinity(plane.get(workers)) == wanted
    assert affinity(until(plane.pods)[0]) == wanted


def test_scaling_or_applying_again_leaves_the_revision_alone(rig, server):
    plane = rig.plane
    workers = o.statefulset(o.worker(affinity={"podAntiAffinity": {o.REQUIRED: [o.FLUID_TERM]}}))

    def revision():
        until(lambda: (now := plane.get(workers))["status"].get("observedGeneration") == now["metadata"]["generation"])
        return plane.get(workers)["status"]["updateRevision"]

    plane.tool("kubectl", "apply", "-f", "-", stdin=json.dumps(workers))
    first = revision()
    server.reconfigure({"qos": {"rules": [{"level": "reclaimed_cores"}]}})
    for verb in (["apply"], ["replace"], ["apply", "--server-side", "--force-conflicts"]):
        workers["spec"]["replicas"] += 1
        plane.tool("kubectl", *verb, "-f", "-", stdin=json.dumps(workers))
        assert revision() == first, verb
    plane.tool("kubectl", "scale", "statefulset/worker", "--replicas=1")
    assert revision() == first

    plane.tool("kubectl", "set", "image", "statefulset/worker", "main=example.com/app:2")
    assert revision() != first
    assert annotations(plane.get(workers))[o.LEVEL] == "reclaimed_cores"


def test_an_advanced_statefulset_is_mutated(rig, server):
    rig.plane.install_crd(o.crd("StatefulSet", "apps.kruise.io", "v1beta1"))
    stored = rig.plane.create({**o.statefulset(o.worker()), "apiVersion": "apps.kruise.io/v1beta1"})
    assert affinity(stored)["podAntiAffinity"][o.REQUIRED] == [o.WIDE_TERM]


def test_users_hear_of_refusals_warnings_and_bypasses(rig, server):
    plane = rig.plane
    with pytest.raises(Failure, match=r"unknown_level.*did you mean shared_cores"):
        plane.create(o.pod(annotations={o.LEVEL: "Shared_Cores"}))
    plane.create(o.worker("foreign", schedulerName="volcano"))
    assert any("volcano" in warning for warning in plane.warnings)
    rig.nodes(1)
    plane.create(o.worker("holder", nodeName="node-0"))
    server.holds(pods=2)
    with pytest.raises(Failure, match="node_unavailable"):
        plane.create(o.worker("intruder", "team-a", "Shared", nodeName="node-0"))
    bystander = plane.create(o.pod("bystander", nodeName="node-0"))
    assert "annotations" not in bystander["metadata"]
    with pytest.raises(Failure, match="node_unavailable"):
        plane.patch(bystander, {"metadata": {"labels": {o.DATASET: "default-data"}}})


def test_a_rule_a_profile_and_required_locality_each_decide_a_pod(rig, server):
    plane = rig.plane
    rule = {
        "match": {"namespaceLabels": {"tier": "batch"}, "when": "object.spec.containers.size() == 1"},
        "level": "reclaimed_cores",
    }
    server.reconfigure(
        {"qos": {"rules": [rule]}, "services": {"profiles": {"drain": {"nodeSelector": {"pool": "ml"}}}}}
    )
    plane.scheduler()
    rig.nodes(4)
    plane.create(o.node("ml", labels={"pool": "ml"}, cpu="1"))
    plane.create(o.node("cache", labels={"fluid.io/s-default-data": "true"}, cpu="1"))
    plane.create(o.node("cache-and-fuse", labels={"fluid.io/s-default-data": "true", "fuse": "yes"}, cpu="1"))
    plane.install_crd(o.crd("AlluxioRuntime"))
    plane.create(o.dataset(runtime="alluxio"))
    plane.create({**o.dataset(), "kind": "AlluxioRuntime", "spec": {"fuse": {"nodeSelector": {"fuse": "yes"}}}})
    claim = plane.create(o.pvc())
    volume = {**claim["spec"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
    plane.call("POST", "/api/v1/persistentvolumes", {"metadata": {"generateName": "data-"}, "spec": volume})
    until(lambda: plane.get(claim)["status"]["phase"] == "Bound")
    plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": o.meta("offline", labels={"tier": "batch"})})

    assert annotation(plane.create(o.pod(namespace="offline")), o.LEVEL) == "reclaimed_cores"
    assert node_of(rig.placed(plane.create(o.pod("drain", labels={"opni.io/service": "drain"})))) == "ml"
    assert node_of(rig.placed(plane.create(o.application("data", required=["data"])))) == "cache-and-fuse"


class Mesh(Background):
    """A later webhook that puts a proxy first."""

    def __init__(self, certs, proxy):
        self.port, self._certs, self._proxy = free_port(), certs, proxy

    async def open(self):
        return await serve_https(self._mutate, self.port, self._certs)

    async def _mutate(self, request):
        review = await request.json()
        asked = review.pop("request")
        patch = [{"op": "add", "path": "/spec/containers/0", "value": o.container(self._proxy, image="proxy")}]
        response = {"uid": asked["uid"], "allowed": True}
        if len(asked["object"]["spec"]["containers"]) == 1:
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
        return web.json_response({**review, "response": response})


@pytest.mark.parametrize(
    ("order", "proxy"), [("z-after", "istio-proxy"), ("z-after", "unheard-of"), ("a-before", "istio-proxy")]
)
def test_a_proxy_put_first_doubles_nothing_and_is_not_the_main_container(rig, order, proxy):
    profile = {"image": {"version": "v2"}, "tolerations": [{"operator": "Exists", "key": "a"}]}
    rig.webhook(rig.berth(config={"placement": {"route": "resource"}, "services": {"profiles": {"drain": profile}}}))
    mesh = rig.enter_context(Mesh(rig.certs, proxy))
    rig.plane.create(
        webhook_configuration(f"https://127.0.0.1:{mesh.port}", (rig.certs / "ca.crt").read_bytes(), order)
    )
    until(lambda: len(rig.plane.create(o.pod(), dry_run=True)["spec"]["containers"]) == 2)

    pod = rig.plane.create(o.worker(labels={"opni.io/service": "drain"}, mbps=500))
    first, main = pod["spec"]["containers"]
    assert (first["name"], first["image"], first["resources"]) == (proxy, "proxy", {})
    assert (main["image"], main["resources"]["limits"]["berth.dev/placement"]) == (
        "example.com/opni-drain-service:v2",
        "1",
    )
    assert (annotation(pod, o.MAIN), annotation(pod, o.Q + "net_bandwidth")) == ("main", "500")
    assert affinity(pod)["podAntiAffinity"][o.REQUIRED] == [o.WIDE_TERM]
    assert len(affinity(pod)["nodeAffinity"][o.PREFERRED]) == 1
    assert [toleration["key"] for toleration in pod["spec"]["tolerations"]].count("a") == 1


def test_a_reload_under_load_loses_nothing_and_mixes_nothing(rig):
    def config(number):
        rule = {"enhancements": {"memory": {"oom_priority": str(number)}}}
        return {"qos": {"rules": [rule]}, "network": {"classIdSharedCores": number}}

    server = rig.berth(config=config(0))
    rig.webhook(server)
    seen, done = set(), threading.Event()

    def create():
        for _ in range(20_000):
            if done.is_set():
                return
            pod = rig.plane.create(o.pod(), dry_run=True)
            seen.add(
                (
                    json.loads(annotation(pod, o.K + "memory_enhancement"))["oom_priority"],
                    annotation(pod, o.Q + "netcls_id"),
                )
            )

    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(create) for _ in range(4)]
        try:
            for number in range(1, 5):
                server.reconfigure(config(number))
                until(lambda n=str(number): (n, n) in seen)
            server.configure("qos: {rulez: []}")
            assert "did you mean rules" in until(lambda: server.status()["conditions"])[0]
            assert server.metrics()["berth_config_valid",] == 0
            assert annotation(rig.plane.create(o.pod(), dry_run=True), o.Q + "netcls_id") == "4"
        finally:
            done.set()
    assert [load.result() for load in loads] == [None] * 4
    assert all(rule == network for rule, network in seen)
    server.reconfigure(config(5))
    until(lambda: server.status() == {"state": "Ready", "conditions": [], "version": __version__})


def test_an_update_can_neither_forge_nor_free_an_allocation(rig, server):
    rig.nodes(1, nics=[o.nic()])
    rig.scheduler(server)
    containers = [o.container(mbps=5000), o.container("other")]
    pod = rig.placed(rig.plane.create(o.pod(annotations={o.Q + "netns_path": "/forged"}, containers=containers)))
    assert (annotation(pod, o.Q + "nic_name"), annotation(pod, o.Q + "netns_path")) == ("eth0", None)
    for change in (
        {o.Q + "nic_name": "eth9"},
        {o.Q + "net_bandwidth": None},
        {o.MAIN: "other"},
        {"berth.dev/allocation": None},
    ):
        with pytest.raises(Failure, match="allocation_fixed"):
            rig.plane.patch(pod, {"metadata": {"annotations": change}})
    rig.plane.patch(pod, {"metadata": {"annotations": {"note": "fine"}}})

    # pods/status skips the webhook, and the claim still holds.
    wiped = {o.MAIN: "other", "berth.dev/allocation": None, o.Q + "nic_name": None}
    rig.plane.call("PATCH", address(pod) + "/status", {"metadata": {"annotations": wiped}})
    rig.refused(rig.plane.create(o.pod("second", mbps=5000)), "no NIC has room")
    server.holds(pods=2)


def test_applying_a_pod_again_changes_nothing(rig):
    config = {
        "services": {
            "profiles": {
                "web": {
                    "match": {"labels": {"is": "web"}},
                    "image": "example.com/web:3",
                    "tolerations": [{"key": "pool", "operator": "Exists"}],
                }
            }
        }
    }
    rig.webhook(rig.berth(config=config))
    own = {"weight": 1, "preference": {"matchExpressions": [o.is_in("zone", "a")]}}
    pod = o.worker(
        labels={"is": "web"},
        affinity={"nodeAffinity": {o.PREFERRED: [own]}},
        tolerations=[{"key": "own", "operator": "Exists"}],
    )
    rig.plane.tool("kubectl", "apply", "-f", "-", stdin=json.dumps(pod))
    stored = rig.plane.get(pod)
    assert stored["spec"]["containers"][0]["image"] == "example.com/web:3"
    rig.plane.tool("kubectl", "apply", "-f", "-", stdin=json.dumps(pod))
    assert rig.plane.get(pod)["spec"] == stored["spec"]
