"""The commands, as a user runs them."""

import json
import re
import subprocess

import jsonpatch
import pytest
import yaml

from tests.harness import objects as o
from tests.harness.berth import berth, on_a_terminal, scheduler_config
from tests.harness.offline import affinity, annotations
from tests.harness.processes import ROOT, environment
from tests.harness.programs import program
from tests.unit.test_files import SCALARS, values
from webhook.domain.errors import BadInput
from webhook.domain.selectors import parse_selector
from webhook.files.documents import to_yaml

OTHER = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"y": "on", "when": "2024-01-02"}}
CLUSTER = "--objects", "examples/cluster.yaml"


def run(*arguments, given=(), status=0):
    done = berth(*arguments, stdin="\n".join(map(json.dumps, given)).encode())
    assert done.returncode == status, done.stderr
    assert status == 0 or arguments[0] != "mutate" or done.stdout == "", "no partial output"
    return done


def test_mutate_sits_in_a_pipe_and_undo_reverses_it():
    given = [OTHER, o.dataset(mode="Shared"), o.statefulset(o.worker(mode=None))]
    text = run("mutate", "-", given=given).stdout
    other, _, workers = yaml.safe_load_all(text)
    assert other == OTHER and o.PREFERRED in affinity(workers)["podAntiAffinity"]
    undone = berth("mutate", "-", "--undo", "--output", "json", stdin=text.encode())
    assert json.loads(undone.stdout) == {"apiVersion": "v1", "kind": "List", "items": given}


def test_the_four_outputs_agree():
    outputs = {
        form: run("mutate", "-", "-o", form, given=[o.worker()]).stdout for form in ("yaml", "json", "patch", "diff")
    }
    result = json.loads(outputs["json"])
    assert result == yaml.safe_load(outputs["yaml"]) == jsonpatch.apply_patch(o.worker(), json.loads(outputs["patch"]))
    assert "\n+    berth.dev/claim: pending\n" in outputs["diff"]


def test_a_refusal_is_exit_1_and_users_text_stays_text():
    done = run("mutate", "-", given=[OTHER, o.pod("\x1b[2J", annotations={o.LEVEL: "\x1b[31m\n"})], status=1)
    assert "standard input: line 2" in done.stderr and "\x1b" not in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "given", "said"),
    [
        (["mutate", "examples/worker.yaml", "absent.yaml"], [], "absent.yaml: No such file"),
        (["mutate", "-"], [{**o.worker(), "kind": "POD "}], "did you mean Pod?"),
        (["audit", "--objects=-"], [{**o.node("n"), "apiVersion": "V1"}], "apiVersion is"),
        (["mutate", "webhook/pki"], [], "webhook/pki: the folder has no .yaml"),
        (["audit", "--objects=-"], [{"apiVersion": "v1", "kind": "Status", "message": "no"}], 'not a snapshot: "no"'),
        (["audit", "--objects=-"], [OTHER], "has no Node and no Pod"),
        (["status", "--objects=-"], [], "has no Node and no Pod"),
        (["status", *CLUSTER, "--context", "x"], [], "not both"),
        (["mutate", "-"], [OTHER, {"kind": "Pod"}], "line 2: apiVersion is missing"),
        (["mutate", "-"], [o.pod(labels={"a": 1})], "metadata.labels.a: must be a valid string"),
        (["mutate", "examples/worker.yaml", "--objects", "-"], [o.dataset(terms=["x"])], "Dataset: spec.nodeAffinity"),
        (["mutate", "examples/worker.yaml", "--kubeconfig", "README.md"], [], "README.md: no usable credentials"),
        (["status"], [], "give --kubeconfig, or --objects"),
        (["status", *CLUSTER, "--kubeconfig", "x"], [], "not both"),
        (["serve", *CLUSTER, "--address=127.0.0.1", "--metrics-port=0"], [], "--cert-dir is needed"),
        (
            ["serve", *CLUSTER, "--address=127.0.0.1", "--metrics-port=0", "--cert-dir=docs"],
            [],
            "docs/ca.crt: No such file",
        ),
        (["explain", "absent", *CLUSTER], [], 'no pod "absent"'),
        (["explain", "-f", "-", *CLUSTER], [OTHER], "no pod, and no workload"),
        (
            ["plan", "-f", "-", *CLUSTER],
            [{**o.dataset(), "metadata": {}}, o.pod()],
            "Dataset: metadata.name is missing",
        ),
        (["plan", "-f", "-", *CLUSTER], [o.with_cpu(o.pod(), "lots")], 'containers[0].resources.cpu: "lots" is not'),
        (["plan", "-f", "-", *CLUSTER], [o.statefulset(o.pod(), 10**9)], "1,000,000,000 replicas together"),
        (["plan", *CLUSTER], [], "give -f FILE"),
        (["repair", "--apply", *CLUSTER], [], "needs a live cluster"),
        (["check"], [], "give files or folders"),
        (["scheduler-config", "--url=http://x", "--cert-dir=."], [], "allowed: https://"),
        (["agent", "--once"], [], "--node is needed"),
    ],
)
def test_bad_input_is_exit_2_with_its_cause(arguments, given, said):
    assert said in run(*arguments, given=given, status=2).stderr


def test_certs_generate_keeps_keys_private_and_overwrites_only_when_forced(tmp_path):
    run("certs", "generate", "--out", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "ca.crt",
        "client.crt",
        "client.key",
        "tls.crt",
        "tls.key",
    ]
    assert (tmp_path / "tls.key").stat().st_mode & 0o077 == 0
    assert "--force" in run("certs", "generate", "--out", tmp_path, status=2).stderr
    run("certs", "generate", "--out", tmp_path, "--force")


@pytest.mark.parametrize("flags", [(), ("--route", "resource")])
def test_scheduler_config_is_safe(flags):
    config = scheduler_config("https://berth:8444", "/certs", *flags, "--kubeconfig", "/k")
    binder, scorer = config["extenders"]
    assert (config["profiles"], config["clientConnection"]["kubeconfig"]) == (
        [{"schedulerName": "default-scheduler"}],
        "/k",
    )
    assert (config["percentageOfNodesToScore"], config["podMaxBackoffSeconds"]) == (100, 4)
    assert (binder["ignorable"], binder["nodeCacheCapable"], binder["tlsConfig"]["caFile"]) == (
        False,
        True,
        "/certs/ca.crt",
    )
    assert binder["managedResources"][0]["name"] == "berth.dev/placement"
    assert "prioritizeVerb" not in binder and scorer["managedResources"][0]["name"] == o.BANDWIDTH


def test_explain_takes_any_workload_and_names_the_rule():
    template = o.statefulset(o.pod(labels={"tier": "offline"}))["spec"]
    job = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": o.meta("n", "batch"),
        "spec": {"jobTemplate": {"spec": template}},
    }
    said = json.loads(
        run("explain", "-f", "-", "--config=examples/config.yaml", *CLUSTER, "-o", "json", given=[job]).stdout
    )
    assert [(c["stage"], c["why"]) for c in said["changes"][:2]] == [
        ("qos-level", "rule offline"),
        ("qos-enhancements", "rule offline"),
    ]
    assert "would refuse" in run("explain", "-f", "-", *CLUSTER, given=[o.worker(mode="x")], status=1).stdout


def test_a_large_cluster_is_summarised_and_can_be_narrowed():
    cluster = [o.node(f"n{n}", [o.nic()], {"rack": str(n // 10)}) for n in range(100)]
    cluster += [o.worker(f"w{n}", f"team-{n % 50}", dataset="[red]x", nodeName=f"n{n}") for n in range(90)]
    whole, narrow, team = (
        run("status", "--objects=-", *flags, given=cluster).stdout
        for flags in ([], ["-l", "rack in (3)"], ["-n", "team-7"])
    )
    nodes, namespaces = whole.split("by namespace")
    assert "90 Exclusive" in nodes and len(nodes.splitlines()) < 25 and "team-0/[red]x" in nodes
    assert re.findall(r"^team-\d+ +- +(\d)", namespaces, re.M) == ["2"] * 10 and "and 40 more" in namespaces
    assert re.findall(r"^n\d+", narrow, re.M) == [f"n{n}" for n in range(30, 40)]
    assert re.findall(r"^n\d+", team, re.M) == ["n57", "n7"]


def test_selectors_are_read_as_kubectl_reads_them():
    holding = ["", "a", "!c", "a=1", "a==1, b", "a!=2", "c!=1", "a in (2, 1)", "c notin (1)", "b="]
    failing = ["c", "!a", "a=2", "a=1,c", "a!=1", "a notin (1)", "c in (1)"]
    assert [text for text in holding + failing if parse_selector(text).matches({"a": "1", "b": ""})] == holding
    with pytest.raises(BadInput):
        parse_selector("a b")


def test_colour_is_for_terminals_without_no_color():
    assert "\x1b[35m" in on_a_terminal("status", *CLUSTER, NO_COLOR="")
    assert not re.search(r"\x1b\[[\d;]*3\dm", on_a_terminal("status", *CLUSTER, NO_COLOR="1"))
    assert "\x1b" not in run("status", *CLUSTER).stdout
    odd = json.dumps(o.node("nœud")).encode()
    assert "n\\u0153ud" in berth("status", "--objects=-", stdin=odd, env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "#########." in berth("status", *CLUSTER, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_the_readme_shows_real_output():
    shown = re.findall(r"```console\n\$ berth (.*?)\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    assert len(shown) == 2
    for command, output in shown:
        assert run(*command.split()).stdout == output


def test_an_empty_file_earns_a_warning(tmp_path):
    (empty := tmp_path / "empty.yaml").touch()
    assert run("audit", *CLUSTER, "--objects", empty, "--config", empty).stderr.count("empty.yaml is empty") == 2


def test_kubectl_agrees_about_those_scalars():
    manifest = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a}\nspec:\n" + "".join(
        f"- {text}\n" for text in SCALARS
    )
    command = [program("kubectl"), "label", "--local", "-f", "-", "a=b", "-o", "json"]
    for text in (manifest, to_yaml(*values(manifest))):
        printed = subprocess.check_output(command, input=text.encode(), env=environment())
        assert json.dumps(json.loads(printed)["spec"]) == json.dumps(list(SCALARS.values()))


def test_a_flag_beats_its_variable_which_beats_the_file(tmp_path):
    (tmp_path / "c.yaml").write_text("network: {classIdSharedCores: 1}")

    def class_id(*flags, **env):
        done = berth(
            "mutate",
            "examples/worker.yaml",
            "-o",
            "json",
            *flags,
            env={"BERTH_CONFIG": str(tmp_path / "c.yaml"), **env},
        )
        return annotations(json.loads(done.stdout))[o.Q + "netcls_id"]

    variable = {"BERTH_NETWORK_RESOURCE_PLUGIN_CLASS_ID_SHARED_CORES": "2"}
    flags = "--network-resource-plugin-class-id-shared-cores=3", "--skip-network-state-corruption=true"
    assert [class_id(), class_id(**variable), class_id(*flags, **variable)] == ["1", "2", "3"]


@pytest.mark.parametrize("flag", ["", "=true", "=False", "=TRUE"])
def test_the_switch_takes_gos_form_and_never_swallows_a_file(flag):
    done = run(
        "mutate", f"--skip-network-state-corruption{flag}", "examples/worker.yaml", "-o", "patch", "-", given=[OTHER]
    )
    assert [bool(json.loads(line)) for line in done.stdout.splitlines()] == [True, False]


def test_a_repeatable_flag_replaces_its_variable_and_a_bad_variable_is_named():
    variable = {"BERTH_OBJECTS": "absent.yaml examples/cluster.yaml"}
    assert "absent.yaml" in berth("status", env=variable).stderr
    assert berth("status", *CLUSTER, env=variable).returncode == 0
    done = berth("serve", env={"BERTH_LOG_LEVEL": "warn"})
    assert done.returncode == 2 and "did you mean warning" in done.stderr


def test_a_block_at_the_end_of_a_file_gets_the_newline_that_kubectl_reads():
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata:\n  text: |\n    last"
    assert json.loads(berth("mutate", "-", "-o", "json", stdin=text.encode()).stdout)["data"]["text"] == "last\n"


def test_a_document_that_berth_does_not_change_passes_through_as_it_came():
    text = "# Keep this.\nkind:   ConfigMap  # And this.\napiVersion: 'v1'\nmetadata: {name: c}\n"
    output = berth("mutate", "-", stdin=f"{text}---\n{json.dumps(o.worker())}".encode()).stdout
    assert output.startswith(f"{text}---\n") and "berth.dev/claim: pending" in output


def test_folders_and_a_cluster_info_dump_are_read(tmp_path):
    pods = {"apiVersion": "v1", "kind": "PodList", "items": [o.worker(name, nodeName="n") for name in "ab"]}
    nodes = {"apiVersion": "v1", "kind": "NodeList", "items": [o.node("n")]}
    logs = "==== START logs for container main of pod default/a ====\n{ not JSON\n==== END logs for container main of pod default/a ====\n"
    (tmp_path / "dump" / "default").mkdir(parents=True)
    (tmp_path / "dump" / "nodes.json").write_text(json.dumps(nodes))
    (tmp_path / "dump" / "default" / "pods.json").write_text(json.dumps(pods))
    (tmp_path / "dump" / "default" / "logs.txt").write_text(logs)
    (tmp_path / "stream").write_text(f"{json.dumps(nodes, indent=4)}\n{json.dumps(pods, indent=4)}\n{logs}")
    for name in ("dump", "stream"):
        assert "shared_node" in run("audit", "--objects", tmp_path / name, status=1).stdout


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ([o.node("n")], "has no Pod"),
        ([o.node("n"), o.pod(nodeName="other")], 'lacks 1 node(s) to which its pods are bound, such as "other"'),
    ],
)
def test_part_of_a_cluster_is_named_as_such(given, said):
    assert said in run("audit", "--objects=-", given=given).stderr
