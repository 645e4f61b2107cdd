"""explain, status and audit on the real control plane, with read access only, and on its snapshot."""

import json
import re

import pytest

from tests.harness import objects as o
from tests.harness.berth import on_a_terminal
from tests.harness.checker import node_of
from tests.harness.processes import until
from tests.harness.rig import EXTENDER_ONLY, LEASES
from webhook.domain.claims import to_lease
from webhook.domain.datasets import Placement
from webhook.domain.fit import Occupant
from webhook.inspection.findings import ADVICE

CONFIG = EXTENDER_ONLY


@pytest.fixture
def ask(rig):
    """Runs a command live and on a snapshot, and demands one answer."""
    plane = rig.plane
    plane.install_crd(o.crd("Dataset"))
    kind, name = {"apiVersion": "rbac.authorization.k8s.io/v1"}, {"metadata": {"name": "reader"}}
    if not plane.find("/api/v1/namespaces/default/serviceaccounts/reader"):
        plane.create({"apiVersion": "v1", "kind": "ServiceAccount", **name})
        plane.create(
            {
                **kind,
                **name,
                "kind": "ClusterRole",
                "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}],
            }
        )
        subjects = [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}]
        plane.create(
            {
                **kind,
                **name,
                "kind": "ClusterRoleBinding",
                "roleRef": {"kind": "ClusterRole", "name": "reader"},
                "subjects": subjects,
            }
        )
    kubeconfig = plane.write_kubeconfig("reader", {"token": plane.token_for("default", "reader")})
    config, snapshot = rig.dir / "config.json", rig.dir / "snapshot.yaml"
    config.write_text(json.dumps(CONFIG))

    def ask(*arguments, status=0):
        snapshot.write_text(
            plane.tool(
                "kubectl",
                "get",
                "nodes,namespaces,pods,leases,datasets,mutatingwebhookconfigurations",
                "-A",
                "-o",
                "yaml",
            )
        )
        live, offline = (
            rig.run(*arguments, "--config", config, "-o", "json", *where, status=status).stdout
            for where in (["--kubeconfig", kubeconfig], ["--objects", snapshot])
        )
        result = json.loads(live)
        assert result.pop("cluster")["server"] == plane.url
        assert result == json.loads(offline)
        return result

    return ask


def test_each_kind_of_finding_is_found_with_no_berth_installed(rig, ask):
    plane = rig.plane
    rig.nodes(4, nics=[o.nic()])
    plane.create(o.node("broken", nics=[{"speed": 1}]))
    plane.create(o.dataset("changed", mode="Shared"))
    ok = {o.APPLIED: "{}"}
    allocated = {o.Q + "nic_name": "eth0"}
    plane.create_all(
        [
            *(o.worker(f"crowd-{n}", f"team-{n}", nodeName="node-0", annotations=ok) for n in range(6)),
            *(o.pod(f"big-{n}", mbps=5000, nodeName="node-1", annotations=allocated) for n in range(2)),
            o.worker("missed", mode="Shared"),
            o.pod("pinned", mbps=100, nodeName="node-2"),
            *(o.with_cpu(o.pod(f"busy-{n}", nodeName="node-3", schedulerName=f"s{n}"), "33") for n in range(2)),
            o.pod("grabber", annotations={o.LEVEL: "system_cores"}),
            o.pod("classy", annotations={o.K + "net_class_id": "7"}),
            o.pod("katalyst", "kube-system", annotations={o.LEVEL: "system_cores", o.K + "net_class_id": "7"}),
            o.worker("outdated", dataset="changed", annotations=ok),
        ]
    )
    plane.namespace("berth-system")
    ghost = Occupant("gone", "1", "default", "ghost", Placement.EXCLUSIVE, 0, "")
    plane.call("POST", LEASES, to_lease("node-2", [ghost], None))
    plane.patch(
        plane.call("POST", LEASES, to_lease("node-3", [], None)),
        {"metadata": {"annotations": {"berth.dev/claims": "?"}}},
    )
    report = ask("audit", status=1)
    assert {finding["kind"]: finding["subject"] for finding in report["findings"]} == {
        "shared_node": "node-0",
        "oversold_nic": "node-1",
        "missed_webhook": "default/missed",
        "unallocated_bandwidth": "default/pinned",
        "forbidden_level": "default/grabber",
        "label_mismatch": "default/outdated",
        "stale_claim": "node-2",
        "unreadable_claim": "node-3",
        "broken_inventory": "broken",
        "overcommitted_node": "node-3",
        "guard_violation": "default/classy",
    }
    elsewhere = "pinned_volume", "unknown_speed", "repair_taint", "unknown_policy", "policy_violation"
    elsewhere += "removed_scheduler", "no_inventory"
    found = {kind: advice for kind, advice in ADVICE.items() if kind not in elsewhere}
    assert [finding["advice"] for finding in report["findings"]] == list(found.values())
    assert (report["workersToMove"], report["freeNodes"], report["moreNodesNeeded"]) == (5, 4, 1)
    assert ask("status", status=1)["state"] == "Error"

    server = rig.berth(config=CONFIG)
    kinds = found.keys() - {"stale_claim", "overcommitted_node", "guard_violation"}
    until(lambda: all(server.metrics()["berth_audit_findings", kind] == 1 for kind in kinds))
    metrics = server.metrics()
    assert (metrics["berth_nics", "over"], metrics["berth_nic_mbps", "allocated"]) == (1, 10100)
    assert (metrics["berth_nic_mbps", "allocatable"], metrics["berth_nic_largest_free_mbps",]) == (36000, 9000)
    assert metrics["berth_nodes", "Exclusive"] in (1, 2) and metrics["berth_nodes", "Shared"] == 0
    assert 0 < metrics["berth_worker_longest_wait_seconds",] < 3600
    status = server.status()
    assert status["state"] == "Error" and "shared_node: 1 found" in status["conditions"][0]
    assert not re.search("crowd|big-|team-|default/", json.dumps(status)), "any pod can read it"


def test_a_cluster_that_berth_runs_is_clean_and_explain_agrees_with_the_filter(rig, ask):
    plane = rig.plane
    nodes = rig.nodes(3, nics=[o.nic()])
    server = rig.berth(config=CONFIG)
    rig.webhook(server)
    rig.scheduler(server)
    plane.create(o.dataset("hot", "team-a"))
    holder = node_of(rig.placed(plane.create(o.worker("holder", "team-a", None, "hot"))))
    full = node_of(rig.placed(plane.create(o.worker("streamer", "team-b", "Shared", mbps=9000))))
    (free,) = set(nodes) - {holder, full}
    picky = rig.refused(
        plane.create(o.worker("picky", mode="Shared", mbps=10, nodeSelector={"a": "b"})), "didn't match"
    )
    huge = rig.refused(plane.create(o.pod("huge", mbps=99000)))
    assert ask("audit")["findings"] == []

    said, answer = ask("explain", "huge"), server.filter(huge, *nodes)
    reasons = {node["name"]: f"berth: {group['reason']}" for group in said["refused"] for node in group["nodes"]}
    assert reasons == answer["FailedAndUnresolvableNodes"] and "because of Berth" in said["conclusion"]
    said = ask("explain", picky["metadata"]["name"])
    assert said["allowed"] == [] and "not Berth's" in said["conclusion"] and "didn't match" in said["conclusion"]

    plane.patch(o.node(free), {"spec": {"unschedulable": True}})
    rig.refused(plane.create(o.worker("third", mode="Shared", mbps=10)))
    said = ask("explain", "third")
    assert "because of Berth" in said["conclusion"] and "terms that Berth adds" in said["conclusion"]
    assert {node["name"]: node["heldBy"] for group in said["refused"] for node in group["nodes"]} == {
        holder: ["Dataset team-a/hot (pod team-a/holder)"],
        full: ["pod team-b/streamer"],
        free: [],
    }
    assert said["allocation"][o.Q + "nic_name"] is None
    assert {change["stage"] for change in said["changes"]} == {"placement", "qos-level", "network", "route"}
    bound = ask("explain", "team-b/streamer")
    assert (bound["allocation"][o.Q + "nic_name"], bound["conclusion"]) == ("eth0", f"The pod is bound to {full}.")

    state = ask("status")
    assert [row["pod"] for row in state["waiting"]] == ["default/huge", "default/picky", "default/third"]
    assert state["state"] == "Ready" and state["notices"][0].startswith("3 pod(s) wait, and no node would take them")
    assert {node["name"]: (node["mode"], node["nics"][0]["used"]) for node in state["nodes"]} == {
        holder: ("Exclusive", 0),
        full: ("Shared", 9000),
        free: (None, 0),
    }
    assert server.metrics()["berth_pods_refused",] == 2


def test_a_long_listing_shows_its_progress_on_a_terminal_only(rig):
    rig.nodes(250)
    shown = on_a_terminal("audit", "--kubeconfig", rig.plane.kubeconfig)
    assert "reading nodes: 200" in shown and "reading nodes: 250" in shown
    assert rig.run("audit", "--kubeconfig", rig.plane.kubeconfig).stderr == ""
