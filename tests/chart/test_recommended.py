"""A new installation, by the README's command."""

import re

import pytest

from tests.harness import objects as o
from tests.harness.checker import annotation, node_of
from tests.harness.plane import Failure
from tests.harness.processes import ROOT, until
from tests.harness.rig import is_mutating
from tests.harness.site import CHART, NAMESPACE


def test_each_recommended_value_takes_effect(site):
    plane = site.plane
    plane.call(
        "PATCH",
        f"/api/v1/namespaces/{NAMESPACE}",
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}},
    )
    command = re.search(r"(?ms)^helm install .*?[^\\]$", (ROOT / "README.md").read_text())[0]
    site.shell(re.sub(r"oci://\S+", str(CHART), command))
    site.settle()
    until(lambda: is_mutating(plane))

    assert not site.kubelet.ready("scheduler")
    assert plane.find("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/berth")
    assert "--enforce" in str(plane.find(f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/berth-agent")["spec"])
    for code, annotations in (
        ("level_forbidden", {o.LEVEL: "system_cores"}),
        ("class_id_forbidden", {o.K + "net_class_id": "7"}),
    ):
        with pytest.raises(Failure, match=code):
            plane.create(o.pod(annotations=annotations), dry_run=True)

    plane.create(o.statefulset(o.worker("cache", mbps=1000, terminationGracePeriodSeconds=0)))
    first = site.placed(until(lambda: plane.get(o.pod("cache-0"))))
    assert (first["spec"]["schedulerName"], annotation(first, o.Q + "nic_name")) == ("default-scheduler", "eth0")
    node = o.node(node_of(first))
    plane.patch(node, {"spec": {"unschedulable": True}})
    plane.delete(first)
    until(lambda: "waits for its previous node" in site.shell("berth status"))
    plane.patch(node, {"spec": {"unschedulable": False}})
    assert node_of(site.placed(first)) == node_of(first)
