"""The unchanged chart, from install to removal."""

import base64
import itertools
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import urllib3
import yaml

from tests.harness import objects as o
from tests.harness.checker import annotation, failed_by_a_starting_kubelet, node_of
from tests.harness.kubelet import project
from tests.harness.offline import affinity
from tests.harness.plane import WEBHOOKS, Failure
from tests.harness.processes import until
from tests.harness.rig import is_mutating
from tests.harness.site import NAMESPACE

STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/berth"
QUICK = {"drainSeconds": 3}
SMALL = {**QUICK, "replicas": 1}


@contextmanager
def steady_creation(site):
    """Workers are created, placed and deleted throughout, and no call to Berth may fail."""
    done, numbers = threading.Event(), itertools.count()
    site.plane.namespace("churn")

    def churn():
        while not done.is_set() and (number := next(numbers)) < 20_000:
            pod = site.plane.create(o.worker(f"churn-{number}", "churn", "Shared"))
            assert o.APPLIED in pod["metadata"]["annotations"]
            site.plane.delete(site.placed(pod, seconds=90))
            done.wait(0.4)

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(churn) for _ in range(2)]
        try:
            yield
        finally:
            done.set()
    assert [each.result() for each in running] == [None, None]
    assert next(numbers) > 20
    assert not site.webhook_calls("apiserver_admission_webhook_fail_open_count")


def served_by_all(site):
    wanted = ssl.PEM_cert_to_DER_cert(
        base64.b64decode(site.secret()["data"]["tls.crt"]).decode().split("-\n-")[0] + "-"
    )
    served = (ssl.get_server_certificate((pod.address, pod.port("admission"))) for pod in site.kubelet.ready("server"))
    return {ssl.PEM_cert_to_DER_cert(each) for each in served} == {wanted}


def bundles(site):
    return {hook["clientConfig"].get("caBundle") for hook in site.plane.find(f"{WEBHOOKS}/berth")["webhooks"]}


@pytest.mark.slow
def test_pods_are_placed_and_no_call_fails_through_an_upgrade_a_restart_and_a_new_ca(site):
    plane = site.plane
    site.install()
    exclusive = site.placed(plane.create(o.worker()))
    assert annotation(site.placed(plane.create(o.pod(mbps=1000))), o.Q + "inet_addr") == "192.0.2.1"
    assert annotation(exclusive, o.LEVEL) == "shared_cores"
    first = site.secret()["data"]

    with steady_creation(site):
        site.install({**QUICK, "config": {"network": {"classIdSharedCores": 7}}})
        assert annotation(plane.create(o.worker("probe"), dry_run=True), o.Q + "netcls_id") == "7"
        assert site.secret()["data"] == first and bundles(site) == {first["ca.crt"]}

        plane.tool("kubectl", "-n", NAMESPACE, "rollout", "restart", "deployment/berth")
        site.settle()

        site.follow("Renewing the CA")
        until(lambda: bundles(site) != {first["ca.crt"]} and served_by_all(site), "the new certificate to be served")
    renewed = site.secret()["data"]
    assert all(renewed[name] != first[name] for name in ("ca.crt", "ca.key", "tls.crt", "client.crt"))
    assert bundles(site) == {renewed["ca.crt"]}

    configuration = plane.find(f"{WEBHOOKS}/berth")
    for hook in configuration["webhooks"]:
        del hook["clientConfig"]["caBundle"]
    plane.call("PUT", f"{WEBHOOKS}/berth", configuration)
    until(lambda: bundles(site) == {renewed["ca.crt"]}, "the caBundle to be repaired")


def test_with_every_replica_down_nothing_else_is_blocked_and_the_switch_works(site):
    plane = site.plane
    notes = site.install(SMALL, helm="helm3")
    held = o.worker("held", mode="Shared")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    site.placed(plane.create(held))
    workers = plane.create(o.statefulset(o.worker("set", mode="Shared"), replicas=2))
    until(lambda: len([pod for pod in plane.items("/api/v1/namespaces/default/pods") if node_of(pod)]) == 3)

    site.kubelet.images_pull = False
    for pod in site.kubelet.ready("server"):
        pod.process.kill()
    with pytest.raises(Failure, match=r"required\.berth\.dev"):
        plane.create(o.worker("blocked"))
    site.placed(plane.create(o.pod("ordinary")))
    site.placed(plane.create(o.pod("ours-but-optional", annotations={o.LEVEL: "reclaimed_cores"})))
    plane.create(o.worker("exempt", "kube-system"), dry_run=True)
    plane.delete(held)
    plane.patch(held, {"metadata": {"finalizers": None}})
    assert plane.get(held) is None
    plane.patch(workers, {"spec": {"replicas": 1}})
    until(lambda: "deletionTimestamp" in plane.get(o.pod("set-1"))["metadata"])

    off, on = (line.strip() for line in notes.splitlines() if "clusterrolebinding" in line)
    site.follow("Turning Berth off")
    assert plane.tool("kubectl", *off.split()[1:], check=False).stderr.strip().endswith("already exists")
    site.helm(
        "upgrade", "berth", "charts/berth", "--reset-then-reuse-values", helm="helm3"
    )  # As a tool that heals drift would.
    until(lambda: plane.open("POST", "/api/v1/namespaces/default/pods", o.worker("free", mode="Shared")).status == 201)
    assert not annotation(site.placed(plane.get(o.pod("free"))), o.APPLIED)

    plane.tool("kubectl", "-n", NAMESPACE, "delete", "pods", "-l", "app.kubernetes.io/component=server", "--wait=false")
    site.kubelet.images_pull = True
    site.settle()
    assert "switched_off" in site.run("status", "--kubeconfig", plane.kubeconfig, status=1).stdout
    probes = f"http://{site.kubelet.ready('server')[0].address}:8080"
    until(lambda: "switched_off" in urllib3.request("GET", f"{probes}/status").data.decode())
    assert b"\nberth_switched_off 1" in urllib3.request("GET", f"{probes}/metrics").data
    site.shell(on)
    until(lambda: is_mutating(plane), "Berth to start again, though it fails closed")
    assert not site.forbidden()
    site.uninstalled = True
    site.helm("uninstall", "berth", helm="helm3")
    assert not plane.items(WEBHOOKS)


@pytest.mark.slow
def test_adopting_disturbs_no_worker_and_removing_strands_no_pod(site):
    plane = site.plane

    def identities():
        return {
            p["metadata"]["name"]: (p["metadata"]["uid"], node_of(p))
            for p in plane.items("/api/v1/namespaces/old/pods")
        }

    old = plane.create(
        o.statefulset(o.worker("old", "old", affinity={"podAntiAffinity": {o.REQUIRED: [o.FLUID_TERM]}}), 2)
    )
    until(lambda: sum(bool(node) for _, node in identities().values()) == 2)
    before = identities()

    site.install({**SMALL, "config": {"placement": {"mode": "observe"}}})
    bad = o.worker("watched", annotations={o.LEVEL: "nonsense"})
    until(lambda: plane.create(bad, dry_run=True) and any("would refuse: unknown_level" in w for w in plane.warnings))
    assert not affinity(plane.create(o.worker("watched"), dry_run=True))
    assert any("would change: placement" in warning for warning in plane.warnings)

    site.install(SMALL)
    plane.patch(old, {"metadata": {"labels": {"touched": "yes"}}})
    new = plane.create(o.statefulset(o.worker("new", mode="Shared", mbps=9000), 2))
    until(lambda: sorted(bool(node_of(pod)) for pod in plane.items("/api/v1/namespaces/default/pods")) == [False, True])

    mark, startup = "karpenter.sh/do-not-disrupt", {"key": STARTUP_TAINT, "effect": "NoSchedule"}
    site.kubelet.images_pull = False  # So that the removal finds what a stopped Berth leaves behind.
    for pod in site.kubelet.ready("server"):
        pod.process.kill()
    protected = {mark: "true", "berth.dev/protected": json.dumps({"v": 1, "annotations": [mark]})}
    protected |= {(other := "cluster-autoscaler.kubernetes.io/scale-down-disabled"): None}
    theirs = {mark: "true", other: None, "berth.dev/protected": None}
    plane.patch(o.node("node-0"), {"metadata": {"annotations": protected, "labels": {"berth.dev/kept": "true"}}})
    plane.patch(o.node("node-1"), {"metadata": {"annotations": theirs}, "spec": {"taints": [startup]}})

    site.remove()
    nodes = plane.items("/api/v1/nodes")
    assert [sorted(node["metadata"]["annotations"].keys() - {"berth.dev/nics"}) for node in nodes] == [[], [mark], []]
    assert "berth" not in json.dumps([(node["metadata"]["labels"], node["spec"]) for node in nodes])
    assert not any(failed_by_a_starting_kubelet(node, plane.pods()) for node in nodes)
    assert identities() == before
    assert [plane.get(each)["spec"]["template"] for each in (old, new)] == [
        each["spec"]["template"] for each in (old, new)
    ]
    assert not plane.items(WEBHOOKS) and not plane.items(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")
    assert "berth" not in json.dumps(plane.items("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"))


def test_the_route_resource_with_certificates_of_ones_own(site):
    plane, folder = site.plane, site.dir / "own"
    site.run("certs", "generate", "--out", folder, "--host", f"berth.{NAMESPACE}.svc")
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    data = {name: base64.b64encode(files[name]).decode() for name in ("ca.crt", "tls.crt", "tls.key")}
    plane.create({"apiVersion": "v1", "kind": "Secret", "metadata": o.meta("mine", NAMESPACE), "data": data})
    site.install(
        {
            **SMALL,
            "certificates": {"mode": "secret", "secretName": "mine"},
            "config": {"placement": {"route": "resource"}},
        }
    )

    project(site.dir / "client", files)
    given = plane.find(f"/api/v1/namespaces/{NAMESPACE}/configmaps/berth-scheduler")["data"]["scheduler.yaml"]
    site.cluster_scheduler.kill()
    plane.scheduler(site.kubelet.resolve(yaml.safe_load(given.replace("/etc/berth", str(site.dir)))))
    pod = site.placed(plane.create(o.worker(mbps=9000)))
    assert (pod["spec"]["schedulerName"], annotation(pod, o.Q + "nic_name")) == ("default-scheduler", "eth0")

    plane.create(o.statefulset(o.worker("too-big", mbps=9001)))
    waiting = site.refused(until(lambda: plane.get(o.pod("too-big-0"))))
    site.remove()
    until(
        lambda: (
            (pod := plane.get(waiting))
            and "berth.dev/placement" not in pod["spec"]["containers"][0]["resources"]["limits"]
        )
    )


def test_the_route_none(site):
    site.install({**SMALL, "config": {"placement": {"route": "none"}}})
    pods = [site.placed(site.plane.create(o.worker(namespace=f"team-{n}"))) for n in range(3)]
    assert len(set(map(node_of, pods))) == 3 and {pod["spec"]["schedulerName"] for pod in pods} == {"default-scheduler"}
    site.refused(site.plane.create(o.worker(namespace="team-3")), "anti-affinity")
    site.remove()
