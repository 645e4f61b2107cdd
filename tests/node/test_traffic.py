"""The enforcing agent on the real node, with real pods that send over a slow link."""

import json
import re
import subprocess
import time

import pytest

from tests.harness import objects as o
from tests.harness.checker import annotation
from tests.harness.processes import Process, until
from tests.node.conftest import SLOW
from tests.node.machine import LINKS, NAME

REQUESTS = {"bridged": 7, "on-host": 5, "guaranteed": 3}
PORTS = {name: 5201 + number for number, name in enumerate([*REQUESTS, "flood"])}
WINDOW = 15


@pytest.fixture(autouse=True)
def not_enforcing_yet(site):
    site.stop_enforcing()


def start_sending(site, name, streams=1, **more):
    site.callback(Process(["iperf3", "--server", f"--port={PORTS[name]}"], site.dir / f"{name}.log").kill)
    script = f"while true; do iperf3 -c {LINKS[0].peer} -p {PORTS[name]} -P {streams} -t 0 -i 0; sleep 1; done"
    # On a busy node, a pod that requests no CPU waits for it half of the time, and cannot fill its class.
    pod = o.with_cpu(o.pod(name, mbps=REQUESTS.get(name), **more), "300m")
    if name == "guaranteed":
        pod["spec"]["containers"][0]["resources"]["limits"] |= {"cpu": "300m", "memory": "64Mi"}
    return site.start(pod, script)


def received():
    """Bytes of payload so far, by pod, as the receiving sockets count them."""
    found = {}
    for name, port in PORTS.items():
        sockets = subprocess.check_output(["ss", "--tcp", "--info", f"sport = :{port}"], text=True)
        found[name] = sum(map(int, re.findall(r"bytes_received:(\d+)", sockets)))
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


def test_pods_get_their_requests_beside_a_flood_through_a_kill_and_until_enforcing_ends(site):
    def report():
        return json.loads(annotation(site.node(), "berth.dev/enforcement") or "{}")

    def kernel_state():
        return site.machine.shell("tc qdisc show dev eth0; tc qdisc show dev eth1; nft list tables")

    untouched = kernel_state()
    site.upgrade(enforce=True)
    until(lambda: report().get("nics") == {"eth0": {"mbps": 19.4}} and site.figure(NAME) == 18, site.node, SLOW)
    pods = [start_sending(site, name, hostNetwork=name != "bridged") for name in REQUESTS]
    start_sending(site, "flood", streams=16)
    until(
        lambda: [report()["pods"].get(pod["metadata"]["uid"], {}).get("mbps") for pod in pods] == [*REQUESTS.values()],
        report,
        SLOW,
    )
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
    assert kernel_state() == untouched and not report()
    assert not have_their_requests(rates()), "without classes the flood wins"


def test_the_documented_removal_clears_the_nic_and_fails_no_pod(site):
    untouched = site.machine.shell("tc qdisc show dev eth0; nft list tables")
    site.upgrade(enforce=True)
    until(lambda: site.figure(NAME) == 18, site.node, SLOW)
    pod = site.start(o.pod(mbps=10))
    until(lambda: "htb be:" in site.machine.shell("tc qdisc show dev eth0"), "the classes", SLOW)
    site.follow("Removing")
    assert site.machine.shell("tc qdisc show dev eth0; nft list tables") == untouched
    assert site.survives_a_restart_of_the_kubelet(pod)
