"""The values that a company's cluster needs, as they are rendered."""

import json
import shutil

import pytest

from tests.chart.test_rendering import EVERYTHING
from tests.harness.site import CHART, render
from webhook import __version__

DIGEST = "sha256:" + "a" * 64


def pods(rendered):
    found = (obj["spec"]["template"] for (kind, _), obj in rendered.items() if kind in ("Deployment", "DaemonSet"))
    return {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod for pod in found}


def test_common_labels_are_on_everything_and_change_no_selector():
    values = {"commonLabels": {"team": "a", "app.kubernetes.io/name": "x"}, "podLabels": {"mesh": "off"}}
    plain, rendered = render(EVERYTHING), render(EVERYTHING | values)
    for obj in [*rendered.values(), *pods(rendered).values()]:
        assert {"team": "a", "app.kubernetes.io/name": "berth"}.items() <= obj["metadata"]["labels"].items()
        assert ("mesh" in obj["metadata"]["labels"]) == ("kind" not in obj)
    for key, obj in rendered.items():
        assert obj.get("spec", {}).get("selector") == plain[key].get("spec", {}).get("selector")


@pytest.mark.parametrize(
    ("image", "registry", "expected"),
    [
        ({}, "mirror.test:5000/", f"mirror.test:5000/berth:{__version__}"),
        ({"repository": "old.test/team/berth", "tag": "1"}, "mirror.test", "mirror.test/team/berth:1"),
        ({"repository": "team/berth", "digest": DIGEST}, "mirror.test", f"mirror.test/team/berth@{DIGEST}"),
    ],
)
def test_the_registry_and_the_digest(image, registry, expected):
    found = pods(render(EVERYTHING | {"image": image, "global": {"imageRegistry": registry}}))
    images = {name: pod["spec"]["containers"][0]["image"] for name, pod in found.items()}
    assert images == {"server": expected, "agent": expected}


@pytest.mark.parametrize("helm", ["helm", "helm3"])
@pytest.mark.parametrize("context", [None, {"runAsUser": None, "runAsGroup": None}])
def test_the_fixed_user_can_be_removed(helm, context):
    assert json.dumps(pods(render(EVERYTHING, helm=helm))).count('"runAsUser": 65532') == 2
    text = json.dumps(pods(render(EVERYTHING | {"podSecurityContext": context}, helm=helm)))
    assert "runAsUser" not in text and "runAsGroup" not in text and text.count('"runAsNonRoot": true') == 2


@pytest.mark.parametrize("helm", ["helm", "helm3"])
def test_it_works_as_a_subchart(helm, tmp_path):
    shutil.copytree(CHART, tmp_path / "charts" / "berth")
    dependency = {"name": "berth", "version": "*", "condition": "berth.enabled"}
    (tmp_path / "Chart.yaml").write_text(
        json.dumps({"apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": [dependency]})
    )
    values = {"enabled": True, "fullnameOverride": "guard", "podSecurityContext": {"runAsUser": None}}
    rendered = render({"berth": values, "global": {"imageRegistry": "m.test", "other": 1}}, helm=helm, chart=tmp_path)
    assert all(name.startswith("guard") for _, name in rendered)
    server = pods(rendered)["server"]["spec"]
    assert server["containers"][0]["image"].startswith("m.test/") and "runAsUser" not in server["securityContext"]
    assert (
        render({"berth": {"enabled": False}}, helm=helm, chart=tmp_path) == render({"enabled": False}, helm=helm) == {}
    )


def test_a_dollar_sign_in_the_config_is_safe_from_the_kubelets_expansion():
    config = {"qos": {"rules": [{"when": "object.metadata.name == '$(HOME)$$'", "level": "shared_cores"}]}}
    (variable,) = pods(render({"config": config}))["server"]["spec"]["containers"][0]["env"]
    assert "$" not in variable["value"] and json.loads(variable["value"])["qos"] == config["qos"]


def test_the_agent_has_more_rights_only_when_enforcing():
    def rights(**agent):
        rendered = render({"agent": agent})
        spec = rendered["DaemonSet", "berth-agent"]["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        assert not container["securityContext"].get("privileged") and not spec.get("hostPID")
        assert all(mount["readOnly"] for mount in container.get("volumeMounts", ()))
        return (
            container["securityContext"]["capabilities"],
            [volume["hostPath"]["path"] for volume in spec.get("volumes", ()) if "hostPath" in volume],
            [name for rule in rendered["ClusterRole", "berth-agent"]["rules"] for name in rule["resources"]],
        )

    assert rights(enabled=True) == ({"drop": ["ALL"]}, ["/sys/fs/cgroup"], ["nodes", "pods"])
    assert rights(enforce=True) == ({"drop": ["ALL"], "add": ["NET_ADMIN"]}, ["/sys/fs/cgroup"], ["nodes", "pods"])
    assert ("PodMonitor", "berth-agent") in render({"agent": {"enforce": True}, "monitoring": {"serviceMonitor": True}})


@pytest.mark.parametrize(
    ("values", "ports"),
    [({}, []), ({"serviceMonitor": True}, [9717]), ({"serviceMonitor": True, "port": 0}, []), ({"port": 99}, [99])],
)
def test_the_agent_opens_a_port_only_if_asked(values, ports):
    agent = {"enforce": True} | ({"metricsPort": values["port"]} if "port" in values else {})
    rendered = render({"agent": agent, "monitoring": {"serviceMonitor": "serviceMonitor" in values}})
    (container,) = pods(rendered)["agent"]["spec"]["containers"]
    assert [port["containerPort"] for port in container.get("ports", ())] == ports
    assert f"--metrics-port={sum(ports)}" in container["args"]


@pytest.mark.parametrize(("name", "text"), [("null", "123"), ("true", "1e3"), ("no", "a: b #c")])
def test_text_in_values_stays_text(name, text):
    def rendered(name, text):
        values = EVERYTHING | {
            "fullnameOverride": name,
            "priorityClassName": text,
            "image": {"repository": text, "tag": text},
            "agent": {"enforce": True, "include": [text]},
            "certificates": {"mode": "secret", "secretName": text, "clientName": text},
            "flowSchema": {"priorityLevel": text},
            "podLabels": {"a": text},
            "monitoring": EVERYTHING["monitoring"] | {"runbookUrl": text},
        }
        return json.dumps(sorted(json.dumps(obj) for obj in render(values).values()))

    assert rendered(name, text) == rendered("nnnnn", "TEXT").replace("nnnnn", name).replace("TEXT", text)
