"""The worker's pod that each of Fluid's runtimes makes, in the fields that decide where it runs."""

from collections.abc import Callable
from typing import NamedTuple

from webhook.domain import schemas
from webhook.domain.objects import Json
from webhook.workloads import fluid_memory
from webhook.workloads.fields import count, flag, maps, read, section, strings, text
from webhook.workloads.fluid_memory import FluidRefuses, at_least, cache_in_memory

_WORKER = "spec", "worker"


class Sources(NamedTuple):
    runtime: Json
    dataset: Json
    profile: Json  # Its ThinRuntimeProfile or CacheRuntimeClass.


class Worker(NamedTuple):
    template: Json
    replicas: int
    allocates_ports: bool = False
    claim_templates: tuple[Json, ...] = ()
    dropped: tuple[str, ...] = ()  # Resources that the runtime states, and Fluid does not pass on.
    dropped_by_release: tuple[str, ...] = ()  # Those that only versions after 1.0.8 pass on.


def _resources(obj: Json, *component: str) -> Json:
    return dict(read(obj, (*component, "resources"), schemas.Resources, {}))


def _metadata(runtime: Json, *parents: tuple[str, ...]) -> Json:
    return {
        field: {key: value for path in parents for key, value in strings(runtime, *path, "podMetadata", field).items()}
        for field in ("labels", "annotations")
    }


def _usual(sources: Sources, app: str, resources: Json) -> Worker:
    runtime = sources.runtime
    on_host = text(runtime, *_WORKER, "networkMode") != "ContainerNetwork"
    spec = {
        "containers": [{"name": f"{app}-worker", "resources": resources}],
        "hostNetwork": on_host,
        "nodeSelector": strings(runtime, *_WORKER, "nodeSelector"),
        "tolerations": maps(sources.dataset, "spec", "tolerations"),
    }
    template = {"metadata": _metadata(runtime, ("spec",), _WORKER), "spec": spec}
    return Worker(template, count(runtime, "spec", "replicas", default=0), allocates_ports=on_host)


def _with_cache(runtime: Json) -> Json:
    return at_least(_resources(runtime, *_WORKER), cache_in_memory(runtime))


def _mounted(runtime: Json, field: str) -> list[Json]:
    """Those of the runtime's volumes or claim templates that the worker mounts."""
    names = [each.get("name") for each in maps(runtime, *_WORKER, "volumeMounts")]
    listed = maps(runtime, "spec", field)
    return [each for each in listed if (each.get("name") or text(each, "metadata", "name")) in names]


def _cpu_and_memory(*sources: Json) -> tuple[Json, tuple[str, ...]]:
    """What is kept of these resources, of which later ones win, and the names of the rest."""
    sides = {
        side: {k: v for each in sources for k, v in (each.get(side) or {}).items()} for side in ("requests", "limits")
    }
    kept = {
        side: {name: values[name] for name in ("cpu", "memory") if name in values} for side, values in sides.items()
    }
    return kept, tuple(sorted({name for values in sides.values() for name in values} - {"cpu", "memory"}))


def _alluxio_ports(runtime: Json, component: str, prefix: str, *names: str) -> list[Json]:
    properties = strings(runtime, "spec", "properties")
    ports = []
    for name in names:
        stated = properties.get(f"{prefix}.{name}.port") or ""
        port = int(stated) if stated.isdecimal() else count(runtime, "spec", component, "ports", name, default=0)
        ports += [{"containerPort": port}] * bool(port)
    return ports


def alluxio(sources: Sources) -> Worker:
    runtime = sources.runtime
    worker = _usual(sources, "alluxio", _with_cache(runtime))
    spec = worker.template["spec"]
    spec["containers"].append({"name": "alluxio-job-worker", "resources": _resources(runtime, "spec", "jobWorker")})
    spec["containers"][0]["ports"] = _alluxio_ports(runtime, "worker", "alluxio.worker", "rpc", "web")
    spec["containers"][1]["ports"] = _alluxio_ports(runtime, "jobWorker", "alluxio.job.worker", "rpc", "web", "data")
    spec["volumes"] = _mounted(runtime, "volumes")
    return worker._replace(dropped_by_release=_cpu_and_memory(_resources(runtime, *_WORKER))[1])


def jindo(sources: Sources) -> Worker:
    runtime = sources.runtime
    worker = _usual(sources, "jindofs", _with_cache(runtime))
    template = worker.template
    template["spec"]["hostNetwork"] = on_host = text(runtime, "spec", "networkmode") != "ContainerNetwork"
    template["spec"]["tolerations"] = template["spec"]["tolerations"] + maps(runtime, *_WORKER, "tolerations")
    if older := strings(runtime, "spec", "labels") | strings(runtime, *_WORKER, "labels"):
        if template["metadata"]["labels"]:
            raise FluidRefuses("it has both labels and podMetadata.labels")
        template["metadata"]["labels"] = older
    replicas = 0 if flag(runtime, *_WORKER, "disabled") else worker.replicas
    _, others = _cpu_and_memory(_resources(runtime, *_WORKER))
    return worker._replace(replicas=replicas, allocates_ports=on_host, dropped_by_release=others)


def juicefs(sources: Sources) -> Worker:
    runtime, mounts = sources.runtime, maps(sources.dataset, "spec", "mounts")
    is_community = any(each.get("name") == "metaurl" for mount in mounts[:1] for each in maps(mount, "encryptOptions"))
    sized_by_hand = section(runtime, *_WORKER, "options").get("cache-size")
    resources = _resources(runtime, *_WORKER) if is_community or sized_by_hand else _with_cache(runtime)
    worker = _usual(sources, "juicefs", resources)
    worker.template["spec"]["volumes"] = _mounted(runtime, "volumes")
    # Only the community edition has a port, for its metrics.
    return worker._replace(
        allocates_ports=worker.allocates_ports and is_community,
        claim_templates=tuple(_mounted(runtime, "volumeClaimTemplates")),
    )


def efc(sources: Sources) -> Worker:
    worker = _usual(sources, "efc", _with_cache(sources.runtime))
    return worker._replace(replicas=0) if flag(sources.runtime, *_WORKER, "disabled") else worker


def vineyard(sources: Sources) -> Worker:
    runtime = sources.runtime
    resources, dropped = _cpu_and_memory(_resources(runtime, *_WORKER))
    worker = _usual(sources, "vineyard", fluid_memory.for_vineyard(resources, cache_in_memory(runtime)))
    worker.template["spec"] |= {"tolerations": [], "volumes": _mounted(runtime, "volumes")}
    return worker._replace(dropped=dropped)


def thin(sources: Sources) -> Worker:
    runtime, profile = sources.runtime, sources.profile
    resources, dropped = _cpu_and_memory(_resources(profile, *_WORKER), _resources(runtime, *_WORKER))
    worker = _usual(sources, "thin", resources)
    spec = worker.template["spec"]
    spec["containers"][0]["ports"] = maps(profile, *_WORKER, "ports") + maps(runtime, *_WORKER, "ports")
    spec["nodeSelector"] = spec["nodeSelector"] or strings(profile, *_WORKER, "nodeSelector")
    spec["volumes"] = _mounted(profile, "volumes") + _mounted(runtime, "volumes")
    replicas = worker.replicas if flag(runtime, *_WORKER, "enabled") else 0
    return Worker({"metadata": {"labels": {}, "annotations": {}}, "spec": spec}, replicas, dropped=dropped)


def cache(sources: Sources) -> Worker:
    runtime, path = sources.runtime, ("topology", "worker", "template")
    base = read(sources.profile, path, schemas.Pod, Json())
    spec, own = dict(section(base, "spec")), _metadata(runtime, _WORKER)
    first, *others = spec.get("containers") or [{"name": "worker"}]
    resources = _resources(runtime, *_WORKER) or first.get("resources") or {}
    spec["containers"] = [first | {"resources": fluid_memory.for_cache_runtime(resources, runtime)}, *others]
    spec["nodeSelector"] = strings(spec, "nodeSelector") | strings(runtime, *_WORKER, "nodeSelector")
    spec["tolerations"] = [
        *maps(spec, "tolerations"),
        *maps(sources.dataset, "spec", "tolerations"),
        *maps(runtime, *_WORKER, "tolerations"),
    ]
    spec["volumes"] = maps(spec, "volumes") + _mounted(runtime, "volumes")
    metadata = {field: strings(base, "metadata", field) | own[field] for field in own}
    has_none = flag(runtime, *_WORKER, "disabled") or (sources.profile and not base)
    # The CRD's default of one replica applies only if spec.worker is there.
    default = int(runtime["spec"].get("worker") is not None) if section(runtime, "spec") else 0
    return Worker(
        {"metadata": metadata, "spec": spec}, 0 if has_none else count(runtime, *_WORKER, "replicas", default=default)
    )


# By kind: the name of its chart, and how it makes a worker.
RUNTIMES: dict[str, tuple[str, Callable[[Sources], Worker]]] = {
    "AlluxioRuntime": ("alluxio", alluxio),
    "JindoRuntime": ("jindofs", jindo),
    "JuiceFSRuntime": ("juicefs", juicefs),
    "EFCRuntime": ("efc", efc),
    "VineyardRuntime": ("vineyard", vineyard),
    "ThinRuntime": ("thin", thin),
    "CacheRuntime": ("", cache),
}
