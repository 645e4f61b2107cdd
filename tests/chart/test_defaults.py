"""A new installation by the README's command, with no values."""

import json
import re

import pytest
import urllib3

from tests.chart.test_tenants import Team, refusal
from tests.harness import objects as o
from tests.harness.checker import Checker, node_of
from tests.harness.kubelet import Kubelet
from tests.harness.processes import ROOT, until
from tests.harness.rig import is_mutating
from tests.harness.site import CHART, NAMESPACE, new_site

GUARDED = {
    "level_forbidden": {o.LEVEL: "system_cores"},
    "class_id_forbidden": {o.K + "net_class_id": "7"},
    "oom_priority_forbidden": {o.K + "memory_enhancement": r'{"oom\u005fpriority": "300"}'},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory, certs):
    with new_site(tmp_path_factory.mktemp("site"), certs, audit=True) as site:
        site.nodes(6)
        site.plane.scheduler()
        site.kubelet = site.enter_context(Kubelet(site.plane, NAMESPACE, site.dir))
        (command,) = re.findall(r"(?m)^helm install .*", (ROOT / "README.md").read_text())
        assert "--set" not in command and "--values" not in command
        site.shell(re.sub(r"oci://\S+", str(CHART), command))
        site.settle()
        until(lambda: is_mutating(site.plane))
        site.team = Team(site.plane, "team")
        yield site
        assert not site.forbidden()


def test_its_only_pods_are_two_servers_that_pass_the_restricted_profile(site):
    labels = site.plane.find(f"/api/v1/namespaces/{NAMESPACE}")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    assert len(site.plane.items(f"/api/v1/namespaces/{NAMESPACE}/pods")) == len(site.kubelet.ready("server")) == 2
    assert site.plane.find("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/berth")


def test_exclusive_workers_of_three_namespaces_each_get_a_node_in_a_burst(site):
    with Checker(site.plane) as checker:
        pods = site.plane.create_all([o.worker(f"w-{n}", f"burst-{n % 3}") for n in range(6)])
        assert len({node_of(site.placed(pod)) for pod in pods}) == 6
    assert not checker.violations and site.webhook_calls()["binding"] >= 6


def test_a_bandwidth_pod_is_told_to_turn_on_the_agent(site):
    plane = site.plane
    for obj in (o.workload("Deployment", o.pod(mbps=10), 0), o.statefulset(o.pod(mbps=10), 0), o.pod(mbps=10)):
        plane.create(obj)
        assert "agent.enforce" in "".join(plane.warnings)
    flags = "--kubeconfig", plane.kubeconfig, "-o", "json"
    status = json.loads(site.run("status", *flags, status=1).stdout)
    assert status["state"] == "Error" and "agent.enforce" in status["conditions"][0]
    assert "agent.enforce" in json.loads(site.run("explain", "app", *flags).stdout)["conclusion"]
    plane.delete(obj)


def test_the_open_port_names_no_pod(site):
    plane, probes = site.plane, f"http://{site.kubelet.ready('server')[0].address}:8080"
    pods = plane.create_all([o.worker(f"secret-{n}", "kube-system", nodeName="node-0") for n in range(2)])
    until(lambda: b"shared_node: 1 found" in urllib3.request("GET", f"{probes}/status").data)
    assert not any(b"secret-" in urllib3.request("GET", probes + path).data for path in ("/status", "/metrics"))
    for pod in pods:
        plane.delete(pod)


def test_system_cores_and_own_class_ids_are_refused_also_where_a_required_policy_is_missing(site):
    team = site.team
    plain = team.create(o.pod("plain"))

    def check():
        for code, annotations in GUARDED.items():
            assert code in refusal(team.attempt, o.pod(annotations=annotations))
            assert code in refusal(team.patch, plain, {"metadata": {"annotations": annotations}})
        team.attempt(o.pod(annotations={o.LEVEL: "dedicated_cores"}))

    check()
    site.helm("upgrade", "berth", CHART, "--set=config.requirePolicy=true")
    until(lambda: "policy_required" in refusal(team.attempt, team.worker()))
    until(lambda: "annotations" not in team.attempt(o.pod(labels={"berth.dev/inject": "true"}))["metadata"])
    check()
