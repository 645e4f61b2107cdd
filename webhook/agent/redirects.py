"""IFB devices, which hold a tree that cannot be on the NIC itself, and the filters that send a NIC's packets there.

A redirect to an IFB that is down or gone drops every packet. So an IFB comes before its redirects, and goes after.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from webhook.agent import tc
from webhook.agent.commands import SAFE_NAME, run
from webhook.agent.devices import Device, Devices
from webhook.agent.stacking import is_for_pods
from webhook.domain.delivery import Direction

_PREFIXES = {Direction.SENDING: "berth-out", Direction.RECEIVING: "berth-in"}
_IFB_NAME = re.compile(r"berth-(out|in)\d*")
# The redirect is the last filter, since those after it would never run. A packet comes back from the IFB through the
# same hook. An early filter then ends its way, so that other people's filters do not see it twice. That one's number
# also records who made the clsact qdisc.
_LAST, _EARLY_IN_OWN_QDISC, _EARLY = 65535, 190, 191
_FILTER = re.compile(r"^filter .*?pref (?P<pref>\d+) .*(?:\n(?!filter).*)*", re.MULTILINE)
_TARGET = re.compile(r"Egress Redirect to device (berth-out\d*|\*)\)")


class Redirect(NamedTuple):
    targets: dict[int, str]  # By the filter's number. A device that is gone shows as *.
    is_alone: bool  # The NIC has no other egress filter.


def ifb_name(direction: Direction, number: int) -> str:
    return f"{_PREFIXES[direction]}{number or ''}"


def own_ifbs(devices: Devices) -> list[Device]:
    return [each for each in devices.values() if each.kind == "ifb" and _IFB_NAME.fullmatch(each.name)]


def add_ifb(name: str) -> None:
    run("ip", "-batch", "-", script=f"link add {name} type ifb\nlink set {name} up\n")


def set_up(name: str) -> None:
    run("ip", "link", "set", name, "up")


def remove_ifb(name: str) -> None:
    run("ip", "link", "delete", name)


def _has(kind: str, qdiscs: tc.Qdiscs, nic: str) -> bool:
    return any(each["kind"] == kind for each in qdiscs.get(nic, ()))


def obstacle(nics: Iterable[str], qdiscs: tc.Qdiscs) -> str:
    blocked = [nic for nic in nics if _has("ingress", qdiscs, nic)]
    return f"{blocked[0]} has an ingress qdisc, which rules out the clsact qdisc that is needed" if blocked else ""


def read_redirects(devices: Devices, qdiscs: tc.Qdiscs, also: Iterable[str] = ()) -> dict[str, Redirect]:
    """By NIC. Pods' devices are not looked at, except those in `also`."""
    found = {}
    for name in {*also, *(name for name, device in devices.items() if not is_for_pods(device))}:
        if _has("clsact", qdiscs, name) and SAFE_NAME.fullmatch(name):
            filters = list(_FILTER.finditer(run("tc", "filter", "show", "dev", name, "egress")))
            targets = {
                int(each["pref"]): target[1]
                for each in filters
                if int(each["pref"]) in (_LAST, _EARLY, _EARLY_IN_OWN_QDISC) and (target := _TARGET.search(each[0]))
            }
            if targets:
                found[name] = Redirect(targets, all(int(each["pref"]) in targets for each in filters))
    return found


def _remove(nic: str, redirect: Redirect) -> None:
    is_own = _EARLY_IN_OWN_QDISC in redirect.targets and redirect.is_alone
    if is_own and not run("tc", "filter", "show", "dev", nic, "ingress"):
        tc.batch([f"qdisc delete dev {nic} clsact"])
    else:
        tc.batch(f"filter delete dev {nic} egress pref {pref}" for pref in sorted(redirect.targets, reverse=True))


def remove_others(present: Mapping[str, Redirect], wanted: Mapping[str, str]) -> dict[str, Redirect]:
    """`wanted` has each NIC's IFB. Returns the redirects that were right, and stay."""
    kept = {}
    for nic, redirect in present.items():
        if list(redirect.targets.values()) == [wanted.get(nic)] * 2:
            kept[nic] = redirect
        else:
            _remove(nic, redirect)
    return kept


def add(nic: str, ifb: str) -> None:
    has_qdisc = "clsact" in run("tc", "qdisc", "show", "dev", nic)
    start, action = f"filter add dev {nic} egress protocol all", f"action mirred egress redirect dev {ifb}"
    tc.batch(
        [
            *[f"qdisc add dev {nic} clsact"] * (not has_qdisc),
            # The kernel skips the first action that a packet meets after an IFB, and passes the packet.
            f"{start} pref {_EARLY if has_qdisc else _EARLY_IN_OWN_QDISC} u32 match u32 0 0 indev {ifb} {action}",
            f"{start} pref {_LAST} u32 match u32 0 0 {action}",
        ]
    )
