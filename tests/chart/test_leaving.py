"""Down, switched off or removed, Berth leaves nothing stuck. It runs from the chart, as its own account."""

import base64
import json
from contextlib import contextmanager

import pytest
import urllib3
from aiohttp import web

from tests.chart.test_binding import stop_berth
from tests.harness import objects as o
from tests.harness.berth import berth, read_metrics, webhook_configuration
from tests.harness.checker import annotation, failed_by_a_starting_kubelet, node_of
from tests.harness.network import Background, serve_https
from tests.harness.plane import Failure, address
from tests.harness.processes import free_port, until
from tests.harness.rig import is_mutating
from tests.harness.site import CHART, NAMESPACE, template

GATE = [{"name": "berth.dev/wait-for-node"}]
STARTUP = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/berth", "effect": "NoSchedule"}
W0 = o.pod("w-0")
VALUES = {"replicas": 1, "drainSeconds": 1, "config": {"placement": {"waitForNodeSeconds": 3600}}}
CLUSTER_WIDE = (
    "clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingadmissionpolicies,"
    "validatingadmissionpolicybindings,priorityclasses,flowschemas,leases,roles,rolebindings,serviceaccounts,secrets,jobs"
)


def start_a_worker(site):
    site.plane.create(o.statefulset(o.worker("w", mbps=1000, terminationGracePeriodSeconds=0)))
    return node_of(site.placed(until(lambda: site.plane.get(W0))))


def drain(site):
    """Returns the worker's node, once that is marked as kept and the replacement waits for it."""
    plane = site.plane
    old = site.placed(W0)
    plane.patch(o.node(node_of(old)), {"spec": {"unschedulable": True}})
    plane.delete(old)
    until(lambda: (pod := plane.get(W0)) and pod["spec"].get("schedulingGates") == GATE, "a gated replacement")
    until(lambda: kept(site) == marks(site) == [node_of(old)], "the node's marks")
    return node_of(old)


def add_a_tainted_node(site, name="new"):
    """It has no NICs, so a running Berth leaves the taint for minutes."""
    site.plane.create(o.node(name) | {"spec": {"taints": [STARTUP]}})


def marks(site):
    nodes = site.plane.items("/api/v1/nodes")
    return [node["metadata"]["name"] for node in nodes if annotation(node, "karpenter.sh/do-not-disrupt")]


def kept(site):
    return [node["metadata"]["name"] for node in site.plane.items("/api/v1/nodes?labelSelector=berth.dev/kept")]


def is_tainted(site, name="new"):
    return STARTUP in site.plane.get(o.node(name))["spec"].get("taints", ())


def is_gated(site):
    return bool(site.plane.get(W0)["spec"].get("schedulingGates"))


def report(site, *arguments, status=0):
    return json.loads(site.run(*arguments, "--kubeconfig", site.plane.kubeconfig, "-o", "json", status=status).stdout)


def state(site):
    return json.loads(berth("status", "--kubeconfig", site.plane.kubeconfig, "-o", "json").stdout)


def everything(site):
    def essentials(node):
        meta, status = node["metadata"], node["status"]
        return meta["labels"], meta.get("annotations"), node["spec"], status["capacity"], status["allocatable"]

    names = site.plane.tool("kubectl", "get", CLUSTER_WIDE, "-A", "-o", "name").split()
    return sorted(names), [essentials(node) for node in site.plane.items("/api/v1/nodes")]


def metrics(site):
    (pod,) = site.kubelet.ready("server")
    return read_metrics(urllib3.request("GET", f"http://{pod.address}:8080/metrics").data.decode())


@pytest.mark.parametrize("helm", ["helm", "helm3"])
def test_an_uninstall_in_the_middle_of_a_drain_leaves_the_cluster_as_it_was(site, helm):
    plane = site.plane
    plane.create(o.node("new"))
    plane.patch(o.node("node-2"), {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "mine"}}})
    plane.patch(o.node("node-2"), {"spec": {"taints": [{"key": "other", "effect": "NoSchedule"}]}})
    before = everything(site)
    site.install(VALUES, helm)
    site.run("agent", "--once", "--node=new", f"--kubeconfig={plane.kubeconfig}", "--exclude=*")
    until(lambda: all(site.figure(f"node-{n}") for n in range(3)))
    plane.create(o.statefulset(o.worker("w", terminationGracePeriodSeconds=0)))
    home = node_of(site.placed(until(lambda: plane.get(W0))))
    running = site.placed(plane.create(o.pod("running", mbps=1000)))
    plane.patch(o.node(home), {"spec": {"unschedulable": True}})
    plane.delete(W0)
    until(lambda: home in kept(site) and plane.get(W0) and is_gated(site))
    stop_berth(site)  # Or it would take the taint off, since the node has an inventory.
    plane.patch(o.node("new"), {"spec": {"taints": [STARTUP]}})
    if helm == "helm3":
        site.follow("Turning Berth off")

    site.uninstalled = True
    site.helm("uninstall", "berth", helm=helm)
    assert node_of(site.placed(W0)) != home
    assert not failed_by_a_starting_kubelet(plane.get(o.node(node_of(running))), plane.pods())
    plane.patch(o.node(home), {"spec": {"unschedulable": None}})
    until(lambda: everything(site) == before, lambda: f"{everything(site)} to be {before}", 20)
    assert "not_installed" in report(site, "status")["notices"][0]
    assert report(site, "cleanup")["wouldRemove"] == []


def test_applying_the_rendered_chart_twice_removes_nothing(site):
    plane, text = site.plane, template(VALUES).stdout

    def apply():
        plane.tool("kubectl", "-n", NAMESPACE, "delete", "jobs", "--all")  # As its time to live would.
        runs = len(site.kubelet.jobs)
        plane.tool("kubectl", "apply", "-f", "-", stdin=text)
        plane.tool("kubectl", "-n", NAMESPACE, "wait", "--for=condition=Complete", "job/berth-cleanup", "--timeout=60s")
        assert len(site.kubelet.jobs) == runs + 1
        site.settle()

    apply()
    until(lambda: is_mutating(plane) and all(site.figure(f"node-{n}") for n in range(3)))
    start_a_worker(site)
    drain(site)
    add_a_tainted_node(site)
    before = everything(site)
    apply()
    assert everything(site) == before and is_gated(site)
    assert "Berth is installed" in list(site.kubelet.jobs.values())[-1].process.output()
    assert report(site, "cleanup", "--apply", status=1)["removed"] == []

    token = plane.token_for(NAMESPACE, "berth-cleanup")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "w-0"}}
    for method, path, body in (
        ("PATCH", address(W0), {"spec": {"schedulingGates": []}}),
        ("PATCH", address(o.node("new")), {"spec": {"taints": []}}),
        ("POST", address(W0) + "/eviction", eviction),
    ):
        with pytest.raises(Failure, match="while Berth is installed"):
            plane.call(method, path, body, token)
    assert plane.tool("kubectl", "apply", "-f", "-", stdin=text)
    site.uninstalled = True  # The writes above were denied.


def test_the_switch_releases_what_waits_whether_berth_is_up_or_down(site):
    plane = site.plane
    site.install(VALUES)
    start_a_worker(site)
    home = drain(site)
    add_a_tainted_node(site)
    site.follow("Turning Berth off")
    until(lambda: not is_gated(site) and not is_tainted(site) and not marks(site), "Berth to let go", 30)
    plane.patch(o.node(home), {"spec": {"unschedulable": None}})
    site.placed(W0)

    plane.tool("kubectl", "delete", "clusterrolebinding", "berth-off")
    until(lambda: is_mutating(plane) and not metrics(site)["berth_switched_off",])
    plane.delete(W0)  # So that it has a claim again.
    until(lambda: annotation(plane.get(W0) or W0, "berth.dev/allocation"))
    drain(site)
    stop_berth(site)
    add_a_tainted_node(site, "newer")
    assert report(site, "cleanup", "--apply", status=1)["berth"] == "installed" and is_gated(site)
    site.follow("Turning Berth off")
    assert [row["name"] for row in report(site, "cleanup")["wouldRemove"]] == ["newer", "default/w-0"] and is_gated(
        site
    )
    site.follow("Turning Berth off", block=1)
    assert not is_tainted(site, "newer") and site.placed(W0)
    assert site.figure("node-0") and plane.items(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")


class Annotator(Background):
    """A webhook that writes an annotation on every update of a pod."""

    def __init__(self, certs):
        self.port, self._certs = free_port(), certs

    async def open(self):
        return await serve_https(self._annotate, self.port, self._certs)

    async def _annotate(self, request):
        review = await request.json()
        notes = review["request"]["object"]["metadata"].get("annotations", {}) | {"seen": review["request"]["uid"]}
        patch = base64.b64encode(json.dumps([{"op": "add", "path": "/metadata/annotations", "value": notes}]).encode())
        response = {"uid": review["request"]["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch.decode()}
        return web.json_response({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})


@contextmanager
def denying(site, resource, expression):
    rule = {"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["v1"], "resources": [resource]}
    validations = [{"expression": expression, "message": "not today"}]
    base = "/apis/admissionregistration.k8s.io/v1/validatingadmission"
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": validations}
    site.plane.call("POST", f"{base}policies", {"metadata": {"name": "theirs"}, "spec": spec})
    binding = {"policyName": "theirs", "validationActions": ["Deny"]}
    site.plane.call("POST", f"{base}policybindings", {"metadata": {"name": "theirs"}, "spec": binding})
    yield
    for plural in ("policybindings", "policies"):
        site.plane.call("DELETE", f"{base}{plural}/theirs")


def test_a_gate_goes_beside_another_webhook_and_a_denial_is_reported(site):
    plane = site.plane
    site.install(VALUES)
    annotator = site.enter_context(Annotator(site.certs))
    hooks = webhook_configuration(f"https://127.0.0.1:{annotator.port}", (site.certs / "ca.crt").read_bytes(), "theirs")
    hooks["webhooks"][0]["rules"] = [
        {"operations": ["UPDATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    ]
    plane.create(hooks)
    home = start_a_worker(site)
    until(lambda: annotation(plane.patch(W0, {"metadata": {"labels": {"a": "b"}}}, "?dryRun=All"), "seen"))
    drain(site)
    with denying(site, "pods", "oldObject == null || object.spec.?schedulingGates == oldObject.spec.?schedulingGates"):
        until(
            lambda: (
                b"not today" in plane.open("PATCH", address(W0) + "?dryRun=All", {"spec": {"schedulingGates": []}}).data
            )
        )
        plane.patch(o.node(home), {"spec": {"unschedulable": None}})
        (condition,) = until(lambda: state(site)["conditions"])
        assert condition.startswith("write_denied: waiting workers") and "not today" in condition and "w-0" in condition
        assert state(site)["state"] == "Error" and "not today" in report(site, "explain", "w-0")["conclusion"]
        assert metrics(site)["berth_errors", "tasks"] == 1
    placed = site.placed(W0)
    assert node_of(placed) == home and annotation(placed, "seen")
    until(lambda: state(site)["state"] == "Ready", lambda: state(site), 30)

    with denying(site, "leases", f"request.namespace != '{NAMESPACE}'"):
        lease = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases?dryRun=All"
        until(lambda: b"not today" in plane.open("POST", lease, {"metadata": {"name": "probe"}}).data)
        plane.create(o.worker("other"))
        assert "a Lease" in until(lambda: state(site)["conditions"])[0]


def test_a_waiting_worker_is_let_go_when_it_is_no_longer_berths(site):
    plane, labels = site.plane, {"matchExpressions": [{"key": "ignored", "operator": "DoesNotExist"}]}
    site.install(VALUES | {"webhook": {"namespaceSelector": labels}})
    start_a_worker(site)

    def label_the_namespace(value):
        plane.call("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": {"ignored": value}}})

    def after(change):
        home = drain(site)
        change()
        until(lambda: not is_gated(site), "the gate to go", 30)
        plane.patch(o.node(home), {"spec": {"unschedulable": None}})

    def recreate():
        until(lambda: is_mutating(plane))
        plane.delete(W0)
        until(lambda: annotation(plane.get(W0) or W0, "berth.dev/allocation"))

    after(lambda: plane.patch(W0, {"metadata": {"labels": {o.DATASET: None}}}))
    recreate()
    after(lambda: label_the_namespace("yes"))
    label_the_namespace(None)
    recreate()
    after(lambda: site.install(VALUES | {"config": {"placement": {"waitForNodeSeconds": 3600, "route": "none"}}}))
    until(lambda: not kept(site) and not site.figure("node-0"), "its label and bandwidth to go")


def test_an_install_that_cannot_start_blocks_nothing_and_says_so(site):
    plane = site.plane
    site.kubelet.images_pull = False
    site.helm("install", "berth", CHART, values=VALUES)
    until(
        lambda: (
            "only for"
            in str(
                plane.open("POST", "/api/v1/namespaces/default/pods?dryRun=All", o.pod(priorityClassName="berth")).data
            )
        )
    )
    site.placed(plane.create(o.worker("early")))
    assert report(site, "status", status=1)["conditions"][0].startswith("not_started")

    site.kubelet.images_pull = True
    site.settle()
    assert not plane.find("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/berth-not-started")
    until(lambda: is_mutating(plane))
    stop_berth(site)
    site.helm("upgrade", "berth", CHART, values=VALUES)
    with pytest.raises(Failure, match=r"required\.berth\.dev"):
        plane.create(o.worker("late"))


def test_a_worker_that_was_never_created_is_named_with_the_cause(site):
    plane = site.plane
    site.install(VALUES)
    until(lambda: state(site)["state"] == "Ready")
    quota = site.block_new_pods()
    workers = plane.create(o.statefulset(o.worker("w"), 2))
    plane.create(o.statefulset(o.pod("no-worker")))
    until(lambda: "exceeded quota" in str(state(site)["notCreated"]))
    found = report(site, "status")
    assert found["state"] == "Working" and [(row["name"], row["missing"]) for row in found["notCreated"]] == [("w", 2)]
    assert "StatefulSet default/w lacks 2 of 2" in site.shell("berth status")
    assert "exceeded quota: none" in site.shell("berth explain w-1")
    assert "no pod" in site.run("explain", "w-2", "--kubeconfig", plane.kubeconfig, status=2).stderr
    until(lambda: metrics(site).get(("berth_workers_missing", "default")) == 2)
    plane.delete(quota)
    plane.prompt_retry(workers)
    until(lambda: state(site)["state"] == "Ready" and ("berth_workers_missing", "default") not in metrics(site))
