"""Child processes, ports, and waiting on a condition."""

import itertools
import os
import random
import socket
import subprocess
import time
from pathlib import Path

from tests.harness.forks import Fork, can_fork

ROOT = Path(__file__).parents[2]
# Tests run in several processes. Each has ports and loopback addresses of its own.
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
# Below the range of outgoing connections, so that a port is still free when its server restarts.
_OWN_PORTS = range(15000 + WORKER, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
_ports = itertools.cycle(random.sample(_OWN_PORTS, len(_OWN_PORTS)))


def free_port():
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("", port := next(_ports)))
                return port
            except OSError:
                continue


def until(condition, what="a condition", seconds=60, every=0.05):
    """The first true value of `condition`. `what` may be a function, to describe a failure."""
    started = asked = time.monotonic()
    while not (value := condition()):
        now = time.monotonic()
        if now > started + seconds:
            raise AssertionError(f"not within {seconds} s: {what() if callable(what) else what}")
        # A long wait, or a costly question, is asked less often: other tests need the cores.
        time.sleep(min(max(every, (now - started) / 10, 3 * (now - asked)), 0.5))
        asked = time.monotonic()
    return value


def environment(**extra):
    """One in which nothing can find the user's cluster or settings."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("BERTH_", "KUBERNETES_", "HELM_"))}
    return {**inherited, "KUBECONFIG": "/nonexistent/kubeconfig", **extra}


class Process:
    def __init__(self, command, log, env=None):
        self.command, self.log, self.env = [str(part) for part in command], Path(log), env or {}
        self.start()

    def start(self):
        if can_fork(self.command, self.env):
            self.log.touch()
            self.child = Fork(self.command, environment(**self.env), ROOT, (os.devnull, self.log, self.log))
            return
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment(**self.env), cwd=ROOT
            )

    @property
    def alive(self):
        return self.child.poll() is None

    @property
    def status(self):
        return self.child.poll()

    def signal(self, number):
        self.child.send_signal(number)

    def kill(self):
        self.child.kill()
        self.child.wait()

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for(self, condition, what, seconds=90):
        def check():
            assert self.alive, f"{self.command[0]} ended:\n{self.output()[-3000:]}"
            return condition()

        return until(check, lambda: f"{what}\n{self.output()[-3000:]}", seconds)
