"""The chart with a company's values, its tenants, and a bad config, on the real control plane."""

import json
import re

import pytest

from tests.harness import objects as o
from tests.harness.checker import annotation
from tests.harness.plane import WEBHOOKS, Failure
from tests.harness.processes import ROOT, until
from tests.harness.rig import is_mutating
from tests.harness.site import CHART, NAMESPACE

SMALL = {"drainSeconds": 1, "replicas": 1}
BAD = {o.LEVEL: "reclaimed-cores"}


def with_a_plug_in(plane):
    code = {"mine.py": (ROOT / "examples/plugin/berth_example_plugin.py").read_text()}
    plane.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": o.meta("code", NAMESPACE), "data": code})
    (name,) = re.findall(r"class (\w+)\(LevelExpander", code["mine.py"])
    return {
        "extraVolumes": [{"name": "code", "configMap": {"name": "code"}}],
        "extraVolumeMounts": [{"name": "code", "mountPath": "/plugins"}],
        "extraEnv": [{"name": "PYTHONPATH", "value": "/plugins"}],
        "config": {"qos": {"expanders": [{"name": f"mine:{name}", "options": {"taint": "cheap"}}]}},
    }


@pytest.mark.slow
def test_a_bad_config_fails_the_upgrade_and_a_plug_in_can_come_with_its_code(site):
    plane = site.plane
    site.install(SMALL | {"config": {"network": {"classIdSharedCores": 7}}})
    (old,) = site.kubelet.ready("server")
    bad = SMALL | {"config": {"qos": {"rules": [{"when": "object.spec.", "level": "shared_cores"}]}}}
    with pytest.raises(AssertionError, match="UPGRADE FAILED"):
        site.helm("upgrade", "berth", CHART, "--wait", "--timeout=12s", values=bad)
    assert any("qos.rules[0]: when" in pod.process.output() for pod in site.kubelet.history[-1:])

    first = old.process
    first.kill()
    until(lambda: old.process is not first and old.passes_probe() and is_mutating(plane), "the old replica to restart")
    assert annotation(site.placed(plane.create(o.worker())), o.Q + "netcls_id") == "7"

    site.helm("upgrade", "berth", CHART, "--wait", values=SMALL | with_a_plug_in(plane))
    site.settle()
    spot = plane.create(o.worker("spot", tolerations=[{"key": "cheap", "operator": "Exists"}]), dry_run=True)
    assert annotation(spot, o.LEVEL) == "reclaimed_cores"


def account(plane, name, role, namespace=None):
    """A kubeconfig with this ClusterRole, in one namespace or in all."""
    plane.tool("kubectl", "create", "serviceaccount", name)
    scope = ["rolebinding", name, "-n", namespace] if namespace else ["clusterrolebinding", name]
    plane.tool("kubectl", "create", *scope, f"--clusterrole={role}", f"--serviceaccount=default:{name}")
    return "--kubeconfig", plane.write_kubeconfig(name, {"token": plane.token_for("default", name)})


def test_workloads_are_warned_and_reports_work_with_little_access(site):
    plane = site.plane
    rule = {"name": "batch", "match": {"labels": {"tier": "batch"}}, "level": "reclaimed_cores"}
    missed = site.placed(plane.create(o.pod("missed", "secret-team", {"tier": "batch"})))
    site.install(SMALL | {"config": {"qos": {"rules": [rule]}}})
    workloads = [
        o.workload(kind, o.pod("bad", annotations=BAD)) for kind in ("Deployment", "DaemonSet", "Job", "CronJob")
    ]
    for workload in workloads:
        assert "berth.dev" not in json.dumps(plane.create(workload, dry_run=True)["spec"])
        assert "its pods will be refused: unknown_level" in plane.warnings[0]
    with pytest.raises(Failure, match="only for Berth's own pods"):
        plane.create(o.pod(priorityClassName="berth"))
    calls = site.webhook_calls()
    plane.create(o.workload("Deployment", o.pod("plain")), dry_run=True)
    assert site.webhook_calls() == calls

    for number in range(3):
        site.placed(plane.create(o.worker(f"secret-{number}", "secret-team", mbps=100)))
    site.refused(plane.create(o.worker("mine", "tenant", labels={"tier": "batch"})), "anti-affinity")
    reader = account(plane, "reader", "berth-reports")
    for command, status in (("audit", 0), ("status", 0), ("repair", 0), ("plan --without=node-0", 1)):
        done = site.run(*command.split(), *reader, status=status)
        assert f"Config: ConfigMap {NAMESPACE}/berth" in done.stdout and plane.url in done.stdout and not done.stderr
    assert "qos-level: rule batch" in site.run("explain", "tenant/mine", *reader).stdout
    impact = json.loads(site.run("impact", *reader, "--all", "-o", "json").stdout)
    assert {name for row in impact["rules"] for name in row["pods"]} == {f"secret-team/{missed['metadata']['name']}"}

    said = site.run("explain", "tenant/mine", *account(plane, "tenant", "view", "tenant"))
    assert "an Exclusive worker needs a node with no other worker" in said.stdout
    assert "qos_level = reclaimed_cores" in said.stdout and "secret" not in said.stdout + said.stderr

    spec = {"hard": {f"requests.{o.BANDWIDTH}": "20k"}}
    quota = plane.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": o.meta("bandwidth", "my-team"), "spec": spec}
    )
    until(lambda: plane.get(quota)["status"].get("used"))
    plane.create(o.pod("within", "my-team", mbps=20000))
    with pytest.raises(Failure, match="exceeded quota"):
        plane.create(o.pod("beyond", "my-team", mbps=1))

    site.kubelet.images_pull = False
    site.kubelet.ready("server")[0].process.kill()
    for workload in workloads:
        plane.create(o.workload(workload["kind"], o.worker("down")), dry_run=True)


def test_a_companys_values_are_accepted_and_take_effect(site):
    plane = site.plane
    site.allow_privileged_pods()
    plane.call("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": {"berth": "yes"}}})
    not_last = {"nodeSelectorTerms": [{"matchExpressions": [o.is_in("kubernetes.io/hostname", "node-0", "node-1")]}]}
    values = {
        **SMALL,
        "commonLabels": {"team": "platform"},
        "extraArgs": ["--network-resource-plugin-class-id-shared-cores=9"],
        "initContainers": [o.container("prepare")],
        "affinity": {"nodeAffinity": {o.REQUIRED: not_last}},
        "topologySpreadConstraints": [{"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway"}],
        "hostNetwork": True,
        "ports": {"admission": 9443, "metrics": 9080},
        "podSecurityContext": {"runAsUser": None, "fsGroup": 5},
        "securityContext": {"readOnlyRootFilesystem": False},
        "serviceAccount": {"annotations": {"example.com/role": "berth"}},
        "webhook": {"namespaceSelector": {"matchLabels": {"berth": "yes"}}},
    }
    site.install(values)
    spec = site.kubelet.ready("server")[0].pod["spec"]
    assert spec["hostNetwork"] and spec["nodeName"] != "node-2" and spec["initContainers"][0]["name"] == "prepare"
    assert (
        spec["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"]["app.kubernetes.io/component"] == "server"
    )
    assert spec["securityContext"]["fsGroup"] == 5 and "runAsUser" not in spec["securityContext"]
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"] is False
    assert plane.find(f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/berth")["metadata"]["annotations"][
        "example.com/role"
    ]
    assert plane.find(f"{WEBHOOKS}/berth")["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"

    assert o.APPLIED not in json.dumps(plane.create(o.worker(namespace="unlabelled"), dry_run=True))
    assert annotation(site.placed(plane.create(o.pod(mbps=1))), o.Q + "netcls_id") == "9"

    level = plane.find("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/workload-high")
    answer = plane.open("GET", "/api/v1/nodes", token=plane.token_for(NAMESPACE, "berth"))
    assert answer.headers["X-Kubernetes-PF-PriorityLevel-UID"] == level["metadata"]["uid"]
