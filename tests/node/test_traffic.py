"""The enforcing agent on the real node, with real pods that send and receive over a slow link."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.harness import objects as o
from tests.harness.checker import annotation, node_of
from tests.harness.processes import Process, until
from tests.harness.release import LAST_VERSION
from tests.harness.site import NAMESPACE
from tests.node.build import POD_IMAGE
from tests.node.conftest import SLOW, is_ready
from tests.node.machine import LINKS, NAME
from webhook import __version__

REQUESTS = {"bridged": 7, "on-host": 5, "guaranteed": 3}
PORTS = {name: 5201 + number for number, name in enumerate([*REQUESTS, "flood"])}
WINDOW = 15


@pytest.fixture(autouse=True)
def not_enforcing_yet(site):
    site.stop_enforcing()
    with ExitStack() as site.servers:
        yield


def start_traffic(site, name, streams=1, reverse=False, **more):
    site.servers.callback(Process(["iperf3", "--server", f"--port={PORTS[name]}"], site.dir / f"{name}.log").kill)
    script = f"while true; do iperf3 -c {LINKS[0].peer} -p {PORTS[name]} -P {streams} -t 0 -i 0{' -R' * reverse}; sleep 1; done"
    # On a busy node, a pod that requests no CPU waits for it half of the time, and cannot fill its class.
    pod = o.with_cpu(o.pod(name, mbps=REQUESTS.get(name), **more), "300m")
    if name == "guaranteed":
        pod["spec"]["containers"][0]["resources"]["limits"] |= {"cpu": "300m", "memory": "64Mi"}
    return site.start(pod, script)


def received():
    """Bytes of payload that have arrived so far, by pod, in either direction."""
    found = {}
    for name, port in PORTS.items():
        sockets = subprocess.check_output(["ss", "--tcp", "--info", f"sport = :{port}"], text=True)
        found[name] = sum(map(int, re.findall(r"bytes_(?:received|acked):(\d+)", sockets)))
    return found


def rates():
    until(lambda: all(received().values()), received, SLOW)
    before, started = received(), time.monotonic()
    time.sleep(WINDOW)  # The measurement itself.
    found = {
        name: round((count - before[name]) * 8e-6 / (time.monotonic() - started), 1)
        for name, count in received().items()
    }
    print(found)
    return found


def have_their_requests(found):
    return all(found[name] >= 0.95 * mbps for name, mbps in REQUESTS.items())


def report_of(site):
    return json.loads(annotation(site.node(), "berth.dev/enforcement") or "{}")


def start_all(site, reverse=False):
    until(lambda: report_of(site).get("nics") == {"eth0": {"mbps": 19.4}} and site.figure(NAME) == 18, site.node, SLOW)
    pods = [start_traffic(site, name, reverse=reverse, hostNetwork=name != "bridged") for name in REQUESTS]
    start_traffic(site, "flood", 16, reverse)
    until(lambda: guaranteed(site, pods, reverse) == [*REQUESTS.values()], lambda: report_of(site), SLOW)
    return pods


def guaranteed(site, pods, receiving=False):
    report = report_of(site).get("receiving", {}) if receiving else report_of(site)
    return [report.get("pods", {}).get(pod["metadata"]["uid"], {}).get("mbps") for pod in pods]


def test_pods_receive_their_requests_beside_downloads_and_top_shows_them(site):
    site.upgrade(enforce=True)
    pods = start_all(site, reverse=True)
    assert "fq_codel" in site.machine.shell("tc qdisc show dev berth-in")
    found = rates()
    assert have_their_requests(found) and found["flood"] > 0

    def top_agrees():
        shown = {row["pod"]: row["receivedMbps"] for row in json.loads(site.shell("berth top -o json"))["pods"]}
        print(shown)
        return all(shown.get(f"default/{name}") == pytest.approx(found[name], rel=0.1) for name in REQUESTS)

    until(top_agrees, "berth top", SLOW, every=5)
    assert guaranteed(site, pods, receiving=True) == [*REQUESTS.values()]


def test_pods_send_their_requests_beside_a_flood_through_a_kill_and_until_enforcing_ends(site):
    def kernel_state():
        return site.machine.shell(
            "tc qdisc show dev eth0; tc qdisc show dev eth1; nft list tables; ls /sys/class/net | grep -v 'veth\\|ifb\\|cni'"
        )

    untouched = kernel_state()
    site.upgrade(enforce=True)
    start_all(site)
    assert have_their_requests(found := rates()) and found["flood"] > 0

    site.machine.shell("pkill -9 -f '[b]erth agent'")
    assert have_their_requests(rates())
    until(
        lambda: any(
            "running" in each["state"] and each["restartCount"]
            for pod in site.own_pods("agent")
            for each in pod["status"]["containerStatuses"]
        ),
        "a restart",
        SLOW,
    )
    until(lambda: site.metrics_of_the_agent().get(("berth_agent_enforced", NAME)), "the new agent", SLOW)
    assert have_their_requests(rates())

    site.stop_enforcing()
    assert kernel_state() == untouched and not report_of(site)
    assert not have_their_requests(rates()), "without classes the flood wins"


def test_an_uninstall_in_the_middle_of_a_drain_clears_the_node_and_fails_no_pod(site):
    plane, gate = site.plane, [{"name": "berth.dev/wait-for-node"}]
    untouched = site.machine.shell("tc qdisc show dev eth0; nft list tables")
    site.upgrade(
        enforce=True, nodeSelector={"kubernetes.io/hostname": NAME}, config={"placement": {"waitForNodeSeconds": 3600}}
    )
    until(lambda: site.figure(NAME) == 18, site.node, SLOW)
    pod = site.start(o.pod(mbps=10))
    until(lambda: "htb be:" in site.machine.shell("tc qdisc show dev eth0"), "the classes", SLOW)

    # The worker's node is only an object. It is drained, so that the real one is where the worker can go.
    drained = plane.create(o.node("drained"))
    here = {
        "nodeAffinity": {
            o.PREFERRED: [
                {"weight": 100, "preference": {"matchExpressions": [o.is_in("kubernetes.io/hostname", "drained")]}}
            ]
        }
    }
    worker = o.worker("w", affinity=here, terminationGracePeriodSeconds=0, automountServiceAccountToken=False)
    worker["spec"]["containers"][0] |= {"image": POD_IMAGE, "command": ["sleep", "99999999"]}
    workers = plane.create(o.statefulset(worker))
    first = site.placed(until(lambda: plane.get(o.pod("w-0")), "the worker", SLOW), SLOW)
    assert node_of(first) == "drained"
    plane.patch(drained, {"spec": {"unschedulable": True}})
    plane.delete(first)
    until(lambda: (now := plane.get(first)) and now["spec"].get("schedulingGates") == gate, "the gate", SLOW)
    until(lambda: annotation(plane.get(drained), "berth.dev/protected"), "the marks", SLOW)
    startup = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/berth", "effect": "NoSchedule"}
    new = plane.create(o.node("new", cpu="0") | {"spec": {"taints": [startup], "unschedulable": True}})

    site.follow("Removing")
    until(lambda: is_ready(plane.get(first)), "the worker to run", SLOW)
    assert site.machine.shell("tc qdisc show dev eth0; nft list tables") == untouched
    for node in plane.items("/api/v1/nodes"):
        del node["metadata"]["managedFields"]
        assert not re.search(
            "berth|do-not-disrupt|net_bandwidth",
            json.dumps([node["metadata"], node["spec"], node["status"]["capacity"]]),
        )
    assert not plane.items(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases")
    assert site.survives_a_restart_of_the_kubelet(pod)
    for each in (workers, drained, new):
        plane.delete(each)


def test_the_guarantee_holds_throughout_an_upgrade_from_the_last_release(site):
    if site.helm("list", "--short").strip():
        site.follow("Removing")
    site.upgrade(version=LAST_VERSION, config={"placement": {"route": "binding"}})
    pods, windows = start_all(site), [rates()]
    with ThreadPoolExecutor(1) as thread:
        upgrade = thread.submit(site.upgrade)
        while not upgrade.done() or guaranteed(site, pods, receiving=True) != [*REQUESTS.values()]:
            windows.append(rates())
            assert len(windows) * WINDOW < 2 * SLOW
        upgrade.result()
    assert all(map(have_their_requests, [*windows, rates()])), windows
    assert [site.plane.get(pod)["status"]["containerStatuses"][0]["restartCount"] for pod in pods] == [0] * len(pods)
    assert f"Version: {__version__}\n" in site.shell("berth status")
