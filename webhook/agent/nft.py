"""Loads the agent's nftables tables, and reads them back."""

import re
from collections import Counter
from typing import Any, NamedTuple

import orjson

from webhook.agent.commands import run
from webhook.domain.errors import HostError
from webhook.domain.objects import Json, dig

SENDING, RECEIVING, TO_IFB = "inet berth", "inet berth-in", "netdev berth-in"
_FRAME_HEADER = 14


class Counters(NamedTuple):
    """By a rule's comment, or by a set's name and element."""

    packets: Counter[tuple[str, ...]]
    bytes: Counter[tuple[str, ...]]  # As a device would count them.


def _replacing(table: str, lines: list[str]) -> str:
    """One transaction, so that no packet meets half a table. Adding it first makes the deletion succeed."""
    contents = [f"table {table} {{", *lines, "}"] if lines else []
    return "\n".join([f"add table {table}", f"delete table {table}", *contents, ""])


def _load(script: str, *options: str) -> None:
    try:
        run("nft", *options, "--file", "/dev/stdin", script=script)
    except HostError as error:
        if "Could not process rule" in str(error) and "permitted" not in str(error):
            raise HostError(f"the kernel may lack an nftables module; {error}") from None
        raise


def check(table: str, lines: list[str]) -> None:
    _load(_replacing(table, lines), "--check")


def remove(*tables: str) -> None:
    present = run("nft", "list", "tables").splitlines()
    if script := "".join(_replacing(table, []) for table in tables if f"table {table}" in present):
        _load(script)


def forwarding_targets() -> set[str]:
    """The devices to which received packets are sent. One that is gone shows as its index."""
    listed = run("nft", "list", "table", *TO_IFB.split(), may_fail=True)
    return set(re.findall(r'fwd to "?([^"\s]+)', listed))


def _take_counters(items: list[Json]) -> Counters:
    counted: dict[tuple[str, ...], Json] = {}
    for item in items:
        for element in dig(item, "set", "elem") or ():
            value: Any = element["elem"]["val"]
            counted[item["set"]["name"], *(dig(value, "concat") or [value])] = element["elem"].pop("counter")
        for statement in dig(item, "rule", "expr") or ():
            if dig(statement, "counter"):
                counted[(item["rule"].get("comment", ""),)] = statement.pop("counter")
    return Counters(
        Counter({key: each["packets"] for key, each in counted.items()}),
        Counter({key: each["bytes"] + _FRAME_HEADER * each["packets"] for key, each in counted.items()}),
    )


class Table:
    def __init__(self, name: str) -> None:
        self.name = name
        self.counters = Counters(Counter(), Counter())
        self._loaded: tuple[list[str], bytes | None] = [], None  # The last lines, and what the kernel made of them.

    def _read(self) -> bytes | None:
        """Its contents, without the counters and the flows that it has learned."""
        terse = ["--terse"] * (self.name == RECEIVING)
        try:
            items = orjson.loads(run("nft", "--json", *terse, "list", "table", *self.name.split()))["nftables"]
        except HostError as error:
            if "No such file" in str(error):
                return None
            raise
        self.counters = _take_counters(items)
        for each in filter(None, (item.get("map") for item in items)):
            each.pop("count", None)
        return orjson.dumps(items)

    def ensure(self, lines: list[str]) -> bool:
        """Returns whether it had to be loaded."""
        if self._loaded[0] == lines and self._loaded[1] == self._read():
            return False
        _load(_replacing(self.name, lines))
        if (contents := self._read()) is None:
            raise HostError(f"something else removes the nftables table {self.name}")
        self._loaded = lines, contents
        return True
