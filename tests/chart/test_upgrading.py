"""From the last release, by the changelog's steps."""

import json

import pytest

from tests.chart.test_lifecycle import steady_creation
from tests.harness import objects as o
from tests.harness.checker import annotation, failed_by_a_starting_kubelet, node_of
from tests.harness.processes import until
from tests.harness.release import last_release
from tests.harness.site import CHART, NAMESPACE

LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
AT_ONCE = {"terminationGracePeriodSeconds": 0}


def install_the_release(site, *flags, helm="helm"):
    release = last_release()
    chart = release.source / "charts" / "berth"
    site.kubelet.commands["berth:0.3.0"] = release.command
    site.uninstalled = True  # Replicas and schedulers lose rights while they stop.
    site.allow_privileged_pods()
    site.install(None, helm, chart, *(flag.format(chart=chart) for flag in flags))


def follow_the_changelog(site):
    site.follow("To upgrade", page="../CHANGELOG.md")
    site.settle()
    assert {pod.container["image"] for pod in site.kubelet.ready("server")} == {"berth:0.4.0"}


@pytest.mark.parametrize("flags", [(), ("--values={chart}/values-recommended.yaml",)], ids=["no values", "recommended"])
@pytest.mark.slow
def test_no_worker_restarts_pending_ones_are_placed_and_claims_holds_and_the_ca_are_kept(site, flags):
    plane = site.plane
    install_the_release(site, *flags)
    until(lambda: all(site.figure(f"node-{n}") for n in range(3)))
    sets = [o.statefulset(o.worker(name, mode="Shared", mbps=5000, **AT_ONCE)) for name in ("running", "away")]
    plane.create_all([*sets, o.statefulset(o.worker("pending", nodeSelector={"pool": "a"}, **AT_ONCE))])
    running, away = (site.placed(until(lambda n=name: plane.get(o.pod(n)))) for name in ("running-0", "away-0"))
    bare = site.refused(plane.create(o.worker("bare", nodeSelector={"pool": "b"})), "nodes are available")
    # Its volume ties it to its node, so that its hold outlasts the upgrade with the default holdSeconds.
    here = [{"matchExpressions": [o.is_in("kubernetes.io/hostname", node_of(away))]}]
    plane.create_all(o.bound_claim("tied", "default", here))
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "tied"}}]
    plane.patch(o.node(node_of(away)), {"spec": {"taints": [{"key": "away", "effect": "NoSchedule"}]}})
    plane.patch(sets[1], {"spec": {"template": {"spec": {"volumes": volumes}}}})
    plane.open("DELETE", "/api/v1/namespaces/default/pods/away-0")
    lease = f"{LEASES}/berth-node-{node_of(away)}"
    until(lambda: '"tied":true' in (annotation(plane.find(lease), "berth.dev/departed") or ""))

    def what_must_stay():
        plane.tool("kubectl", "replace", "-f", "-", stdin=json.dumps(sets[0]))
        claim = json.loads(annotation(plane.find(f"{LEASES}/berth-node-{node_of(running)}"), "berth.dev/claims"))
        entries = [entry for entry in claim["pods"] if entry["namespace"] == "default"]
        return plane.get(sets[0])["spec"], plane.get(running)["metadata"]["uid"], entries, site.secret()["data"]

    before = what_must_stay()
    follow_the_changelog(site)
    assert what_must_stay() == before and len(before[2]) == 1
    assert not failed_by_a_starting_kubelet(plane.get(o.node(node_of(running))), plane.pods())
    assert not [each for each in plane.items(LEASES) if "scheduler" in each["metadata"]["name"]]

    anywhere = {"nodeSelector": {"kubernetes.io/hostname": node_of(away)}, "tolerations": [{"operator": "Exists"}]}
    # A worker that waits behind the gate is nominated, and the scheduler then rules its node out by itself.
    said = "anti-affinity" if flags else "kept for a returning worker"
    site.refused(plane.create(o.worker("rival", "other", **anywhere)), said)
    plane.patch(o.node(node_of(away)), {"spec": {"taints": None}})
    plane.create_all([o.node(pool, labels={"pool": pool}) for pool in "ab"])
    assert [node_of(site.placed(pod)) for pod in (away, o.pod("pending-0"), bare)] == [node_of(away), "a", "b"]

    if flags:
        with steady_creation(site):
            site.helm("rollback", "berth")
            site.settle()
            assert what_must_stay() == before
            follow_the_changelog(site)


def test_who_skips_the_steps_is_told_of_them(site):
    plane = site.plane
    install_the_release(site, "--set=replicas=1,scheduler.replicas=0,drainSeconds=0", helm="helm3")
    plane.create(o.worker("pending"))
    plane.create(o.pod("system", annotations={o.LEVEL: "system_cores", o.K + "net_class_id": "7"}))
    for helm in ("helm", "helm3"):
        for flag in ("--reuse-values", "--reset-then-reuse-values"):
            with pytest.raises(AssertionError, match=r"CHANGELOG\.md"):
                site.helm("upgrade", "berth", CHART, flag, helm=helm)
        site.helm(
            "upgrade", "berth", CHART, "--reset-then-reuse-values", "--set=scheduler=null", "--dry-run", helm=helm
        )

    site.install({"replicas": 1}, "helm3")
    flags = "--kubeconfig", plane.kubeconfig, "-o", "json"
    (condition,) = json.loads(site.run("status", *flags, status=1).stdout)["conditions"]
    assert condition.startswith("removed_scheduler: default/pending") and "CHANGELOG.md" in condition
    assert "CHANGELOG.md" in json.loads(site.run("explain", "pending", *flags).stdout)["conclusion"]
    findings = json.loads(site.run("audit", *flags, status=1).stdout)["findings"]
    assert {each["kind"] for each in findings} == {"removed_scheduler", "forbidden_level", "guard_violation"}
