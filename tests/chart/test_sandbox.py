"""`make sandbox` and the commands that it suggests."""

import signal
import subprocess
import sys

from tests.harness.processes import ROOT, Process, until


def test_the_sandboxs_tour_shows_what_it_should(tmp_path):
    sandbox = Process([sys.executable, "-m", "tests.harness.sandbox", tmp_path], tmp_path / "log")
    try:
        sandbox.wait_for(lambda: "Ctrl-C stops" in sandbox.output(), "the sandbox")
        export, *tour = (line.strip() for line in sandbox.output().splitlines() if line.startswith("  "))

        def run(command):
            return subprocess.run(["sh", "-c", f"{export}; {command}"], cwd=ROOT, capture_output=True, text=True).stdout

        expected = ["shared_node: 1", "Moves: 1", "No node is shared", "2 of 3 fit", "photos-worker created", "State: "]
        for command, text in zip(tour, expected, strict=True):
            assert text in run(command), command
        until(lambda: "4 Exclusive" in (said := run(tour[-1])) and "Waiting: 1" in said)
    finally:
        sandbox.signal(signal.SIGTERM)
        sandbox.child.wait()
