"""Katalyst's three families of QoS enhancements: reading and checking them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import orjson

from webhook.domain import keys
from webhook.domain.errors import Refusal, quoted, suggestion
from webhook.domain.qos import DEDICATED, LEVELS, RECLAIMED, SHARED, SYSTEM

FAMILIES = ("cpu", "memory", "network")
ANNOTATIONS = {family: f"{keys.KATALYST}{family}_enhancement" for family in FAMILIES}
NAMESPACE_TYPES = ("host_ns", "host_ns_preferred", "anti_host_ns", "anti_host_ns_preferred")
MAX_KEYS = 256

Values = dict[str, str]

_OOM_RANGES = {RECLAIMED: (-100, -1), SHARED: (0, 99), DEDICATED: (100, 199), SYSTEM: (200, 299)}
_OOM_TOP = 300
_FLOAT = re.compile(r"[+-]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][+-]?[0-9]{1,3})?")


class _Key(NamedTuple):
    family: str
    allowed: str
    usable: Callable[[str], object]
    levels: Sequence[str] = LEVELS
    spellings: Sequence[str] = ()


def _choice(family: str, *values: str, levels: Sequence[str] = LEVELS) -> _Key:
    return _Key(family, ", ".join(values), values.__contains__, levels, values)


def _switch(family: str, levels: Sequence[str] = LEVELS) -> _Key:
    return _choice(family, "true", "false", levels=levels)


def _number(text: str) -> bool:
    return bool(_FLOAT.fullmatch(text)) and 0 <= float(text) < math.inf


_KEYS = {
    "numa_binding": _switch("memory"),
    "numa_exclusive": _switch("memory", [DEDICATED]),
    "oom_priority": _Key("memory", "a whole number", re.compile(r"[+-]?[0-9]{1,18}").fullmatch),
    "rss_overuse_threshold": _Key("memory", "a number above 0", lambda text: _number(text) and float(text) > 0),
    "cpuset_pool": _Key("cpu", "a pool's name", lambda _: True, [SHARED, SYSTEM]),
    "suppression_tolerance_rate": _Key("cpu", "a number of 0 or more", _number, [RECLAIMED]),
    "numa_share": _switch("cpu"),
    "cpu_burst_policy": _choice("cpu", "default", "closed", "static", "dynamic"),
    "cpu_burst_percent": _Key("cpu", "a number of 0 or more", _number),
    "cpu_burst_threshold": _Key("cpu", "any text", lambda _: True),
    "align_by_socket": _switch("cpu"),
    "distribute_evenly_across_numa": _switch("cpu"),
    "full_pcpus_pairing": _switch("cpu"),
    f"{keys.KATALYST}numa_number": _Key("cpu", "a whole number of 0 or more", re.compile(r"[0-9]{1,9}").fullmatch),
    f"{keys.KATALYST}numa_ids": _Key(
        "cpu", "a list such as 0,2-3", re.compile(r"[0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*").fullmatch
    ),
    "namespace_type": _choice("network", *NAMESPACE_TYPES),
    "topology_affinity_restricted": _switch("network"),
}


def source(annotations: Mapping[str, str], family: str, aliases: Sequence[str]) -> str | None:
    """The annotation that holds a family: the standard one, or else the first alias present."""
    return next((key for key in (ANNOTATIONS[family], *aliases) if annotations.get(key) is not None), None)


def parse(key: str, text: str) -> Values:
    try:
        values = orjson.loads(text)
    except orjson.JSONDecodeError:
        values = None
    if not isinstance(values, dict):
        raise Refusal(
            "invalid_enhancement",
            f'annotation {key} is {quoted(text)}; allowed: a JSON object of strings, such as {{"key": "value"}}',
        )
    if fault := validate(values):
        raise Refusal("invalid_enhancement", f"annotation {key}: {fault}")
    return values


def validate(values: Mapping[str, object]) -> str | None:
    """The first error in one family's values, or None."""
    if len(values) > MAX_KEYS:
        return f"it has {len(values)} keys; allowed: {MAX_KEYS}"
    for name, value in values.items():
        if not isinstance(name, str) or not isinstance(value, str):
            shown = "not text" if isinstance(value, dict | list) else quoted(value)
            return f"{quoted(name)} is {shown}; allowed: a string, in quotes"
        known = _KEYS.get(name)
        if known and not known.usable(value):
            return f"{name} is {quoted(value)}{suggestion(value, known.spellings)}; allowed: {known.allowed}"
    return None


def flatten(families: Mapping[str, Values]) -> Values:
    """Katalyst's effective view: one map, in which the later family wins a repeated key."""
    return {name: value for family in FAMILIES for name, value in families.get(family, {}).items()}


def namespace_type(annotations: Mapping[str, str], aliases: Mapping[str, Sequence[str]]) -> str:
    """The kind of NIC that a pod asks for, or "". A family that cannot be read counts as empty."""
    families = {}
    for family, names in aliases.items():
        if key := source(annotations, family, names):
            with suppress(Refusal):
                families[family] = parse(key, annotations[key])
    return flatten(families).get("namespace_type", "")


def _in_json(text: str) -> str:
    """A pattern for these characters in a JSON string, where each can also be written as an escape."""
    return "".join(rf"({re.escape(char)}|\\u(?i:{ord(char):04x}))" for char in text)


# A pattern, because the chart's CEL uses it too and cannot parse JSON.
TOP_OOM_PRIORITY = (
    rf'"{_in_json("oom_priority")}"[ \t\r\n]*:[ \t\r\n]*'
    rf'"?{_in_json("+")}?{_in_json("0")}*{_in_json(str(_OOM_TOP))}[", \t\r\n}}]'
)


def has_top_oom_priority(text: str) -> bool:
    """It reads nothing else, since a pod that has opted out is not refused for its other values."""
    return re.search(TOP_OOM_PRIORITY, text) is not None


def oom_priority(level: str, memory: Values) -> int:
    low, high = _OOM_RANGES[level]
    asked = int(memory.get("oom_priority", low))
    return asked if asked == _OOM_TOP else max(low, min(high, asked))


def warnings(level: str, family: str, values: Values) -> Iterator[str]:
    """Warnings about values that Katalyst accepts, but would not apply as written."""
    for name, value in values.items():
        known = _KEYS.get(name)
        if known is None:
            yield f"{family} enhancement {quoted(name)} is unknown{suggestion(name, _KEYS)}; kept as written"
        elif known.family != family:
            yield f"{name} belongs in the {known.family} enhancement, not {family}"
        elif level not in known.levels and value != "false":
            yield f"{name} has no effect at {level}; it is for {', '.join(known.levels)}"
        elif name == "oom_priority" and (used := oom_priority(level, values)) != int(value):
            yield f"oom_priority {value} is out of range at {level}; Katalyst will use {used}"
