"""The memory that each of Fluid's runtimes adds to a worker for a tiered store."""

from typing import NamedTuple

from webhook.domain.json_edits import Path
from webhook.domain.objects import Json, dig
from webhook.workloads.fields import amount, paths, section, text

_VINEYARD_ITSELF = 500 * 2**20
_EFC_DEFAULT = 2**30


class FluidRefuses(Exception):
    """Fluid would make no workers from this runtime."""


class _Level(NamedTuple):
    in_memory: bool
    quotas: list[int]  # Bytes, for each of its folders.


def _levels(runtime: Json) -> list[_Level]:
    levels = []
    for path in paths(runtime, "spec", "tieredstore", "levels"):
        folders = len(text(runtime, *path, "path").split(","))
        if listed := text(runtime, *path, "quotaList"):
            quotas = [amount(each, (*path, "quotaList")) for each in listed.split(",")]
        elif (quota := section(runtime, *path).get("quota")) is not None:
            quotas = [amount(quota, (*path, "quota")) // folders] * folders
        else:
            raise FluidRefuses("a level of spec.tieredstore has neither quota nor quotaList")
        if len(quotas) != folders:
            raise FluidRefuses("a level of spec.tieredstore has more or fewer quotas than paths")
        levels.append(_Level(text(runtime, *path, "mediumtype") not in ("SSD", "HDD"), quotas))
    return levels


def cache_in_memory(runtime: Json) -> int:
    """The bytes of cache that Fluid counts as the worker's memory. Each runtime reads the levels in its own way."""
    levels = _levels(runtime)
    in_memory = [level for level in levels if level.in_memory]
    match runtime["kind"]:
        case "AlluxioRuntime" | "VineyardRuntime":
            return sum(sum(level.quotas) for level in in_memory)
        case "EFCRuntime":
            return (in_memory[0].quotas[0] if in_memory else 0) if levels else _EFC_DEFAULT
        case _:  # Jindo and JuiceFS take the medium of the last level, and the quota of the first.
            return sum(levels[0].quotas) if levels and levels[-1].in_memory else 0


def _memory(resources: Json, side: str) -> int:
    path: Path = ("spec", "worker", "resources", side, "memory")
    return amount(dig(resources, side, "memory"), path)


def _with_memory(resources: Json, side: str, size: int) -> Json:
    return resources | {side: (resources.get(side) or {}) | {"memory": in_binary_units(size)}}


def in_binary_units(size: int) -> str:
    power = next(power for power in (3, 2, 1, 0) if size % 1024**power == 0)
    return f"{size // 1024**power}{('', 'Ki', 'Mi', 'Gi')[power]}"


def at_least(resources: Json, cache: int) -> Json:
    if 0 < (limit := _memory(resources, "limits")) < cache:
        sizes = f"{in_binary_units(cache)} of memory, and the worker's limit is {in_binary_units(limit)}"
        raise FluidRefuses(f"spec.tieredstore takes {sizes}")
    return _with_memory(resources, "requests", cache) if cache > _memory(resources, "requests") else resources


def for_vineyard(resources: Json, cache: int) -> Json:
    if not cache:
        raise FluidRefuses("spec.tieredstore has no level with the mediumtype MEM")
    request = max(cache + _VINEYARD_ITSELF, _memory(resources, "requests"))
    return _with_memory(
        _with_memory(resources, "requests", request), "limits", max(request, _memory(resources, "limits"))
    )


def for_cache_runtime(resources: Json, runtime: Json) -> Json:
    """Its levels are added to a request and to a limit, but only to those that are stated."""
    cache = 0
    for path in paths(runtime, "spec", "worker", "tieredStore", "levels"):
        medium = "emptyDir" if text(runtime, *path, "emptyDir", "medium") == "Memory" else "processMemory"
        cache += amount(section(runtime, *path, medium).get("quota"), (*path, medium, "quota"))
    for side in ("requests", "limits"):
        if cache and (stated := _memory(resources, side)):
            resources = _with_memory(resources, side, stated + cache)
    return resources
