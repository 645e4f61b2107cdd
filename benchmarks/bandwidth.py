"""What pods can send with and without the enforcing agent, over links between network namespaces."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from benchmarks.common import Row, memory_mib
from tests.harness.berth import berth
from tests.harness.plane import ControlPlane
from tests.harness.processes import until
from tests.harness.wire import OVERLAY_PEER, PEER, Wire, lacking

LINK, REQUEST, SHAPED, PODS = 100, 60, 10, 110
SECONDS, SETTLING = 10, 2
# For the chart: by sort of pod, its Mbps without and with the agent.
delivered: dict[str, tuple[float, float]] = {}


class Flow(NamedTuple):
    pod: Any
    streams: int = 1
    target: str = PEER


def _send(wire: Any, *flows: Flow, seconds: int = SECONDS) -> list[list[float]]:
    """For each flow, the Mbps of payload that the peer received in each second."""
    with ExitStack() as stack:

        def start(*command: object) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
            stack.callback(process.kill)
            return process

        ports = range(5201, 5201 + len(flows))
        servers = [start(*wire.peer.prefix, "iperf3", "--server", "--one-off", "--json", "-p", port) for port in ports]
        until(lambda: wire.peer.sh("ss -Hltn").count("\n") == len(flows))
        for port, (pod, streams, target) in zip(ports, flows, strict=True):
            start(*pod.place.prefix, "iperf3", "-c", target, "-p", port, "-P", streams, "-t", seconds, "-i0", "-Ccubic")
        results = [json.loads(server.communicate(timeout=seconds + 60)[0]) for server in servers]
    return [[each["sum"]["bits_per_second"] / 1e6 for each in result["intervals"][:seconds]] for result in results]


def _steady(wire: Any, *flows: Flow, seconds: int = SECONDS) -> list[float]:
    return [mean(rates[SETTLING:-1]) for rates in _send(wire, *flows, seconds=seconds)]


@contextmanager
def _enforced(wire: Any, *pods: Any) -> Iterator[Any]:
    agent = wire.start_agent()
    wire.until_reported(lambda report: report.get("nics"))
    wire.until_guaranteed(*pods)
    yield agent
    agent.kill()
    assert berth("agent", "--clear", *wire.agent_flags(), command=wire.agent_command()).returncode == 0


def _guarantees(wire: Any, flood: Any) -> Iterator[Row]:
    for sort, make, target in (
        ("Routed", wire.pod, PEER),
        ("VXLAN", wire.pod, OVERLAY_PEER),
        ("hostNetwork", wire.host_pod, PEER),
    ):
        pod = make(sort.lower(), REQUEST)
        flows = Flow(pod, 1, target), Flow(flood, 16, target)
        without, _ = _steady(wire, *flows)
        with _enforced(wire, pod):
            got, _ = _steady(wire, *flows)
        wire.plane.delete(pod.obj)
        delivered[sort] = without, got
        figure = f"{got / REQUEST:.2f} ({got:.0f} Mbps); not enforced {without / REQUEST:.2f} ({without:.0f} Mbps)"
        work = f"{sort} pod's rate ÷ its request of {REQUEST} Mbps, beside 16 streams"
        yield Row(work, figure, "at least 0.95", got >= 0.95 * REQUEST)


def _borrowing(wire: Any, flood: Any) -> Iterator[Row]:
    idle, cheap = wire.pod("idle", REQUEST), wire.pod("cheap", level="reclaimed_cores")
    rivals = Flow(flood, 8), Flow(cheap, 8)
    (plain,), (plain_shared, plain_cheap) = _steady(wire, Flow(flood)), _steady(wire, *rivals)
    with _enforced(wire, idle):
        (alone,), (shared, reclaimed) = _steady(wire, Flow(flood)), _steady(wire, *rivals)
    wire.plane.delete(idle.obj)
    figure = f"{alone / LINK:.2f}; not enforced {plain / LINK:.2f}"
    yield Row("Rate of a pod that requests nothing, alone ÷ the link's", figure, "at least 0.9", alone >= 0.9 * LINK)
    share, plain_share = shared / (shared + reclaimed), plain_shared / (plain_shared + plain_cheap)
    figure = f"{share:.2f}, and the other {reclaimed:.1f} Mbps; not enforced {plain_share:.2f}"
    work = "Share of `shared_cores` against `reclaimed_cores`, both flooding"
    yield Row(work, figure, "at least 0.8, and above 0", share >= 0.8 and reclaimed > 0)


def _shaping(wire: Any) -> Iterator[Row]:
    pods = wire.pod("shaped", SHAPED), wire.host_pod("shaped-on-host", SHAPED)
    wire.config.write_text('{"network": {"shape": true}}')

    def windows() -> list[float]:
        return [mean(rates[n : n + 5]) / SHAPED for rates in _send(wire, *map(Flow, pods)) for n in range(SECONDS - 4)]

    plain = windows()
    with _enforced(wire, *pods):
        found = windows()
    figure = f"{min(found):.2f} to {max(found):.2f}; not enforced {min(plain):.1f} to {max(plain):.1f}"
    work = "With `network.shape`: rate over any five seconds ÷ the request"
    yield Row(work, figure, "0.9 to 1.05", min(found) >= 0.9 and max(found) <= 1.05)


def _until_its_class_works(wire: Any, number: int) -> float:
    obj, (place, addresses) = wire.create_pod(f"late-{number}", 33), wire.plug()
    started = time.monotonic()
    wire.show_addresses(obj, addresses)
    until(lambda: wire.rate_taken(place) == "34320Kbit", every=0)
    seconds = time.monotonic() - started
    wire.plane.delete(obj)
    return seconds


def _full_node(wire: Any) -> Iterator[Row]:
    wire.limit(0, 10_000)
    pods = [wire.pod(f"pod-{n}", 80) for n in range(PODS)]
    flows, ratios, rates = [Flow(pod) for pod in pods[:4]], [], []
    for _ in range(5):
        plain = sum(_steady(wire, *flows, seconds=6))
        with _enforced(wire, *pods):
            rates.append(sum(_steady(wire, *flows, seconds=6)))
        ratios.append(rates[-1] / plain)
    figure = f"{median(ratios):.2f}, at {median(rates) / 1000:.1f} Gbps"
    yield Row(
        f"Rate with {PODS} pods' classes ÷ with none, on a 10 Gbps link", figure, "at least 0.9", median(ratios) >= 0.9
    )
    with _enforced(wire, *pods) as agent:
        waits = [_until_its_class_works(wire, number) for number in range(20)]
        wire.metrics()
        mib = memory_mib(agent.child.pid, "VmHWM")
    figure = f"median {median(waits):.2f} s, longest of 20 {max(waits):.2f} s"
    yield Row("From a pod's address appearing to its class working", figure, "under 2 s", max(waits) < 2)
    yield Row(f"The agent's peak memory with {PODS} pods", f"{mib:.0f} MiB", "under 80 MiB", mib < 80)


def measure(folder: Path, certs: Path) -> list[Row]:
    if reason := lacking() or (not shutil.which("iperf3") and "iperf3 must be installed"):
        raise SystemExit(f"the bandwidth benchmark cannot run: {reason}")
    with ControlPlane(folder) as plane:
        with Wire(plane, folder, LINK) as wire:
            flood = wire.pod("flood")
            rows = [*_guarantees(wire, flood), *_borrowing(wire, flood), *_shaping(wire)]
        plane.reset()
        with Wire(plane, folder, None) as wire:
            return [*rows, *_full_node(wire)]
