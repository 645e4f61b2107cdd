"""The nftables table that gives each packet its class. It drops nothing, and sets nothing but the priority."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import orjson

from webhook.agent import classes
from webhook.agent.cgroups import Cgroup
from webhook.agent.commands import run
from webhook.agent.tc import HANDLE
from webhook.domain import qos
from webhook.domain.errors import HostError
from webhook.domain.objects import Json, dig

_TABLE = "inet berth"
# Adding it first makes the deletion succeed whether it existed or not.
_REMOVE = f"add table {_TABLE}\ndelete table {_TABLE}\n"
_ANY_CLASS = f"{HANDLE}0-{HANDLE}ffff"
_LATE = 300  # After the chains of kube-proxy and CNI plug-ins.


class Rules(NamedTuple):
    nics: Collection[str]
    by_address: Mapping[str, int]
    by_cgroup: Mapping[Cgroup, int]
    wrong_ways: Collection[tuple[int, str]]  # Classes and the interfaces that are not theirs, for which to count bytes.


class Table(NamedTuple):
    """What the kernel has."""

    contents: bytes  # Without its counters.
    classes: set[int]  # Those that some address or cgroup is given.
    wrong_way_bytes: dict[tuple[int, str], int]


def _class(number: int) -> str:
    return f"{HANDLE}{number:x}"


def _elements(items: Iterable[str]) -> str:
    listed = ", ".join(sorted(items))
    return f"elements = {{ {listed} }};" if listed else ""


def script_for(rules: Rules) -> str:
    """One transaction, so that no packet is classified by half a table."""
    addresses = {
        version: _elements(
            f"{key} : {_class(value)}" for key, value in rules.by_address.items() if (":" in key) == (version == 6)
        )
        for version in (4, 6)
    }
    lines = [
        f"map ipv4 {{ typeof ip saddr : meta priority; {addresses[4]} }}",
        f"map ipv6 {{ typeof ip6 saddr : meta priority; {addresses[6]} }}",
        f"chain forwarded {{ type filter hook forward priority {_LATE};",
        f"meta priority set {_class(classes.LEVELS[qos.SHARED])}",
        "meta priority set ip saddr map @ipv4",
        "meta priority set ip6 saddr map @ipv6",
        "}",
        f"chain local {{ type filter hook output priority {_LATE};",
        # Only the host's own sockets have a user here. A tunnel's packet keeps the class of the packet inside it.
        f"meta skuid >= 0 meta priority {_ANY_CLASS} meta priority set {_class(classes.NODE)}",
    ]
    if rules.by_cgroup:
        levels = sorted({level for cgroup in rules.by_cgroup for level in cgroup.levels})
        cgroups = _elements(f'"{key.path}" : {_class(value)}' for key, value in rules.by_cgroup.items())
        lines.insert(0, f"map cgroups {{ type cgroupsv2 : classid; {cgroups} }}")
        lines += [f"meta priority set socket cgroupv2 level {level} map @cgroups" for level in levels]
    lines += ["}", f"chain leaving {{ type filter hook postrouting priority {_LATE};"]
    lines += [
        f'oifname "{nic}" meta priority != {_ANY_CLASS} meta priority set {_class(classes.NODE)}'
        for nic in sorted(rules.nics)
    ]
    if rules.wrong_ways:
        pairs = _elements(f'{_class(number)} . "{nic}"' for number, nic in rules.wrong_ways)
        lines.insert(0, f"set wrong_ways {{ type classid . ifname; counter; {pairs} }}")
        lines.append("meta priority . oifname @wrong_ways")
    inodes = sorted(cgroup.inode for cgroup in rules.by_cgroup)
    return "\n".join([f"# Cgroups {inodes}", f"{_REMOVE}table {_TABLE} {{", *lines, "}", "}", ""])


def load(script: str, *, only_check: bool = False) -> None:
    try:
        run("nft", *["--check"] * only_check, "--file", "/dev/stdin", script=script)
    except HostError as error:
        if "Could not process rule" in str(error) and "permitted" not in str(error):
            raise HostError(f"the kernel may lack a module; nf_tables and nft_socket are needed; {error}") from None
        raise


def remove() -> None:
    load(_REMOVE)


def _number(priority: str) -> int:
    return int(priority.removeprefix(HANDLE), 16)


def read() -> Table | None:
    try:
        items: list[Json] = orjson.loads(run("nft", "--json", "list", "table", *_TABLE.split()))["nftables"]
    except HostError as error:
        if "No such file" in str(error):
            return None
        raise
    counted = {}
    for element in (each["elem"] for item in items for each in dig(item, "set", "elem") or ()):
        priority, nic = element["val"]["concat"]
        counted[_number(priority), nic] = element.pop("counter")["bytes"]
    given = {
        _number(value) for item in items for _, value in dig(item, "map", "elem") or () if value.startswith(HANDLE)
    }
    return Table(orjson.dumps(items), given, counted)
