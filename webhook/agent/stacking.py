"""Tells NICs from pods' devices, and finds the device that really carries an interface's traffic."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from webhook.agent.devices import Device, Devices

# Matched by name, not by driver: on a node that is itself a container, eth0 is a veth too.
_POD_INTERFACES = (
    "lo", "veth*", "cali*", "cilium_*", "lxc*", "flannel*", "cni*", "docker*", "br-*", "virbr*", "tunl*", "vxlan*",
    "genev*", "kube-*", "nodelocaldns", "dummy*", "azv*", "eni*", "gke*", "ovs-*", "ovn-*", "antrea-*", "weave",
    "wireguard.cali", "wg-v6.cali", "bpf*.cali",
)  # fmt: skip
_NIC_NAMES = ("eth*", "en*")
BRIDGES, _BONDS = ("bridge", "openvswitch"), ("bond", "team")
_STACKED = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec")


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def is_for_pods(device: Device) -> bool:
    return matches(device.name, _POD_INTERFACES) or device.kind in ("ifb", "netkit")


class Stacking:
    def __init__(self, devices: Devices, with_default_route: Collection[str] = ()) -> None:
        self._by_index = {device.index_number: device for device in devices.values()}
        self._with_default_route = with_default_route

    def is_nic(self, device: Device) -> bool:
        """Whether traffic leaves the machine here. A virtual device must also look like a NIC."""
        if is_for_pods(device) or device.kind in BRIDGES:
            return False
        is_a_way_out = device.kind == "veth" and device.name in self._with_default_route
        return device.kind in ("", *_BONDS) or matches(device.name, _NIC_NAMES) or is_a_way_out

    def carriers(self, device: Device) -> frozenset[str]:
        """Where all of its traffic passes one qdisc: a VLAN's parent, a member's bond, a bridge's NICs."""
        master = self._by_index.get(device.master)
        if master and master.kind in (*_BONDS, ""):  # On Azure, a fast NIC has the ordinary one as its master.
            return self.carriers(master)
        if device.kind in _STACKED and not device.lower_is_elsewhere and device.lower in self._by_index:
            return self.carriers(self._by_index[device.lower])
        if device.kind not in BRIDGES:
            return frozenset([device.name])
        switch = device.master if device.kind == "openvswitch" else device.index_number
        ports = [each for each in self._by_index.values() if each.master == switch and self.is_nic(each)]
        return frozenset(name for port in ports for name in self.carriers(port))

    def shares_with(self, device: Device) -> object:
        """Equal for interfaces that share their bandwidth."""
        if device.kind in _STACKED and device.lower_is_elsewhere:
            return device.lower
        return self.carriers(device) or device.name


def is_stacked_on_another_namespace(device: Device) -> bool:
    return device.kind in _STACKED and device.lower_is_elsewhere
