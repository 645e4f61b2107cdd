"""What was written against the last release still works, and it runs side by side with the current code."""

import json
import random
import re

import pytest
import yaml

from tests.harness import objects as o
from tests.harness.berth import Server, berth
from tests.harness.checker import Checker, Layout, node_of
from tests.harness.processes import ROOT, until
from tests.harness.release import last_release
from tests.harness.rig import EXTENDER_ONLY
from tests.process.test_packaging import pip


@pytest.fixture
def release():
    return last_release()


def test_mixed_replicas_share_no_node_and_oversell_no_nic_in_a_burst(bare_site, release):
    rig, plane, dice = bare_site, bare_site.plane, random.Random(5)
    nics = {node: {"eth0": 9000} for node in rig.nodes(40, nics=[o.nic()])}
    servers = {"old": rig.berth(command=release.command, config=EXTENDER_ONLY), "new": rig.berth(config=EXTENDER_ONLY)}
    for name, server in servers.items():
        rig.scheduler(server, name=name)
        plane.delete(rig.placed(plane.create(o.routed(o.pod(f"is-{name}-up", schedulerName=name)))))
    workers = [
        o.worker(
            f"w-{n}",
            f"team-{n % 7}",
            dice.choice(["Exclusive", "Shared"]),
            mbps=dice.choice([0, 5000]),
            schedulerName=name,
        )
        for n, name in enumerate(["old", "new"] * 80)
    ]
    with Checker(plane, nics) as checker:
        plane.create_all(list(map(o.routed, workers)))
        until(lambda: not Layout(plane.pods(), nics).stuck(nics), "every pod that fits to be placed", 120)
        for pod in dice.sample([pod for pod in plane.pods() if node_of(pod)], 30):
            plane.delete(pod)
        until(lambda: not Layout(plane.pods(), nics).stuck(nics), "the freed room to be filled", 120)
    assert not checker.violations
    assert all(server.metrics()["berth_requests_total", "bound", "bind"] >= 5 for server in servers.values())


def test_every_command_and_flag_is_still_there(release, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")

    def flags(*command, **settings):
        done = berth(*command, "--help", **settings)
        assert done.returncode == 0, command
        return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", done.stdout))

    listing = re.split("Commands|commands:", berth("--help", command=release.command).stdout)[1]
    commands = re.findall(r"(?m)^[│ ] +([a-z-]+)  ", listing)
    assert len(commands) == 13
    for command in [[], *([name] for name in commands if name != "certs"), ["certs", "generate"]]:
        lost = flags(*command, command=release.command) - flags(*command)
        assert lost == ({"--scheduler-pods", "--scheduler-version"} if command == ["serve"] else set()), command


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        members = value.items() if isinstance(value, dict) else (("[]", member) for member in value)
        return [leaf for key, member in members for leaf in leaves(member, (*path, key))]
    return [(path, value)]


def test_json_output_keeps_its_keys_and_mutate_its_result(release):
    examples = release.source / "examples"
    flags = "--objects", examples / "cluster.yaml", "--config", ROOT / "examples/config.yaml", "-o", "json"
    for command in (
        ["status"],
        ["audit"],
        ["explain", "-f", examples / "worker.yaml"],
        ["mutate", examples / "worker.yaml"],
    ):
        old, new = (json.loads(berth(*command, *flags, **each).stdout) for each in ({"command": release.command}, {}))
        assert {path for path, _ in leaves(old)} <= {path for path, _ in leaves(new)}, command
    assert old == new


def expanded(node, definitions=None):
    """A JSON schema with its references written out, since their names are no part of the interface."""
    if not isinstance(node, dict):
        return [expanded(each, definitions) for each in node] if isinstance(node, list) else node
    definitions = definitions or node.pop("definitions")
    named = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
    return {key: expanded(value, definitions) for key, value in (named | node).items() if key != "$ref"}


# Removed, or with a new default. The changelog has the steps for each.
CHANGED = {"scheduler", "schedulerName", "previousRoute", "clientSecretName", "route", "bindingWebhook"}
CHANGED |= {"allowedNamespaces", "classIdNamespaces", "flowSchema", "metricsPort"}


def test_every_other_config_key_and_chart_value_is_accepted_with_its_default(release):
    for name in ("docs/config.schema.json", "charts/berth/values.schema.json", "charts/berth/values.yaml"):
        old, new = (yaml.safe_load((root / name).read_text()) for root in (release.source, ROOT))
        old, new = (leaves(expanded(each) if name.endswith(".json") else each) for each in (old, new))
        lost = [path for path, value in old if (path, value) not in new and path[-1] != "description"]
        assert all(CHANGED.intersection(path) or path[:3] == ("agent", "resources", "requests") for path in lost), name
    assert all(key in (ROOT / "CHANGELOG.md").read_text() for key in CHANGED)


def test_every_metric_is_still_exported(release, tmp_path, certs):
    def series(**settings):
        with Server(tmp_path, certs, f"--objects={release.source}/examples/cluster.yaml", **settings) as server:
            server.ask("/mutate", o.review(o.worker(annotations={o.LEVEL: "typo"})))
            return {key for key in server.metrics() if key[0].startswith("berth_") and key[0] != "berth_build_info"}

    old = series(command=release.command)
    assert len(old) > 30 and old - series() == {("berth_scheduler_minor_versions_behind",)}


def test_the_releases_example_plug_in_gives_the_same_result(release, tmp_path):
    pip("install", release.source / "examples" / "plugin", "--target", tmp_path)
    (tmp_path / "config.yaml").write_text(
        "placement: {route: binding}\nqos: {expanders: [{name: spot, options: {taint: cheap}}, {name: team-pool}]}"
    )
    pods = json.dumps([o.worker(labels={"team": "ml"}, tolerations=[{"key": key}]) for key in ("cheap", "other")])
    old, new = (
        berth(
            "mutate",
            "-",
            f"--config={tmp_path}/config.yaml",
            stdin=pods.encode(),
            env={"PYTHONPATH": str(tmp_path)},
            **each,
        ).stdout
        for each in ({"command": release.command}, {})
    )
    assert "reclaimed_cores" in old and "cpuset_pool" in old and old == new
