"""`berth top`, and what `berth explain` makes of the same figures."""

import json

import pytest

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.flows import Flow, rates
from tests.harness.processes import until

LEASES = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases"


def run(plane, *command, kubeconfig=None):
    return berth(*command, f"--kubeconfig={kubeconfig or plane.kubeconfig}")


def top(plane, *flags):
    return json.loads(run(plane, "top", "-o", "json", *flags).stdout)


@pytest.mark.slow
@pytest.mark.parametrize("shaped", [False, True])
def test_its_figures_are_those_of_the_traffic(wire, shaped):
    wire.limit(1000)
    wire.mbps = 1000
    pods = {
        "default/routed": wire.pod("routed", 50 * shaped or None),
        "default/bridged": wire.pod("bridged", bridged=True),
        "default/on-host": wire.host_pod("on-host"),
    }
    wire.pod("quiet")
    before, flows = wire.kernel_state(), {}
    for number, (name, pod) in enumerate(pods.items(), 1):
        for receiving in (False, True):
            flags = [f"--bitrate={10 * number + 5 * receiving}M"]
            flows[name, receiving] = wire.enter_context(Flow(wire, pod.place, receiving=receiving, flags=flags))
            flows[name, receiving].until_running()
    wire.start_agent("--interval=1", enforce=shaped)
    measured = dict(zip(flows, rates(*flows.values(), seconds=5), strict=True))
    until(lambda: wire.plane.items(LEASES))

    shown = top(wire.plane)
    assert [row["pod"] for row in shown["pods"]] == [*reversed(pods), "default/quiet"]
    for row in shown["pods"][:3]:
        for field, receiving in (("SentMbps", False), ("ReceivedMbps", True)):
            expected = pytest.approx(measured[row["pod"], receiving], rel=0.1)
            assert row[field[0].lower() + field[1:]] == expected and row[f"peak{field}"] == expected, row
    (node,) = shown["nodes"]
    assert node["sentMbps"] == pytest.approx(60, rel=0.15) and node["receivedMbps"] == pytest.approx(75, rel=0.15)
    assert (node["requestedMbps"], node["linkMbps"], node["shaped"]) == (50 * shaped, 1000, shaped)
    assert (wire.kernel_state() != before) == shaped and node["ageSeconds"] < 60


def test_it_narrows_by_namespace_and_labels_and_says_what_is_old_or_unreadable(plane):
    plane.namespace("berth-system")
    assert "No agent has reported" in run(plane, "top").stdout
    plane.create(o.pod("a", labels={"app": "x"}))
    plane.create(o.usage("n1", [("default/a", 0, 5, 0), ("other/[bold]b\x1b", 0, 9, 0)]))
    plane.create(o.usage("n2", [("default/c", 10, None, None)], age=600))
    plane.create(o.usage("forged", [("other/b", 0, 999, 0)], namespace="default"))
    (broken := o.usage("n3", []))["metadata"]["annotations"]["berth.dev/usage"] = '{"v": 2}'
    plane.create(broken)

    def names(*flags):
        found = top(plane, *flags)
        return [row["pod"] for row in found["pods"]], [row["node"] for row in found["nodes"]]

    assert names("-n", "default") == (["default/a", "default/c"], ["n1", "n2"])
    assert names("-l", "app=x") == (["default/a"], ["n1"])
    done = run(plane, "top")
    assert "other/[bold]b\\x1b" in done.stdout and "10m (outdated)" in done.stdout and "forged" not in done.stdout
    assert "berth-usage-n3 cannot be read" in done.stderr
    denied = run(plane, "top", kubeconfig=plane.kubeconfig_of("nobody", []))
    assert denied.returncode == 2 and "the right to list leases" in denied.stderr


def test_explain_says_whether_a_reader_is_beside_a_cache_and_who_fills_the_links(plane):
    plane.namespace("berth-system")
    plane.create_all([o.node(name) for name in ("near", "busy", "calm")])
    plane.install_crd(o.crd("Dataset"))
    plane.create(o.dataset("data"))
    plane.create(o.pvc("data"))
    for node in ("busy", "calm"):
        plane.create(o.worker(f"w-{node}", nodeName=node))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    plane.create(o.pod("far", nodeName="near", volumes=volumes))
    plane.create(o.pod("beside", nodeName="calm", volumes=volumes))
    plane.create(o.usage("near", [("default/far", 0, 1, 20)], received=20))
    plane.create(o.usage("busy", [("default/w-busy", 0, 20, 1), ("other/backup", 0, 900, 1)], sent=950))

    text = run(plane, "explain", "far").stdout
    assert "none of its 2 worker(s) is on this node" in text and "Its own node near is not full" in text
    assert "Worker node busy is full: it sends 950 of 1000 Mbps" in text and "other/backup 900 (requests none)" in text
    assert "Worker node calm: no recent figures" in text
    assert "one of its 2 workers is on this node" in run(plane, "explain", "beside").stdout

    rules = [{"apiGroups": ["", "data.fluid.io"], "resources": ["*"], "verbs": ["get", "list"]}]
    text = run(plane, "explain", "far", kubeconfig=plane.kubeconfig_of("tenant", rules)).stdout
    assert "none of its 2 worker(s)" in text and "backup" not in text
    assert "whether links are full; that needs the right to get leases in berth-system" in text
