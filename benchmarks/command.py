"""`berth mutate`, from start to end."""

import compileall
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.common import HERE, REVIEW, RUNS, Row
from webhook.files.documents import to_yaml


def _seconds(folder: Path, count: int, runs: int) -> float:
    pod = REVIEW["request"]["object"]
    pod = {**pod, "metadata": {key: value for key, value in pod["metadata"].items() if key != "managedFields"}}
    (folder / "pods.yaml").write_text("---\n".join([to_yaml(pod)] * count))
    command = [
        Path(sys.executable).with_name("berth"),
        "mutate",
        folder / "pods.yaml",
        "--objects",
        HERE / "review-worker-dataset.json",
    ]
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        output = subprocess.check_output(list(map(str, command)))
        times.append(time.perf_counter() - started)
        assert output.count(b"berth.dev/claim: pending") == count
    return median(times)


def measure(folder: Path, certs: Path) -> list[Row]:
    compileall.compile_dir(HERE.parent / "webhook", quiet=1)  # As installing does.
    one, thousand, many = _seconds(folder, 1, 11), _seconds(folder, 1000, RUNS), _seconds(folder, 10_000, RUNS)
    return [
        Row("`berth mutate`, one document", f"{one:.2f} s", "within 0.5", one <= 0.5),
        Row(
            "10,000 documents ÷ 1,000",
            f"{many / thousand:.1f} ({many:.0f} s for 10,000)",
            "at most 12",
            many / thousand <= 12,
        ),
    ]
