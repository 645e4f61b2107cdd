"""`berth check`, `berth impact`, and the config that the reports use."""

import json
import re

import pytest
import yaml

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.offline import admit, mutated
from tests.harness.processes import ROOT
from tests.harness.shared import CASES
from tests.process.test_commands import run

BAD = {o.LEVEL: "reclaimed-cores"}
RAY = f"""\
apiVersion: ray.io/v1
kind: RayCluster
metadata: {{name: ray}}
spec:
  workerGroupSpecs:
  - template:
      spec: {{containers: [{{name: fine}}]}}
  - template:
      metadata:
        annotations:
          note: a
          {o.LEVEL}: best
      spec: {{containers: [{{name: main}}]}}
"""
BAD_CONFIG = """\
placement:
  rout: binding
  holdSeconds: soon
qos:
  rules:
  - level: shared_cores
    when: object.spec.
  - levle: shared_cores
"""


def faults(*arguments, status):
    found = json.loads(run("check", *arguments, "-o", "json", status=status).stdout)["faults"]
    return [(fault["file"].rpartition("/")[2], fault["line"], fault["severity"]) for fault in found]


@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet", "Job", "CronJob"])
def test_a_workload_gets_its_pods_refusal_as_a_warning_and_no_patch(kind):
    workload = o.workload(kind, o.worker(annotations=BAD))
    verdict = admit(workload)
    assert verdict.outcome == "unchanged" and verdict.warnings[0].startswith("its pods will be refused: unknown_level")
    done = run("mutate", "-", "-o", "json", given=[workload])
    assert json.loads(done.stdout) == workload and all(warning in done.stderr for warning in verdict.warnings)
    assert admit(workload, config={"placement": {"mode": "observe"}}).warnings[0].startswith("observe mode")
    assert admit(o.workload(kind, o.pod(annotations={o.LEVEL: "shared_cores"}))).warnings == []
    assert "not checked" in admit(o.workload(kind, o.pod(labels={"a": 1}))).warnings[0]


def test_the_recorded_bad_workloads_are_caught():
    path = CASES / "faults" / "bad-workloads.yaml"
    assert faults(path, status=1) == [(path.name, 8, "refusal"), (path.name, 16, "refusal")]
    assert run("mutate", path).stderr.count("its pods will be refused") == 2


def test_check_finds_templates_at_any_depth_and_reports_every_fault_with_its_line(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "ray.yaml").write_text(f"# A comment.\n---\n{RAY}")
    (tmp_path / "list.json").write_text(json.dumps([o.pod(), o.statefulset(o.pod(annotations=BAD))], indent=1))
    (tmp_path / "values.yaml").write_text("replicas: 2\n")
    line = next(n for n, text in enumerate((tmp_path / "list.json").read_text().split("\n"), 1) if o.LEVEL in text)
    found = [("ray.yaml", 14, "refusal"), ("list.json", line, "refusal"), ("values.yaml", 1, "warning")]
    assert faults(tmp_path, status=1) == found
    assert (
        "ray.yaml:14: refusal: RayCluster ray, spec.workerGroupSpecs[1].template: unk"
        in run("check", tmp_path, status=1).stdout
    )

    (tmp_path / "x.yaml").write_text("kind: Pod\n\tc: d\n")
    (tmp_path / "y.yaml").write_text(f"{json.dumps(o.dataset(terms=['x']))}\n{json.dumps(o.pod(labels={'a': 1}))}")
    more = [("x.yaml", 2, "error"), ("y.yaml", 1, "error"), ("y.yaml", 2, "error")]
    assert faults(tmp_path, status=2) == found + more


def test_check_reports_every_fault_of_a_config_whether_in_a_file_or_in_values(tmp_path):
    (tmp_path / "c.yaml").write_text(BAD_CONFIG)
    (tmp_path / "v.yaml").write_text("replicas: 3\nconfig:\n" + re.sub(r"(?m)^(?=.)", "  ", BAD_CONFIG))
    assert faults("--config", tmp_path / "c.yaml", status=2) == [("c.yaml", line, "error") for line in (2, 3, 7, 8)]
    assert faults("--values", tmp_path / "v.yaml", status=2) == [("v.yaml", line, "error") for line in (4, 5, 9, 10)]
    (tmp_path / "c.yaml").write_text("qos:\n  expanders:\n  - name: absent\n")
    assert faults("--config", tmp_path / "c.yaml", status=2) == [("c.yaml", 3, "error")]
    assert faults("--values", "charts/berth/values.yaml", status=0) == []


def test_the_docs_recipe_applies_the_values_guards(tmp_path):
    recipe = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/checking.md").read_text(), re.S)[1]
    _, *arguments, folder = yaml.safe_load(recipe)["berth"]["steps"][-1]["run"].split()
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "pods.json").write_text(json.dumps([o.worker(namespace=n) for n in ("ml", "web", "tools")]))
    values = {"config": {"placement": {"namespaces": ["ml"]}}, "webhook": {"excludedNamespaces": ["tools"]}}
    (tmp_path / "values.json").write_text(json.dumps({"berth": values}))
    said = run(*arguments[:-1], tmp_path / "values.json", tmp_path / folder, status=1).stdout
    assert said.count(": refusal: ") == 1 and "web" in said


RULE = {"name": "batch", "match": {"namespaces": ["a", "b"]}, "level": "reclaimed_cores"}


def installed(config, namespace="berth-system"):
    labels = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "server"}
    data = {"config.yaml": json.dumps(config)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": o.meta("berth", namespace, labels), "data": data}


def ask(*arguments, given):
    return json.loads(run(*arguments, "--objects=-", "-o", "json", given=[o.node("n"), *given]).stdout)


def test_impact_sums_by_rule_and_namespace_what_is_not_already_so(tmp_path):
    config = {"qos": {"rules": [RULE]}, "placement": {"namespaces": ["ml"], "mode": "observe"}}
    enforcing = {"qos": config["qos"]}
    pods = [o.pod("old-0", "a"), o.pod("old-1", "a"), o.pod("old", "b"), mutated(o.pod("new", "a"), config=enforcing)]
    pods += [o.pod("other"), o.worker("grabber"), o.worker("system", "kube-system"), mutated(o.worker("fine", "ml"))]
    result = ask("impact", "--all", given=[installed(config), *pods])
    assert (result["pods"], result["changed"], result["refused"]) == (8, 3, 1)
    assert [(row["effect"], row["pods"]) for row in result["rules"] if row["stage"] != "network"] == [
        ("refuse", ["default/grabber"]),
        ("change", ["a/old-0", "a/old-1"]),
        ("change", ["b/old"]),
    ]
    assert "pods" not in ask("impact", given=[installed(config), *pods])["rules"][0]

    (tmp_path / "none.yaml").write_text("{}")
    result = ask("impact", "--all", "--config", tmp_path / "none.yaml", given=[installed(config), pods[3]])
    assert [(row["stage"], row["pods"]) for row in result["rules"]] == [("recorded", ["a/new"])]


def test_reports_use_the_installed_config_but_not_a_tenants_copy():
    config = {"qos": {"rules": [RULE]}}
    pod = mutated(o.pod("p", "a"), config=config)
    said = ask("explain", "a/p", given=[pod, installed(config)])
    assert (said["config"], said["changes"][0]["why"]) == ("ConfigMap berth-system/berth", "rule batch")
    said = ask("explain", "a/p", given=[pod, installed(config, "tenant")])
    assert (said["config"], said["changes"][0]["stage"]) == ("the defaults", "recorded")
    assert "tenant" in ask("status", "--berth-namespace=tenant", given=[pod, installed(config, "tenant")])["config"]


def test_a_plug_in_that_only_the_server_has_is_named_as_not_checked():
    given = [o.node("n"), o.pod(), installed({"qos": {"expanders": [{"name": "absent"}]}})]
    assert "not checked: what plug-ins change" in run("explain", "app", "--objects=-", given=given).stderr


@pytest.mark.parametrize("name", ["os:mkdir", "mine:mkdir", "mine:Maker"])
def test_a_config_calls_no_function_and_no_class_but_an_expanders(tmp_path, name):
    made, imported = tmp_path / "made", tmp_path / "imported"
    (tmp_path / "mine.py").write_text(
        f"from os import mkdir\nopen({str(imported)!r}, 'w')\nclass Maker:\n  def __init__(self, path): mkdir(path)"
    )
    config = {"qos": {"expanders": [{"name": name, "options": {"path": str(made)}}]}}
    snapshot = [o.node("n"), o.pod(), installed(config)]
    for stem, content in (("snapshot", snapshot), ("pod", o.worker()), ("values", {"config": config})):
        (tmp_path / f"{stem}.json").write_text(json.dumps(content))

    def ask(*arguments):
        return berth(*arguments, env={"PYTHONPATH": str(tmp_path)})

    pod = tmp_path / "pod.json"
    for command in (["plan", "-f", pod], ["explain", "app"], ["check", pod], ["impact"]):
        said = ask(*command, f"--objects={tmp_path}/snapshot.json").stderr
        assert "not checked: what plug-ins change" in said and "--config" in said
    assert not imported.exists(), "a config that was found imports nothing"
    assert "qos.expanders[0]" in ask("check", f"--values={tmp_path}/values.json").stderr
    assert not made.exists() and imported.exists() == name.startswith("mine")


@pytest.mark.parametrize("values", [{"previousRoute": ""}, {"berth": {"config": {}, "scheduler": {"replicas": 1}}}])
def test_check_says_what_to_do_about_removed_values(tmp_path, values):
    (tmp_path / "values.json").write_text(json.dumps(values))
    assert "remove this setting" in run("check", "--values", tmp_path / "values.json", status=2).stderr


@pytest.mark.parametrize("command", ["explain", "status", "audit", "plan", "repair", "check", "impact", "mutate"])
def test_a_commands_own_options_fit_on_a_screen(command):
    own, network = berth(command, "--help", env={"COLUMNS": "120"}).stdout.split("Katalyst's network flags:")
    assert len(own.splitlines()) <= 30 and "--network-resource" not in own
    assert len(re.findall(r"(?m)^  --", network)) == 17


def test_check_applies_the_policy_of_a_namespace_among_the_files(offline):
    config = {"policies": {"batch": {"placements": ["Shared"]}}}
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": o.meta("default", labels={"berth.dev/policy": "batch"}),
    }
    assert "placement_forbidden" in offline.text("check", given=[o.runtime(), namespace], config=config, status=1)
    assert "not found, so no policy was applied" in offline.text("check", given=[o.worker()], config=config)


def test_another_tools_file_in_a_folder_is_skipped_unless_it_is_named(tmp_path):
    (tmp_path / "pod.json").write_text(json.dumps(o.pod()))
    (tmp_path / "mkdocs.yml").write_text(
        "site_name: Ours\nemoji_index: !!python/name:material.extensions.emoji.twemoji\n"
    )
    assert faults(tmp_path, status=0) == [("mkdocs.yml", 2, "warning")]
    assert faults(tmp_path / "mkdocs.yml", status=2) == [("mkdocs.yml", 2, "error")]
