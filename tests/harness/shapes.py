"""The ways in which real nodes are wired, imitated on a Wire. The fields of a shape can be combined."""

from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.harness.flows import Flow
from tests.harness.wire import NODES_MAC, OVERLAY_PEER, OVERLAY_PEER6, PEER, PEER6

LINK, REQUEST = 100, 60
_REDIRECT = "action mirred egress redirect dev"
_MOVE_ADDRESSES = (
    "ip address flush dev eth0 scope global",
    "ip address add 192.0.2.10/25 dev {0}",
    "ip address add 2001:db8::10/64 dev {0}",
    "ip route replace default via 192.0.2.1",
    "ip route replace default via 2001:db8::1 dev {0}",
)


class Shape(NamedTuple):
    pod: str = "routed"  # Or "bridged", or "host".
    path: str = "direct"  # Or "vxlan", or "masqueraded".
    nics: str = "one"  # Or "second", by which the neighbour leaves; "two hops"; "in a bridge"; "macvlan".
    own_root: bool = False  # The host has set up `mq`.
    skips_netfilter: str = ""  # A tc program redirects the packets of the "neighbour", or of "all" pods.
    hook_ends: bool = False  # A tc program on the NIC passes each packet, so that no later one runs, as Cilium's does.
    erases_priority: bool = False  # The tunnel does, as WireGuard.
    carries: int = LINK  # The agent is told LINK in any case.

    def target(self, ipv6):
        return ((PEER, PEER6), (OVERLAY_PEER, OVERLAY_PEER6))[self.path == "vxlan"][ipv6]


SENDING = {
    "routed": Shape(),
    "VXLAN": Shape(path="vxlan"),
    "masqueraded": Shape(path="masqueraded"),
    "on a bridge": Shape(pod="bridged"),
    "hostNetwork": Shape(pod="host"),
    "two NICs under one limit": Shape(nics="second"),
    "two next hops": Shape(nics="two hops"),
    "the host's own mq": Shape(own_root=True),
    "a NIC in a bridge": Shape(nics="in a bridge"),
    "a macvlan over the NIC": Shape(nics="macvlan"),
    "past netfilter": Shape(skips_netfilter="all", hook_ends=True),
    "hostNetwork, beside pods past netfilter": Shape(pod="host", path="vxlan", skips_netfilter="neighbour"),
}
RECEIVING = {
    name: SENDING[name] for name in ("routed", "VXLAN", "masqueraded", "hostNetwork", "two NICs under one limit")
}


def _wire_the_host(wire, shape):
    node = wire.node
    wire.limit(shape.carries)
    if shape.nics in ("second", "two hops"):
        wire.add_nic(1)
    if shape.nics == "two hops":
        node.sh(
            "echo 1 | tee /proc/sys/net/ipv4/fib_multipath_hash_policy /proc/sys/net/ipv6/fib_multipath_hash_policy",
            "ip route replace default nexthop via 192.0.2.1 nexthop via 192.0.2.129",
            "ip -6 route replace default nexthop via 2001:db8::1 nexthop via 2001:db8:1::1",
            "ip link set flannel.1 type vxlan local 192.0.2.10",
        )
    if shape.nics == "in a bridge":
        node.sh(f"ip link add br0 up address {NODES_MAC} type bridge", "ip link set eth0 master br0")
        node.sh(*(each.format("br0") for each in _MOVE_ADDRESSES))
    if shape.nics == "macvlan":
        node.sh("ip link add mv0 up link eth0 type macvlan", *(each.format("mv0") for each in _MOVE_ADDRESSES))
    if shape.own_root:
        node.sh("tc qdisc add dev eth0 root handle 1: mq")
    if shape.hook_ends:
        node.sh("tc qdisc add dev eth0 clsact", "tc filter add dev eth0 egress pref 1 bpf bytecode '1,6 0 0 1'")
    chains = {
        "postrouting": "{ type nat hook postrouting priority srcnat; ip saddr 10.0.0.0/8 masquerade;"
        " ip6 saddr fd00::/16 masquerade; }" * (shape.path == "masqueraded"),
        "output": "{ type filter hook output priority raw; udp dport 8472 meta priority set 0; }"
        * shape.erases_priority,
    }
    node.sh(*(f"nft 'table inet theirs {{ chain {name} {text}; }}'" for name, text in chains.items() if text))


def _leave_by_the_second_nic(wire, pod):
    """As the AWS VPC CNI does it."""
    wire.node.sh(
        "ip route replace default via 192.0.2.129 table 2", "ip route replace default via 2001:db8:1::1 table 2"
    )
    for family, address, back in zip(("-4", "-6"), pod.addresses, ("192.0.2.138", "2001:db8:1::10"), strict=True):
        wire.node.sh(f"ip {family} rule add from {address} table 2")
        wire.router.sh(f"ip {family} route add {address} via {back}")


def _skip_netfilter(wire, pod, shape):
    device = "flannel.1" if shape.path == "vxlan" else "eth0"
    wire.node.sh(
        f"tc qdisc add dev {pod.device} ingress",
        f"tc filter add dev {pod.device} ingress protocol ip u32 match ip dst {shape.target(False)} {_REDIRECT} {device}",
        f"tc filter add dev {pod.device} ingress protocol ipv6 u32 match ip6 dst {shape.target(True)} {_REDIRECT} {device}",
    )
    pod.place.sh(f"ip link set eth0 mtu {1450 if shape.path == 'vxlan' else 1500}")


def build(wire, shape):
    """Returns a pod that requests REQUEST, and a neighbour that requests nothing."""
    _wire_the_host(wire, shape)
    is_host, is_bridged = shape.pod == "host", shape.pod == "bridged"
    pod = wire.host_pod("worker", REQUEST) if is_host else wire.pod("worker", REQUEST, bridged=is_bridged)
    neighbour = wire.pod("neighbour")
    if shape.nics == "second":
        _leave_by_the_second_nic(wire, neighbour)
    skipping = {"": [], "neighbour": [neighbour], "all": [neighbour, *[pod] * (shape.pod == "routed")]}
    for each in skipping[shape.skips_netfilter]:
        _skip_netfilter(wire, each, shape)
    return pod, neighbour


@contextmanager
def contest(wire, shape, pod, neighbour, ipv6=False, streams=16, receiving=False):
    """The pod's one stream, and the neighbour's many, once they all run."""
    with ExitStack() as stack:
        target = shape.target(ipv6)
        own = stack.enter_context(Flow(wire, pod.place, 1, target, receiving)).until_running()
        target = Shape().target(ipv6) if shape.nics == "second" and not shape.skips_netfilter else target
        yield own, stack.enter_context(Flow(wire, neighbour.place, streams, target, receiving)).until_running()
