"""What was written against a past release still works, and it runs side by side with the current code."""

import json
import random
import re

import pytest
import yaml

from tests.chart.test_lifecycle import QUICK, steady_creation
from tests.harness import objects as o
from tests.harness.berth import Server, berth
from tests.harness.checker import Checker, Layout, annotation, failed_by_a_starting_kubelet, node_of
from tests.harness.processes import ROOT, until
from tests.harness.release import COMMITS, last_release, release_at
from tests.harness.site import CHART, NAMESPACE, render
from tests.process.test_packaging import pip


@pytest.fixture(params=COMMITS)
def release(request):
    return release_at(request.param)


def test_mixed_replicas_share_no_node_and_oversell_no_nic_in_a_burst(bare_site, release):
    rig, plane, dice = bare_site, bare_site.plane, random.Random(5)
    nics = {node: {"eth0": 9000} for node in rig.nodes(40, nics=[o.nic()])}
    servers = {"old": rig.berth(command=release.command), "new": rig.berth()}
    for name, server in servers.items():
        rig.scheduler(server, name=name)
        plane.delete(rig.placed(plane.create(o.pod(f"is-{name}-up", schedulerName=name))))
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
        plane.create_all(workers)
        until(lambda: not Layout(plane.pods(), nics).stuck(nics), "every pod that fits to be placed", 120)
        for pod in dice.sample([pod for pod in plane.pods() if node_of(pod)], 30):
            plane.delete(pod)
        until(lambda: not Layout(plane.pods(), nics).stuck(nics), "the freed room to be filled", 120)
    assert not checker.violations
    assert all(server.metrics()["berth_requests_total", "bound", "bind"] >= 5 for server in servers.values())


@pytest.mark.parametrize(
    ("release", "helm"), [*((commit, "helm") for commit in COMMITS), (COMMITS[0], "helm3")], indirect=["release"]
)
def test_an_upgrade_and_a_rollback_fail_no_call_and_start_no_rollout(site, release, helm):
    plane = site.plane
    site.kubelet.commands["berth:release"] = release.command
    site.uninstalled = True  # The rollback takes rights from replicas that are still draining.
    old = QUICK | {"image": {"tag": "release"}, "scheduler": {"replicas": 1}}
    site.install(old, helm, chart=release.source / "charts" / "berth")
    manifest = o.statefulset(o.worker("cache", mode="Shared", mbps=100), 2)

    def apply_and_look():
        plane.tool("kubectl", "replace" if plane.get(manifest) else "create", "-f", "-", stdin=json.dumps(manifest))
        until(lambda: sum(map(bool, map(node_of, plane.items("/api/v1/namespaces/default/pods")))) == 2)
        pods = plane.items("/api/v1/namespaces/default/pods")
        return plane.get(manifest)["spec"]["template"], [pod["metadata"]["uid"] for pod in pods], site.secret()["data"]

    def images():
        return {pod.container["image"] for pod in site.kubelet.ready("server")}

    before = apply_and_look()
    with steady_creation(site):
        site.helm("upgrade", "berth", CHART, "--reuse-values", "--set=image.tag=current", helm=helm)
        site.settle()
        assert images() == {"berth:current"} and apply_and_look() == before
        assert site.kubelet.ready("scheduler")[0].pod["spec"]["securityContext"]["runAsUser"] == 65532
        site.helm("rollback", "berth", helm=helm)
        site.settle()
        assert images() == {"berth:release"} and apply_and_look() == before


def test_on_the_route_binding_an_upgrade_and_a_rollback_also_harm_no_pod_and_lose_no_hold(site):
    plane, release = site.plane, last_release()
    site.kubelet.commands["berth:release"] = release.command
    site.uninstalled = True  # As above.
    config = {"placement": {"route": "binding", "holdSeconds": 3600}}
    site.install(QUICK | {"image": {"tag": "release"}, "config": config}, chart=release.source / "charts" / "berth")
    until(lambda: all(site.figure(f"node-{n}") for n in range(3)))
    for name, mode in (("running", "Shared"), ("away", "Exclusive")):
        workers = o.statefulset(o.worker(name, mode=mode, mbps=5000, terminationGracePeriodSeconds=0))
        plane.create(workers)
        site.placed(until(lambda name=name: plane.get(o.pod(f"{name}-0"))))
    running, away = plane.get(o.pod("running-0")), plane.get(o.pod("away-0"))
    quota = site.block_new_pods()
    plane.delete(away)
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/berth-node-{node_of(away)}"
    until(lambda: annotation(plane.find(lease), "berth.dev/departed"))
    rival = plane.create(o.worker("rival", "other", nodeSelector={"kubernetes.io/hostname": node_of(away)}))

    with steady_creation(site):
        for command in (
            ["upgrade", "berth", CHART, "--reuse-values", "--set=image.tag=current"],
            ["rollback", "berth"],
        ):
            site.helm(*command)
            site.settle()
            assert not node_of(site.refused(rival, "kept for a returning worker"))
            assert plane.get(running)["metadata"]["uid"] == running["metadata"]["uid"]
            assert not failed_by_a_starting_kubelet(plane.get(o.node(node_of(running))), plane.pods())
    plane.delete(quota)
    plane.patch(workers, {"metadata": {"annotations": {"example.com/retry": "now"}}})
    assert node_of(site.placed(until(lambda: plane.get(away)))) == node_of(away)


def test_every_command_and_flag_is_still_there(release, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")

    def flags(*command, **settings):
        done = berth(*command, "--help", **settings)
        assert done.returncode == 0, command
        return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", done.stdout))

    listing = re.split("Commands|commands:", berth("--help", command=release.command).stdout)[1]
    commands = re.findall(r"(?m)^[│ ] +([a-z-]+)  ", listing)
    assert len(commands) == {"7812d25": 8, "54b3b3c": 12}[release.commit]
    for command in [[], *([name] for name in commands if name != "certs"), ["certs", "generate"]]:
        assert flags(*command, command=release.command) <= flags(*command), command


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        members = value.items() if isinstance(value, dict) else (("[]", member) for member in value)
        return [leaf for key, member in members for leaf in leaves(member, (*path, key))]
    return [(path, value)]


def test_json_output_keeps_its_keys_and_mutate_its_result(release):
    examples = release.source / "examples"
    flags = "--objects", examples / "cluster.yaml", "--config", examples / "config.yaml", "-o", "json"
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


def test_every_config_key_and_chart_value_is_accepted_with_its_default(release):
    for schema in ("docs/config.schema.json", "charts/berth/values.schema.json"):
        old, new = (leaves(expanded(json.loads((root / schema).read_text()))) for root in (release.source, ROOT))
        lost = [(path, value) for path, value in old if (path, value) not in new and path[-1] != "description"]
        assert not lost, schema
    old, new = (yaml.safe_load((root / "charts/berth/values.yaml").read_text()) for root in (release.source, ROOT))
    assert all(leaf in leaves(new) for leaf in leaves(old))
    assert render(old, chart=release.source / "charts" / "berth").keys() <= render(old).keys()


def test_every_metric_is_still_exported(release, tmp_path, certs):
    def series(**settings):
        with Server(tmp_path, certs, f"--objects={release.source}/examples/cluster.yaml", **settings) as server:
            server.ask("/mutate", o.review(o.worker(annotations={o.LEVEL: "typo"})))
            return {key for key in server.metrics() if key[0].startswith("berth_") and key[0] != "berth_build_info"}

    old = series(command=release.command)
    assert len(old) > 30 and old <= series()


def test_the_releases_example_plug_in_gives_the_same_result(release, tmp_path):
    pip("install", release.source / "examples" / "plugin", "--target", tmp_path)
    (tmp_path / "config.yaml").write_text(
        "qos: {expanders: [{name: spot, options: {taint: cheap}}, {name: team-pool}]}"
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
