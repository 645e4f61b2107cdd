"""What the chart renders, with no cluster."""

import json
import re
import subprocess

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest

from tests.harness.berth import Server, scheduler_config
from tests.harness.processes import ROOT
from tests.harness.programs import promtool
from tests.harness.site import CHART, render, template
from webhook import __version__
from webhook.agent.enforcer import Reading
from webhook.agent.metrics import AgentMetrics

EVERYTHING = {
    "agent": {"enabled": True},
    "networkPolicy": {"enabled": True},
    "certificates": {"mode": "certManager"},
    "webhook": {"annotations": {"example.com/a": "b: c"}},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "x"}},
    "config": yaml.safe_load((ROOT / "examples" / "config.yaml").read_text()),
}


def test_helm_3_and_4_render_the_same_and_only_the_cleanup_is_a_hook():
    rendered = render(EVERYTHING)
    assert json.dumps(rendered[key := ("MutatingWebhookConfiguration", "berth")]) == json.dumps(
        render(EVERYTHING, helm="helm3")[key]
    )
    assert rendered.keys() == render(EVERYTHING, helm="helm3").keys()
    assert rendered[key]["metadata"]["annotations"] == {"example.com/a": "b: c", "admissions.enforcer/disabled": "true"}
    assert rendered["ServiceMonitor", "berth"]["metadata"]["labels"]["release"] == "x"
    assert {name for (_, name), obj in rendered.items() if "helm.sh/hook" in json.dumps(obj)} == {"berth-cleanup"}
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_with_cert_manager_the_pods_mount_what_it_issues():
    rendered = render(EVERYTHING)
    volumes = rendered["Deployment", "berth"]["spec"]["template"]["spec"]["volumes"]
    assert volumes[1]["secret"]["secretName"] == rendered["Certificate", "berth-server"]["spec"]["secretName"]
    assert rendered["Certificate", "berth-server"]["spec"]["dnsNames"] == ["berth.berth-system.svc"]


@pytest.mark.parametrize("network", [{}, {"advertise": True}])
def test_the_schedulers_config_is_the_one_that_berth_prints(network, tmp_path):
    rendered = render({"config": {"placement": {"route": "resource"}, "network": network}})
    (config := tmp_path / "config.yaml").write_text(rendered["ConfigMap", "berth"]["data"]["config.yaml"])
    text = rendered["ConfigMap", "berth-scheduler"]["data"]["scheduler.yaml"]
    ours = yaml.safe_load(text)
    assert ours == scheduler_config("https://berth.berth-system.svc:8444", "/etc/berth/client", "--config", config)
    by_address = scheduler_config("https://10.96.0.9:8444", "/etc/berth/client", "--config", config)
    assert [each["tlsConfig"] for each in by_address["extenders"]] == [each["tlsConfig"] for each in ours["extenders"]]
    assert ours["extenders"][1]["managedResources"][0]["ignoredByScheduler"] == (not network)


@pytest.mark.parametrize(
    ("placement", "webhook"),
    [
        ({}, True),
        ({"bindingWebhook": False}, True),
        ({"route": "resource"}, True),
        ({"route": "resource", "bindingWebhook": False}, False),
        ({"route": "none"}, False),
    ],
)
def test_each_route_gets_the_parts_that_it_needs(placement, webhook):
    rendered = render({"config": {"placement": placement}})
    paths = {
        hook["clientConfig"]["service"]["path"]
        for hook in rendered["MutatingWebhookConfiguration", "berth"]["webhooks"]
    }
    assert [name for kind, name in rendered if kind in ("Deployment", "DaemonSet")] == ["berth"]
    assert ("/binding" in paths) == (("ValidatingAdmissionPolicy", "berth-claims") in rendered) == webhook
    assert ("nodes/status" in json.dumps(rendered["ClusterRole", "berth"])) == (
        ("ValidatingAdmissionPolicy", "berth-nodes") in rendered
    )


@pytest.mark.parametrize("helm", ["helm", "helm3"])
@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 2}, "replica"),
        ({"config": {"placement": {"route": "magic"}}}, "route"),
        ({"config": {"qos": {"rulez": []}}}, "rulez"),
        ({"config": {"network": {"egressCapacityRate": 2}}}, "egressCapacityRate"),
        ({"certificates": {"mode": "secret"}}, "ecretName"),
        ({"previousRoute": ""}, "previousRoute: Berth no longer runs a scheduler"),
        ({"scheduler": {"replicas": 1}}, "scheduler: Berth no longer runs a scheduler"),
        ({"config": {"placement": {"route": "schedulerName"}}}, "route=schedulerName: Berth no longer runs"),
        ({"config": {"placement": {"schedulerName": "a"}}}, "schedulerName: Berth no longer runs"),
    ],
)
def test_a_bad_value_is_named(helm, values, named):
    done = template(values, helm)
    assert done.returncode and named in done.stderr


def test_alerts_and_the_dashboard_name_only_real_metrics_and_sections(tmp_path, certs):
    rendered = render(EVERYTHING)
    rules = rendered["PrometheusRule", "berth"]["spec"]["groups"][0]["rules"]
    dashboard = json.loads(rendered["ConfigMap", "berth-dashboard"]["data"]["berth.json"])
    queries = [rule["expr"] for rule in rules] + [t["expr"] for panel in dashboard["panels"] for t in panel["targets"]]
    with Server(tmp_path, certs, "--objects=examples/cluster.yaml") as server:
        text = server.probe("/metrics").data.decode()
    agents = CollectorRegistry()
    agents.register(AgentMetrics("node", lambda: Reading({"v": 1})))
    text += generate_latest(agents).decode()
    exported = set(re.findall(r"^(?:# TYPE )?(berth_\w+)", text, re.M))
    assert set(re.findall(r"berth_\w+", " ".join(queries))) <= exported
    for values in re.findall(r'=~"([^"]+)"', " ".join(queries)):
        assert all(f'"{value}"' in text for value in values.split("|"))
    docs = (ROOT / "docs" / "troubleshooting.md").read_text()
    for rule in rules:
        assert rule["annotations"]["runbook_url"] == f"docs/troubleshooting.md#{rule['alert'].lower()}"
        assert f"### {rule['alert']}\n" in docs
    documented = set(re.findall(r"`(berth_\w+)", (ROOT / "docs" / "observing.md").read_text()))
    assert documented == set(re.findall(r"^# TYPE (berth_\w+)", text, re.M))


REQUESTS = 'berth_requests_total{route="bind",outcome="%s"}'
BUCKET = 'berth_request_duration_seconds_bucket{route="bind",le="%s"}'
# For each alert: its labels, series that must fire it, and series that must not.
ALERTS = {
    "BerthDown": ({}, {"berth_ready": "0x90"}, {"berth_ready": "1x90"}),
    "BerthGuaranteeBroken": (
        {"kind": "shared_node"},
        {'berth_audit_findings{kind="shared_node"}': "1x90"},
        {'berth_audit_findings{kind="missed_webhook"}': "1x90"},
    ),
    "BerthNodeClosed": (
        {"kind": "stale_claim"},
        {'berth_audit_findings{kind="stale_claim"}': "1x90"},
        {'berth_audit_findings{kind="stale_claim"}': "0x75 1x15"},
    ),
    "BerthPodsRefused": ({}, {"berth_pods_refused": "3x90"}, {"berth_pods_refused": "0x70 3x20"}),
    "BerthWorkerWaiting": (
        {},
        {"berth_worker_longest_wait_seconds": "0+60x90"},
        {"berth_worker_longest_wait_seconds": "600x90"},
    ),
    "BerthRequestsFailing": (
        {"route": "bind"},
        {REQUESTS % "error": "0+1x90", REQUESTS % "bound": "0+9x90"},
        {REQUESTS % "error": "0+1x90", REQUESTS % "refused": "0+99x90"},
    ),
    "BerthSlow": (
        {"route": "bind"},
        {BUCKET % 1: "0+1x90", BUCKET % 5: "0+9x90", BUCKET % "+Inf": "0+9x90"},
        {BUCKET % 1: "0+9x90", BUCKET % "+Inf": "0+9x90"},
    ),
    "BerthWorkersMissing": (
        {"namespace": "ml"},
        {'berth_workers_missing{namespace="ml"}': "2x90"},
        {'berth_workers_missing{namespace="ml"}': "2x5 0x85"},
    ),
    "BerthCacheStale": (
        {"resource": "pods"},
        {'berth_cache_age_seconds{resource="pods"}': "0+60x90"},
        {'berth_cache_age_seconds{resource="pods"}': "20x90"},
    ),
    "BerthCertificateExpiring": (
        {"certificate": "tls"},
        {'berth_certificate_expiry_timestamp_seconds{certificate="tls"}': "864000x90"},
        {'berth_certificate_expiry_timestamp_seconds{certificate="tls"}': "8640000x90"},
    ),
    "BerthConfigRejected": ({}, {"berth_config_valid": "0x90"}, {"berth_config_valid": "1x90"}),
    "BerthCannotWork": (
        {"part": "claims"},
        {'berth_errors{part="claims"}': "1x90"},
        {'berth_errors{part="claims"}': "0x77 1x13"},
    ),
    "BerthBandwidthNotDelivered": (
        {"node": "n"},
        {'berth_pod_guaranteed_mbps{node="n"}': "0x90", 'berth_pod_requested_mbps{node="n"}': "9x90"},
        {
            'berth_pod_guaranteed_mbps{node="n"}': "9x90",
            'berth_pod_requested_mbps{node="n"}': "9x90",
            'berth_agent_enforced{node="n"}': "1x90",
        },
    ),
    "BerthNodeWithoutInventory": (
        {},
        {'berth_audit_findings{kind="no_inventory"}': "1x90"},
        {'berth_audit_findings{kind="no_inventory"}': "0x84 1x6"},
    ),
    "BerthSwitchedOff": ({}, {"berth_switched_off": "1x90"}, {"berth_switched_off": "0x90"}),
    "BerthObserving": ({}, {"berth_observing": "1x90"}, {"berth_observing": "0x90"}),
}


def test_each_alert_fires_when_it_should_and_not_otherwise(tmp_path):
    if not (tool := promtool()):
        pytest.skip("promtool is not on PATH, and apt could not provide it")
    spec = render(EVERYTHING)["PrometheusRule", "berth"]["spec"]
    tests = []
    for rule in spec["groups"][0]["rules"]:
        labels, bad, good = ALERTS[rule["alert"]]
        firing = {"exp_labels": labels | rule["labels"], "exp_annotations": rule["annotations"]}
        for series, alerts in ((bad, [firing]), (good, [])):
            inputs = [{"series": name, "values": values} for name, values in series.items()]
            check = {"eval_time": "80m", "alertname": rule["alert"], "exp_alerts": alerts}
            tests.append({"interval": "1m", "input_series": inputs, "alert_rule_test": [check]})
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    done = subprocess.run([tool, "test", "rules", tmp_path / "test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_query_sums_a_namespaces_use_over_replicas():
    panels = json.loads(render(EVERYTHING)["ConfigMap", "berth-dashboard"]["data"]["berth.json"])["panels"]
    queries = " ".join(target["expr"] for panel in panels for target in panel["targets"])
    assert (
        re.findall(r"(\w+) by \([^)]*\) \(berth_namespace_", queries)
        == ["max"] * queries.count("berth_namespace_")
        != []
    )
