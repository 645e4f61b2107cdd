"""A like patch in kopf: its admission code and HTTPS server, without the operator that would need a cluster."""

import asyncio
import functools
import sys
from typing import Any

import kopf
import uvloop
from kopf._cogs.structs import references
from kopf._core.engines import admission, indexing
from kopf._core.reactor import inventory


async def mutate(labels: Any, patch: Any, **_: Any) -> None:
    if "fluid.io/dataset" not in labels:
        return
    workers = {"matchExpressions": [{"key": "fluid.io/dataset", "operator": "Exists"}]}
    apart = {"labelSelector": workers, "topologyKey": "kubernetes.io/hostname", "namespaceSelector": {}}
    fuse = {"key": f"fluid.io/f-{labels['fluid.io/dataset']}", "operator": "In", "values": ["true"]}
    near = {"weight": 100, "preference": {"matchExpressions": [fuse]}}
    patch.metadata.labels["berth.dev/claim"] = "pending"
    patch.spec["affinity"] = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [near]},
    }
    patch.metadata.annotations["katalyst.kubewharf.io/qos_level"] = "shared_cores"
    patch.metadata.annotations["qrm.katalyst.kubewharf.io/netcls_id"] = "0"


async def main(certs: str, port: str) -> None:
    kopf.on.mutate("", "v1", "pods", id="mutate")(mutate)
    insights = references.Insights()
    insights.webhook_resources.add(references.Resource("", "v1", "pods", kind="Pod", namespaced=True))
    serve = functools.partial(
        admission.serve_admission_request,
        settings=kopf.OperatorSettings(),
        registry=kopf.get_default_registry(),
        insights=insights,
        memories=inventory.ResourceMemories(),
        memobase=kopf.Memo(),
        indices=indexing.OperatorIndexers().indices,
    )
    async for _ in kopf.WebhookServer(
        addr="127.0.0.1", port=int(port), certfile=f"{certs}/tls.crt", pkeyfile=f"{certs}/tls.key"
    )(serve):
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
