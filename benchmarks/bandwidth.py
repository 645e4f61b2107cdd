"""What pods can send and receive with and without the enforcing agent, over links between network namespaces."""

import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import Row, memory_mib
from tests.harness.flows import Flow, rates
from tests.harness.plane import ControlPlane
from tests.harness.processes import until
from tests.harness.shapes import LINK, RECEIVING, REQUEST, SENDING, Shape, build, contest
from tests.harness.wire import Wire, lacking

SHAPED, PODS = 10, 110
SECONDS, SETTLING = 4, 2
_IN_THE_CHART = ("routed", "hostNetwork")
# For the chart: by direction and sort of pod, its Mbps without and with the agent.
delivered: dict[str, tuple[float, float]] = {}


def _steady(*flows: Any) -> list[float]:
    for flow in flows:
        flow.until_running()
    time.sleep(SETTLING)
    return list(rates(*flows, seconds=SECONDS))


@contextmanager
def _enforced(wire: Any, *pods: Any) -> Iterator[Any]:
    agent = wire.start_agent()
    wire.until_reported(lambda report: report.get("nics"))
    wire.until_guaranteed(*pods)
    yield agent
    agent.kill()
    assert wire.once("--clear").returncode == 0


def _own_rate(wire: Any, shape: Shape, pods: Any, **how: Any) -> float:
    with contest(wire, shape, *pods, **how) as flows:
        return _steady(*flows)[0]


def _of_request(found: list[float]) -> str:
    return f"{min(found) / REQUEST:.2f} to {max(found) / REQUEST:.2f}"


def _sending(wire: Any, name: str) -> Row:
    shape = SENDING[name]
    pods = build(wire, shape)
    without = _own_rate(wire, shape, pods)
    with _enforced(wire, pods[0]):
        got = [_own_rate(wire, shape, pods, ipv6=each) for each in (False, True)]
    wire.config.write_text("network: {shape: true}")
    with _enforced(wire, pods[0]):
        capped = _own_rate(wire, shape, pods, ipv6=True)
    if name in _IN_THE_CHART:
        delivered[f"Sending, {name}"] = without, got[0]
    figure = f"{_of_request(got)}; with nothing to borrow {capped / REQUEST:.2f}; not enforced {without / REQUEST:.2f}"
    work = f"Sending ÷ a request of {REQUEST} Mbps, beside 16 streams: {name}"
    return Row(work, figure, "at least 0.95", min(*got, capped) >= 0.95 * REQUEST)


def _receiving(wire: Any, name: str) -> Row:
    shape, got = RECEIVING[name], []
    pods = build(wire, shape)
    without = _own_rate(wire, shape, pods, receiving=True)
    with _enforced(wire, pods[0]):
        for is_far, streams in itertools.product((False, True), (16, 100)):
            if is_far and streams == 16:
                wire.add_delay(0.02)
            ipv6 = is_far != (streams == 100)
            got.append(_own_rate(wire, shape, pods, ipv6=ipv6, streams=streams, receiving=True))
    if name in _IN_THE_CHART:
        delivered[f"Receiving, {name}"] = without, got[0]
    work = f"Receiving ÷ a request of {REQUEST} Mbps, beside 16 or 100 streams, at 0 or 20 ms: {name}"
    figure = f"{_of_request(got)}; not enforced {without / REQUEST:.2f}"
    return Row(work, figure, "at least 0.95", min(got) >= 0.95 * REQUEST)


def _together(wire: Any, *senders: tuple[Any, int], receiving: bool = False) -> list[float]:
    with ExitStack() as stack:
        return _steady(*(stack.enter_context(Flow(wire, pod.place, n, receiving=receiving)) for pod, n in senders))


def _borrowing(wire: Any) -> Iterator[Row]:
    idle, flood, cheap = wire.pod("idle", REQUEST), wire.pod("flood"), wire.pod("cheap", level="reclaimed_cores")
    with _enforced(wire, idle):
        for direction, receiving, least in (("Sending", False, 0.9), ("Receiving", True, 0.8)):
            (alone,) = _together(wire, (flood, 1), receiving=receiving)
            work = f"{direction} by a pod that requests nothing, alone ÷ the link's speed"
            yield Row(work, f"{alone / LINK:.2f}", f"at least {least}", alone >= least * LINK)
            shared, reclaimed = _together(wire, (cheap, 8), (flood, 8), receiving=receiving)[::-1]
            share = shared / (shared + reclaimed)
            work = f"{direction}: the share of `shared_cores` against `reclaimed_cores`, both flooding"
            figure = f"{share:.2f}, and the other {reclaimed:.1f} Mbps"
            yield Row(work, figure, "at least 0.8, and above 0", share >= 0.8 and reclaimed > 0)


def _shaping(wire: Any) -> Iterator[Row]:
    pods = wire.pod("shaped", SHAPED), wire.host_pod("shaped-on-host", SHAPED)
    wire.config.write_text('{"network": {"shape": true}}')
    with _enforced(wire, *pods):
        senders = [(pod, 1) for pod in pods]
        found = [rate / SHAPED for each in (False, True) for rate in _together(wire, *senders, receiving=each)]
    work = "With `network.shape`: the rate each way ÷ the request"
    yield Row(work, f"{min(found):.2f} to {max(found):.2f}", "0.9 to 1.05", min(found) >= 0.9 and max(found) <= 1.05)


def _until_its_class_works(wire: Any, number: int) -> float:
    obj, (place, addresses, _) = wire.create_pod(f"late-{number}", 33), wire.plug()
    started = time.monotonic()
    wire.show_addresses(obj, addresses)
    until(lambda: wire.rate_taken(place) == "35970Kbit", every=0)
    seconds = time.monotonic() - started
    wire.plane.delete(obj)
    return seconds


def _full_node(wire: Any) -> Iterator[Row]:
    wire.limit(10_000)
    pods = [wire.pod(f"pod-{n}", 70) for n in range(PODS)]
    senders = [(pod, 1) for pod in pods[:4]]
    for direction, receiving, least in (("Sending", False, 0.9), ("Receiving", True, 0.8)):
        ratios, found = [], []
        for _ in range(3):
            plain = sum(_together(wire, *senders, receiving=receiving))
            with _enforced(wire, *pods):
                found.append(sum(_together(wire, *senders, receiving=receiving)))
            ratios.append(found[-1] / plain)
        figure = f"{median(ratios):.2f}, at {median(found) / 1000:.1f} Gbps"
        work = f"{direction} with {PODS} pods' classes ÷ with none, on a 10 Gbps link"
        yield Row(work, figure, f"at least {least}", median(ratios) >= least)
    with _enforced(wire, *pods) as agent:
        waits = [_until_its_class_works(wire, number) for number in range(20)]
        wire.metrics()
        until(lambda: wire.plane.items("/apis/coordination.k8s.io/v1/namespaces/berth-system/leases"))
        mib = memory_mib(agent.child.pid, "VmHWM")
    figure = f"median {median(waits):.2f} s, longest of 20 {max(waits):.2f} s"
    yield Row("From a pod's address appearing to its class working", figure, "under 2 s", max(waits) < 2)
    yield Row(f"The agent's peak memory with {PODS} pods", f"{mib:.0f} MiB", "under 80 MiB", mib < 80)


def measure(folder: Path, certs: Path) -> list[Row]:
    if reason := lacking():
        raise SystemExit(f"the bandwidth benchmark cannot run: {reason}")
    rows: list[Row] = []
    with ControlPlane(folder) as plane:

        @contextmanager
        def new_wire(mbps: int | None = LINK) -> Iterator[Any]:
            with Wire(plane, folder, mbps) as wire:
                yield wire
            plane.reset()

        for row_of, names in ((_sending, SENDING), (_receiving, RECEIVING)):
            for name in names:
                with new_wire() as wire:
                    rows.append(row_of(wire, name))
        for rows_of, mbps in ((_borrowing, LINK), (_shaping, LINK), (_full_node, None)):
            with new_wire(mbps) as wire:
                rows += rows_of(wire)
    return rows
