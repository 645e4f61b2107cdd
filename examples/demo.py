"""`make demo`: the real HTTPS server on a snapshot, asked as the API server and the scheduler would ask it."""

import base64
import json
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import jsonpatch
import yaml

from webhook.reports.mutate import diff

HERE = Path(__file__).parent
BERTH = [sys.executable, "-m", "webhook"]


def post(certs: str, port: int, path: str, body: dict[str, Any]) -> Any:
    tls = ssl.create_default_context(cafile=f"{certs}/ca.crt")
    tls.load_cert_chain(f"{certs}/client.crt", f"{certs}/client.key")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    with opener.open(f"https://127.0.0.1:{port}{path}", json.dumps(body).encode(), timeout=10) as response:
        return json.load(response)


def show(certs: str, ports: dict[str, int]) -> None:
    pod = yaml.safe_load((HERE / "worker.yaml").read_text())
    request = {"uid": "demo", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": "ml", "object": pod}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    patch = post(certs, ports["admission"], "/mutate", review)["response"]["patch"]
    mutated = jsonpatch.apply_patch(pod, json.loads(base64.b64decode(patch)))
    print(f"POST /mutate with examples/worker.yaml\n\n{diff(pod, mutated)}")

    cluster = yaml.safe_load_all((HERE / "cluster.yaml").read_text())
    nodes = [obj["metadata"]["name"] for obj in cluster if obj["kind"] == "Node"]
    answer = post(certs, ports["extender"], "/filter", {"Pod": mutated, "NodeNames": nodes})
    verdicts = dict.fromkeys(answer["NodeNames"], "fits") | answer["FailedNodes"] | answer["FailedAndUnresolvableNodes"]
    print("POST /filter with that pod, and the nodes of examples/cluster.yaml\n")
    for node in nodes:
        print(f"  {node}  {verdicts[node]}")


def main() -> None:
    with tempfile.TemporaryDirectory() as certs:
        subprocess.run([*BERTH, "certs", "generate", "--out", certs], check=True)
        flags = [f"--{name}-port=0" for name in ("admission", "extender", "metrics")]
        flags += ["--address=127.0.0.1", "--drain-seconds=0", f"--cert-dir={certs}", f"--objects={HERE}/cluster.yaml"]
        with subprocess.Popen([*BERTH, "serve", *flags], stderr=subprocess.PIPE, text=True) as server:
            try:
                for line in server.stderr or ():
                    if '"listening"' in line:
                        return show(certs, json.loads(line))
                    print(line, end="", file=sys.stderr)
                sys.exit("the server did not start")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
