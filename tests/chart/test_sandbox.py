"""`make sandbox`, the commands that it suggests, and the tutorial."""

import re
import signal
import subprocess
import sys

import pytest

from tests.harness.processes import ROOT, Process, environment, until
from tests.harness.programs import KUBERNETES


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Process([sys.executable, "-m", "tests.harness.sandbox", tmp_path], tmp_path / "log")

    def run(command):
        script = f"{export}; {command} 2>&1"
        return subprocess.run(["sh", "-c", script], cwd=ROOT, env=environment(), capture_output=True, text=True).stdout

    try:
        sandbox.wait_for(lambda: "Ctrl-C stops" in sandbox.output(), "the sandbox")
        export, *sandbox.tour = (line.strip() for line in sandbox.output().splitlines() if line.startswith("  "))
        sandbox.run = run
        yield sandbox
    finally:
        sandbox.signal(signal.SIGTERM)
        sandbox.child.wait()


@pytest.mark.slow
def test_the_sandboxs_tour_shows_what_it_should(sandbox):
    expected = ["shared_node: 1", "Moves: 1", "No node is shared", "2 of 3 fit", "photos-worker created", "State: "]
    for command, text in zip(sandbox.tour, expected, strict=True):
        assert text in sandbox.run(command), command
    until(lambda: "4 Exclusive" in (said := sandbox.run("berth status")) and "Waiting: 1" in said)


def in_any_order_of_nodes(text):
    """Which worker gets which node is chance. So the numbers go, and lines that start with a node are sorted."""
    text = re.sub(r"general-\d", "general-N", text)
    return re.sub(r"(?m)(^ *general-N.*\n)+", lambda found: "".join(sorted(found[0].splitlines(True))), text)


@pytest.mark.skipif(KUBERNETES != "1.34", reason="the tutorial shows kubectl 1.34's messages")
@pytest.mark.slow
def test_each_step_of_the_tutorial_shows_its_real_output(sandbox):
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    steps = [step.split("\n", 1) for step in re.split(r"(?m)^\$ ", "".join(blocks))[1:]]
    listings = []
    for command, shown in steps:
        pattern = "(?s:.*)".join(map(re.escape, in_any_order_of_nodes(shown).split("...\n")))
        said = []

        def matches(command=command, pattern=pattern, said=said):
            said.append(sandbox.run(command))
            return re.fullmatch(pattern, in_any_order_of_nodes(said[-1]))

        only_reads = re.search(r"^berth | get |--dry-run", command)
        until(matches, lambda command=command, said=said: f"{command}\n{said[-1]}", 60 if only_reads else 0)
        if "get pods" in command:
            listings.append(dict(map(str.split, said[-1].splitlines())))
    before, after = listings
    assert len(set(before.values())) == 4 and before.items() <= after.items()
