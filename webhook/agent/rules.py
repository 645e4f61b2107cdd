"""The nftables rules that give each packet its class, by setting its priority. They drop nothing."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from webhook.agent import classes
from webhook.agent.cgroups import Cgroup
from webhook.agent.devices import Device
from webhook.agent.tc import HANDLE
from webhook.domain.delivery import Direction

_ANY_CLASS = f"{HANDLE}0-{HANDLE}ffff"
_BEFORE_IPVS, _AFTER_NAT = 50, 300  # IPVS gives a backend's reply the Service's address at 100.
_FLOWS = "flags dynamic,timeout; timeout 30s; size 262144;"
_LARGEST_ACKNOWLEDGEMENT = 100  # Bytes: IPv6, and TCP with all of its options.
WRONG_WAYS = "wrong_ways"
# A selective acknowledgement says that a packet was lost. Those that arrive are about what was sent.
LOSSES = {Direction.SENDING: "lost_sending", Direction.RECEIVING: "lost_receiving"}
SOCKET_PROBE = [
    "map cgroups { type cgroupsv2 : classid; }",
    "chain probe { type filter hook output priority 0; meta priority set socket cgroupv2 level 1 map @cgroups; }",
]


class Members(NamedTuple):
    """Whose packets get which class."""

    by_address: Mapping[str, int]
    by_cgroup: Mapping[Cgroup, int]
    own_classes: Collection[int]  # Bandwidth pods'.


def class_name(number: int) -> str:
    return f"{HANDLE}{number:x}"


def _listed(items: Iterable[str]) -> str:
    return f"{{ {', '.join(sorted(items))} }}"


def _names(devices: Iterable[str]) -> str:
    return _listed(f'"{name}"' for name in devices)


def _elements(items: Collection[str]) -> str:
    return f"elements = {_listed(items)};" if items else ""


def _addresses(members: Members, family: str) -> list[str]:
    by_address = members.by_address.items()
    return [f"{key} : {class_name(value)}" for key, value in by_address if (":" in key) == (family == "ip6")]


def for_sending(
    members: Members, ways_out: Collection[str], tunnels: Collection[str], wrong_ways: Collection[tuple[int, str]]
) -> list[str]:
    """`wrong_ways` are classes with the interfaces that are not theirs, for which to count bytes."""
    node, unclassified = (f"meta priority set {class_name(each)}" for each in (classes.NODE, classes.UNCLASSIFIED))
    by_source, by_destination = (
        [f"meta priority set ip {end} map @ipv4", f"meta priority set ip6 {end} map @ipv6"]
        for end in ("saddr", "daddr")
    )
    levels = sorted({level for cgroup in members.by_cgroup for level in cgroup.levels})
    by_socket = [f"meta priority set socket cgroupv2 level {level} map @cgroups" for level in levels]
    outside, own = _names({*ways_out, *tunnels}), list(map(class_name, members.own_classes))
    sent, received = LOSSES[Direction.SENDING], LOSSES[Direction.RECEIVING]
    cgroups = [f'"{key.path}" : {class_name(value)}' for key, value in members.by_cgroup.items()]
    pairs = [f'{class_name(number)} . "{way}"' for number, way in wrong_ways]
    return [
        f"# Cgroups {sorted(cgroup.inode for cgroup in members.by_cgroup)}",
        f"map ipv4 {{ typeof ip saddr : meta priority; {_elements(_addresses(members, 'ip'))} }}",
        f"map ipv6 {{ typeof ip6 saddr : meta priority; {_elements(_addresses(members, 'ip6'))} }}",
        *[f"map cgroups {{ type cgroupsv2 : classid; {_elements(cgroups)} }}"] * bool(cgroups),
        f"set {WRONG_WAYS} {{ type classid . ifname; counter; {_elements(pairs)} }}",
        *(f"set {name} {{ type classid; counter; {_elements(own)} }}" for name in LOSSES.values()),
        f"chain forwarded {{ type filter hook forward priority {_BEFORE_IPVS};",
        unclassified,
        *by_source,
        "}",
        f"chain local {{ type filter hook output priority {_AFTER_NAT};",
        # IPVS sends a pod's packets on from here. A tunnel's packet keeps the class of the packet inside it.
        *by_source,
        f"meta skuid >= 0 meta priority {_ANY_CLASS} {node}",  # Only the host's own sockets have a user.
        *by_socket,
        "}",
        f"chain leaving {{ type filter hook postrouting priority {_AFTER_NAT};",
        f"oifname != {outside} return",
        f"meta priority != {_ANY_CLASS} meta skuid >= 0 {node}",
        # The kernel's own replies have no socket. Nor has a tunnel that lost a pod's class, but that is not TCP.
        f"meta priority != {_ANY_CLASS} meta l4proto {{ tcp, icmp, icmpv6 }} {node}",
        f"meta priority . oifname @{WRONG_WAYS}",
        f'tcp option sack exists counter meta priority @{received} comment "{received}"',
        "}",
        f"chain arriving {{ type filter hook prerouting priority {_AFTER_NAT};",
        f'iifname {outside} tcp option sack exists counter jump acknowledged comment "{sent}"',
        "}",
        "chain acknowledged {",
        unclassified,
        *by_destination,
        *by_socket,
        f"meta priority @{sent}",
        "}",
    ]


def _skipping(tunnels: Collection[Device]) -> list[str]:
    """A tunnel's packet is queued once, when it has been unwrapped."""
    ports = {str(each.udp_port) for each in tunnels if each.udp_port}
    has_ipip = any(each.kind == "ipip" for each in tunnels)
    return [f"udp dport {_listed(ports)} accept"] * bool(ports) + ["meta l4proto 4 accept"] * has_ipip


def for_receiving(members: Members, devices: Collection[str], tunnels: Collection[Device]) -> list[str]:
    """Masqueraded pods and those on the host's network share one address, so their flows are learned as they send."""
    addresses = {family: found for family in ("ip", "ip6") if (found := _addresses(members, family))}
    own = {family: _listed(each.partition(" ")[0] for each in found) for family, found in addresses.items()}
    ports = "meta l4proto { tcp, udp }"
    # nft 1.0.6 cannot update a map whose key is over 16 bytes, so an IPv6 flow has only its address's second half.
    return [
        f"map flows4 {{ typeof ip daddr . th dport . th sport : meta priority; {_FLOWS} }}",
        f"map flows6 {{ typeof @nh,0,64 . th dport . th sport : meta priority; {_FLOWS} }}",
        f"chain learning {{ type filter hook postrouting priority {_AFTER_NAT + 1};",
        f"meta priority != {_ANY_CLASS} return",
        *_skipping(tunnels),
        *(f"{family} {end} {listed} return" for family, listed in own.items() for end in ("saddr", "daddr")),
        'oifname "lo" return',
        f"{ports} update @flows4 {{ ip daddr . th dport . th sport : meta priority }}",
        f"meta nfproto ipv6 {ports} update @flows6 {{ @nh,256,64 . th dport . th sport : meta priority }}",
        "}",
        "chain classify {",
        *(f"meta priority set {family} daddr map {_listed(found)} accept" for family, found in addresses.items()),
        f"{ports} meta priority set ip saddr . th sport . th dport map @flows4 accept",
        f"meta nfproto ipv6 {ports} meta priority set @nh,128,64 . th sport . th dport map @flows6 accept",
        f"meta l4proto {{ icmp, icmpv6 }} meta priority set {class_name(classes.NODE)} accept",
        f"meta priority set {class_name(classes.UNCLASSIFIED)}",
        "}",
        *(
            f'chain from{number} {{ type filter hook ingress device "{name}" priority 0; goto classify; }}'
            for number, name in enumerate(sorted(devices))
        ),
    ]


def to_ifbs(ifbs: Mapping[str, Device], tunnels: Collection[Device], devices: Mapping[str, Device]) -> list[str]:
    """`ifbs` has the IFB for each device's packets. Only the netdev family can forward, and it cannot learn."""
    return [
        line
        for number, (name, ifb) in enumerate(sorted(ifbs.items()))
        for line in (
            f"# From device {devices[name].index_number} to {ifb.index_number}",  # One that is made again needs a load.
            f'chain from{number} {{ type filter hook ingress device "{name}" priority 1;',
            f'counter comment "{name}"',
            *_skipping(() if devices[name] in tunnels else tunnels),
            # Behind a pod's downloads, the acknowledgements of its uploads would wait for too long.
            f"meta length <= {_LARGEST_ACKNOWLEDGEMENT} tcp flags == ack accept",
            f'meta protocol {{ ip, ip6 }} fwd to "{ifb.name}"',
            "}",
        )
    ]
