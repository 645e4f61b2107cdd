"""Reviews a second, beside bare aiohttp, OPA, kopf and Berth's last release."""

import base64
import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import jsonpatch

from benchmarks.common import (
    AS_TODAY,
    HERE,
    ON_CLIENT_CORE,
    ON_SERVER_CORE,
    PINNED_BERTH,
    REVIEW,
    REVIEW_BYTES,
    Client,
    Row,
    python_rival,
    rival,
)
from tests.harness import objects as o
from tests.harness.berth import Server
from tests.harness.processes import free_port
from tests.harness.programs import program
from tests.harness.release import last_release

BARE, BERTH, RULES, CEL = "Bare aiohttp", "Berth", "Berth, 50 rules", "Berth, 50 rules, 10 with CEL"
ROUTED, RELEASED = "Bare aiohttp, with a router", "The last release"
TURNS, SECONDS = 15, 2  # In short turns, so that a machine's changing speed touches all alike.
RELEASE_TURNS = 100  # One turn's ratio varies by about 10%, and the target allows a loss of only 5%.
rates: dict[str, float] = {}


def _rules(with_cel: bool) -> dict[str, Any]:
    """Ten rules of each of five sorts. The last matches the pod, and the others do not."""
    rules = []
    for n in range(10):
        matches = [
            {"namespaces": [f"team-{n}"], "labels": {"tier": "offline"}},
            {"annotations": {"example.com/tier": str(n)}},
            {"priorityClasses": [f"class-{n}"]},
            {"when": f"object.metadata.labels.release == 'r{n}'"} if with_cel else {"ownerKinds": [f"Kind{n}"]},
            {"labels": {"app": "alluxio" if n == 9 else f"app-{n}"}},
        ]
        rules += [{"match": match, "level": "reclaimed_cores"} for match in matches]
    return {"qos": {"rules": rules}}


def _check(name: str, reply: bytes) -> None:
    response = json.loads(reply)["response"]
    assert response["allowed"] and response["uid"] == REVIEW["request"]["uid"] and not response.get("warnings"), name
    if name not in (BARE, ROUTED):
        pod = jsonpatch.apply_patch(REVIEW["request"]["object"], json.loads(base64.b64decode(response["patch"])))
        assert pod["spec"]["affinity"]["podAntiAffinity"][o.REQUIRED] == [o.WIDE_TERM], name
        assert "fluid.io/f-ml-training-imagenet" in json.dumps(pod["spec"]["affinity"]["nodeAffinity"]), name
        level = "reclaimed_cores" if name in (RULES, CEL) else "shared_cores"
        meta = pod["metadata"]
        assert (meta["annotations"][o.LEVEL], meta["labels"]["berth.dev/claim"]) == (level, "pending"), name


def _load(folder: Path, certs: Path, name: str, port: int, seconds: int) -> dict[str, float]:
    path = "/" if name == "OPA" else "/mutate"
    _check(name, expected := Client(certs, port).post(path, REVIEW_BYTES))
    (folder / "body").write_bytes(REVIEW_BYTES)
    (folder / "expected").write_bytes(expected)
    command = [*ON_CLIENT_CORE, program("wrk"), "-t1", "-c16", f"-d{seconds}s", f"-s{HERE}/load.lua"]
    env = {**os.environ, "BODY": f"{folder}/body", "EXPECTED": f"{folder}/expected"}
    output = subprocess.check_output([*command, f"https://127.0.0.1:{port}{path}"], env=env, text=True)
    result: dict[str, float] = json.loads(output.splitlines()[-1])
    assert not result["wrong"], f"{name} gave {result['wrong']} wrong answers"
    return result


def _beside_the_release(folder: Path, certs: Path, ports: dict[str, int]) -> Row:
    ratios = []
    for turn in range(RELEASE_TURNS):
        names = (BERTH, RELEASED) if turn % 2 else (RELEASED, BERTH)
        rate = {name: _load(folder, certs, name, ports[name], 1)["rate"] for name in names}
        ratios.append(rate[BERTH] / rate[RELEASED])
    low, kept, high = quantiles(ratios)
    figure = f"{kept:.2f}; half of the turns gave {low:.2f} to {high:.2f}"
    return Row("Berth ÷ its last release", figure, "at least 0.95", kept >= 0.95)


def measure(folder: Path, certs: Path) -> list[Row]:
    with ExitStack() as stack:
        ports = {BARE: stack.enter_context(python_rival(folder, certs, "bare"))}
        ports[ROUTED] = stack.enter_context(python_rival(folder, certs, "bare", "routed"))
        dataset = f"--objects={HERE}/review-worker-dataset.json"
        for name, config in {BERTH: {}, RELEASED: AS_TODAY, RULES: _rules(False), CEL: _rules(True)}.items():
            command = (*ON_SERVER_CORE, *last_release().command) if name == RELEASED else PINNED_BERTH
            ports[name] = stack.enter_context(Server(folder, certs, dataset, config=config, command=command)).admission
        flags = [f"--addr=127.0.0.1:{(port := free_port())}", f"--tls-cert-file={certs}/tls.crt"]
        flags += [f"--tls-private-key-file={certs}/tls.key", "--log-level=error", "--skip-version-check"]
        opa = rival(folder, port, program("opa"), "run", "--server", *flags, HERE / "rivals" / "mutate.rego")
        ports |= {
            "OPA": stack.enter_context(opa),
            "kopf": stack.enter_context(python_rival(folder, certs, "with_kopf")),
        }
        for name, port in ports.items():
            _load(folder, certs, name, port, 1)
        runs = [{name: _load(folder, certs, name, port, SECONDS) for name, port in ports.items()} for _ in range(TURNS)]
        of_release = _beside_the_release(folder, certs, ports)
    rate, p50, p99 = (
        {name: median(run[name][key] for run in runs) for name in ports} for key in ("rate", "p50", "p99")
    )
    rates.update({name: value for name, value in rate.items() if name != RELEASED})

    def ratio(one: str, other: str) -> float:
        return median(run[one]["rate"] / run[other]["rate"] for run in runs)

    of_bare, of_opa, tail = ratio(BERTH, BARE), ratio(BERTH, "OPA"), p99[BERTH] / p50[BERTH]
    return [
        *(Row(f"Reviews: {n}", f"{rate[n]:,.0f} a second; median {p50[n]:.1f} ms, p99 {p99[n]:.1f} ms") for n in ports),
        Row("Berth ÷ bare aiohttp", f"{of_bare:.2f}", "at least 0.6", of_bare >= 0.6),
        Row("Berth ÷ bare aiohttp with a router", f"{ratio(BERTH, ROUTED):.2f}"),
        Row("Berth ÷ OPA", f"{of_opa:.1f}", "at least 2", of_opa >= 2, {"reviews": rate[BERTH], "opa": of_opa}),
        of_release,
        Row("Berth's p99 ÷ its median", f"{tail:.1f}", "under 3", tail < 3),
        Row("50 rules ÷ none", f"{(kept := ratio(RULES, BERTH)):.2f}", "at least 0.8", kept >= 0.8),
        Row("50 rules, 10 with CEL ÷ none", f"{(kept := ratio(CEL, BERTH)):.2f}", "at least 0.8", kept >= 0.8),
    ]
