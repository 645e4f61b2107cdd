"""TCP streams between a Wire's pods and its peer, and the payload that they deliver."""

import itertools
import re
import time
from contextlib import ExitStack

from tests.harness.processes import Process, until
from tests.harness.wire import PEER

_ports = itertools.count(5201)


class Flow(ExitStack):
    """It runs until it is closed. Other tests must not take its CPU, since that would look like a lack of bandwidth."""

    def __init__(self, wire, place, streams=1, target=PEER, receiving=False, flags=("-Ccubic",)):
        super().__init__()
        self.wire, self.port, self.streams, self.receiving = wire, next(_ports), streams, receiving
        iperf, log = ["nice", "-n-20", "iperf3", "-p", self.port, "-i0"], wire.dir / f"iperf-{self.port}.log"
        self.callback(Process([*wire.peer.prefix, *iperf, "--server", "--bind", target], log).kill)
        until(lambda: wire.peer.sh(f"ss -Hltn sport = :{self.port}"), every=0.01)
        arguments = "-c", target, "-P", streams, "-t0", *flags, *["--reverse"] * receiving
        self.client = Process([*place.prefix, *iperf, *arguments], log)
        self.callback(self.client.kill)

    def _sizes(self):
        sockets = self.wire.peer.sh(f"ss -Htni sport = :{self.port}")
        return list(map(int, re.findall(rf"bytes_{'acked' if self.receiving else 'received'}:(\d+)", sockets)))

    def until_running(self):
        self.client.wait_for(lambda: sum(size > 1000 for size in self._sizes()) >= self.streams, "the streams")
        return self

    def count(self):
        """When, and the bytes delivered by then."""
        started, size = time.monotonic(), sum(self._sizes())
        return (started + time.monotonic()) / 2, size


def rates(*flows, seconds=1.0):
    """The Mbps of each over the next seconds."""
    before = [flow.count() for flow in flows]
    time.sleep(seconds)  # The measurement itself.
    return [
        (size - first) * 8e-6 / (end - start)
        for (start, first), (end, size) in zip(before, [flow.count() for flow in flows], strict=True)
    ]
