"""When Berth cannot do its job, or is told not to, its state and its metrics say so."""

import re

import pytest

from tests.harness import objects as o
from tests.harness.altered import altered
from tests.harness.processes import until


def conditions(server):
    return " ".join(server.status()["conditions"])


def test_a_quota_on_leases_is_an_error_until_it_is_lifted(rig):
    plane, server = rig.plane, rig.berth()
    rig.nodes(1)
    spec = {"hard": {"count/leases.coordination.k8s.io": "0"}}
    quota = plane.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": o.meta("q", "berth-system"), "spec": spec}
    )
    try:
        until(lambda: plane.get(quota)["status"].get("used"))
        pod = plane.create(o.worker())
        assert "quota" in server.bind(pod, "node-0")
        assert server.status()["state"] == "Error" and "exceeded quota" in conditions(server)
        assert server.metrics()["berth_errors", "claims"] == 1
    finally:
        plane.delete(quota)
    until(lambda: server.bind(pod, "node-0") == "")
    assert server.status()["state"] == "Ready" and server.metrics()["berth_errors", "claims"] == 0


def test_a_lost_right_to_update_leases_is_an_error(rig):
    rig.nodes(1)
    proxy = rig.proxy()
    server = rig.berth(kubeconfig=proxy.kubeconfig)
    assert server.bind(rig.plane.create(o.worker("first", mode="Shared")), "node-0") == ""
    proxy.refuse = lambda method, path: 403 if method == "PUT" else None
    assert server.bind(rig.plane.create(o.worker("second", mode="Shared")), "node-0")
    assert server.status()["state"] == "Error" and "refused by the test" in conditions(server)


def test_a_task_that_keeps_crashing_is_an_error(rig):
    with rig.launch(command=altered("crashing")) as server:
        rig.servers.remove(server)
        rig.nodes(1)
        until(lambda: server.metrics()["berth_errors", "tasks"] == 1)
        assert server.status()["state"] == "Error" and "RuntimeError" in conditions(server)


def test_a_call_that_times_out_has_a_cause(rig):
    rig.nodes(1)
    proxy = rig.proxy()
    server = rig.berth(kubeconfig=proxy.kubeconfig)
    proxy.hold = lambda method, path: "leases" in path
    assert re.search("time|answer", server.bind(rig.plane.create(o.worker()), "node-0"))


@pytest.mark.slow
def test_the_servers_audit_and_the_command_agree_when_a_workers_labels_are_removed(rig):
    plane, server = rig.plane, rig.berth()
    rig.nodes(1)
    pod = plane.create(o.worker(annotations={o.APPLIED: "{}"}))
    assert server.bind(pod, "node-0") == ""
    plane.patch(pod, {"metadata": {"labels": None}})
    server.holds(pods=0)
    rig.run("audit", "--kubeconfig", plane.kubeconfig)
    # An unrelated finding shows when the server has audited again.
    plane.create(o.worker("missed"))
    until(lambda: server.metrics()["berth_audit_findings", "missed_webhook"] == 1)
    assert server.metrics()["berth_audit_findings", "stale_claim"] == 0
