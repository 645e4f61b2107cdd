"""Filter calls a second, one at a time, beside a server that echoes the names."""

import json
import time
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.common import PINNED_BERTH, REVIEW, RUNS, Client, Row, on_client_core, python_rival
from tests.harness import objects as o
from tests.harness.berth import Server

TURNS, CALLS = 20, 100  # In short turns, so that a machine's changing speed touches all alike.


def _rates(folder: Path, certs: Path, count: int) -> dict[str, float]:
    names = [f"node-{n:05}" for n in range(count)]
    cluster = [o.node(name, [o.nic(), o.nic("eth1", 1000)]) for name in names]
    cluster += [
        o.worker(f"on-{name}", nodeName=name, mbps=8500, annotations={o.Q + "nic_name": "eth0"}) for name in names[::2]
    ]
    (folder / "cluster.json").write_text(json.dumps(cluster))
    worker = REVIEW["request"]["object"]
    streamer = {
        **worker,
        "metadata": {"name": "streamer"},
        "spec": {**worker["spec"], "containers": [o.container(mbps=2000)]},
    }
    server = Server(folder, certs, f"--objects={folder}/cluster.json", command=PINNED_BERTH)
    with server, python_rival(folder, certs, "bare") as bare, on_client_core():
        cases = {"bare": (bare, worker), "worker": (server.extender, worker), "bandwidth": (server.extender, streamer)}
        calls = {}
        for name, (port, pod) in cases.items():
            client = Client(certs, port)
            body = json.dumps({"Pod": pod, "NodeNames": names}, separators=(",", ":")).encode()
            answer = json.loads(expected := client.post("/filter", body))
            assert name == "bare" or (answer["NodeNames"], sorted(answer["FailedNodes"])) == (names[1::2], names[::2])
            calls[name] = client, body, expected
        spent = {name: [0.0] * RUNS for name in cases}
        for run, _, (name, (client, body, expected)) in product(range(RUNS), range(TURNS), calls.items()):
            started = time.perf_counter()
            assert all(client.post("/filter", body) == expected for _ in range(CALLS))
            spent[name][run] += time.perf_counter() - started
    return {name: TURNS * CALLS / median(runs) for name, runs in spent.items()}


def measure(folder: Path, certs: Path) -> list[Row]:
    small, large = _rates(folder, certs, 500), _rates(folder, certs, 5000)
    rows = [Row("Filter of 5,000 names: bare echo", f"{large['bare']:,.0f} a second")]
    for name, target in (("worker", 0.4), ("bandwidth", 0.25)):
        share = large[name] / large["bare"]
        rows.append(
            Row(
                f"Filter: a {name} pod",
                f"{large[name]:,.0f} a second, {share:.2f} of bare",
                f"at least {target}",
                share >= target,
            )
        )
    growth = max(small[name] / large[name] for name in ("worker", "bandwidth"))
    return [*rows, Row("Filter time, 5,000 nodes ÷ 500", f"{growth:.1f}", "at most 10", growth <= 10)]
