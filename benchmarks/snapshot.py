"""`berth audit` on a YAML snapshot, beside kubectl reading the same file."""

import subprocess
import sys
from pathlib import Path

from benchmarks.common import REVIEW, Row
from tests.harness import objects as o
from tests.harness.berth import BERTH
from tests.harness.processes import environment
from tests.harness.programs import program
from webhook.files.documents import to_yaml

# A small process starts the command, since a child's peak memory begins at its parent's size.
_LAUNCHER = """
import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode < 2
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def write_snapshot(path: Path, nodes: int) -> None:
    """As `kubectl get -o yaml` writes it, with three workers as large as the review's on each node."""
    model = REVIEW["request"]["object"]
    metadata = {key: value for key, value in model["metadata"].items() if key != "managedFields"}
    metadata |= {"name": "NAME", "uid": "uid-NAME", "labels": metadata["labels"] | {o.PLACEMENT: "Shared"}}
    pod = to_yaml([{**model, "metadata": metadata, "spec": model["spec"] | {"nodeName": "NODE"}}])
    node = to_yaml([o.node("NODE", [o.nic()], {f"example.com/label-{k}": "x" for k in range(15)}, cpu="640")])
    with path.open("w") as file:
        file.write("apiVersion: v1\nitems:\n")
        file.writelines(node.replace("NODE", f"node-{n}") for n in range(nodes))
        file.writelines(pod.replace("NODE", f"node-{n // 3}").replace("NAME", f"w-{n}") for n in range(3 * nodes))
        file.write("kind: List\n")


def cost(*command: object) -> tuple[float, float]:
    """Seconds of CPU, and peak MiB."""
    output = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *map(str, command)], env=environment())
    seconds, kib = map(float, output.split())
    return seconds, kib / 1024


def measure(folder: Path, certs: Path) -> list[Row]:
    small, large = folder / "small.yaml", folder / "large.yaml"
    write_snapshot(small, 1)
    write_snapshot(large, 5000)
    kubectl = program("kubectl"), "label", "--local", "-f", large, "a=b", "-o", "name"
    (seconds, peak), (theirs, _) = cost(*BERTH, "audit", "--objects", large), cost(*kubectl)
    size = large.stat().st_size / 2**20
    growth = (peak - cost(*BERTH, "audit", "--objects", small)[1]) / size
    work = f"`berth audit` on a YAML snapshot of 5,000 nodes ({size:.0f} MiB)"
    return [
        Row(
            f"{work}: memory", f"grows by {growth:.2f} times the file, to {peak:.0f} MiB", "at most 1.5", growth <= 1.5
        ),
        Row(f"{work}: CPU", f"{seconds:.1f} s, {seconds / theirs:.2f} of kubectl's", "at most 1", seconds <= theirs),
    ]
