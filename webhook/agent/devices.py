"""The kernel's network devices: how they are stacked, and their counters.

/sys is not used, since it shows only the network namespace in which it was mounted.
"""

import socket
import struct
from collections.abc import Mapping
from typing import NamedTuple

from webhook.agent import netlink

# From linux/rtnetlink.h and linux/if_link.h.
_GET_LINK, _UP = 18, 1
_NAME, _LOWER, _MASTER, _LINK_INFO, _STATS, _LOWER_NAMESPACE = 3, 5, 10, 18, 23, 37
_INFO_KIND, _INFO_DATA = 1, 2
_UDP_PORT = {"vxlan": 15, "geneve": 5}
_INTERFACE, _COUNTERS = struct.Struct("BBHiII"), struct.Struct("8Q")


class Traffic(NamedTuple):
    bytes: int = 0
    packets: int = 0
    drops: int = 0


class Device(NamedTuple):
    index_number: int
    name: str
    kind: str = ""  # Such as "bond" or "vlan". Empty for a physical device.
    lower: int = 0  # The index of the device on which it is stacked, or of a veth's other end.
    lower_is_elsewhere: bool = False  # That device is in another network namespace.
    master: int = 0  # The index of its bond or bridge.
    up: bool = True
    udp_port: int = 0  # A tunnel's.
    sent: Traffic = Traffic()
    received: Traffic = Traffic()


Devices = Mapping[str, Device]  # By name.


def _device(data: bytes) -> Device:
    _, _, _, index, flags, _ = _INTERFACE.unpack_from(data)
    found = netlink.attributes(data[_INTERFACE.size :])
    info = netlink.attributes(found.get(_LINK_INFO, b""))
    kind = info.get(_INFO_KIND, b"").rstrip(b"\0").decode()
    lower, master = (struct.unpack("I", found.get(key, bytes(4)))[0] for key in (_LOWER, _MASTER))
    port = netlink.attributes(info.get(_INFO_DATA, b"")).get(_UDP_PORT[kind], b"") if kind in _UDP_PORT else b""
    counters = _COUNTERS.unpack_from(found.get(_STATS, bytes(_COUNTERS.size)))
    packets_in, packets_out, bytes_in, bytes_out, _, _, drops_in, drops_out = counters
    return Device(
        index,
        found[_NAME].rstrip(b"\0").decode(errors="replace"),
        kind,
        lower,
        _LOWER_NAMESPACE in found,
        master,
        bool(flags & _UP),
        int.from_bytes(port, "big"),
        Traffic(bytes_out, packets_out, drops_out),
        Traffic(bytes_in, packets_in, drops_in),
    )


def read_devices() -> Devices:
    """Those of this process's network namespace."""
    found = map(_device, netlink.dump(socket.NETLINK_ROUTE, _GET_LINK, bytes(_INTERFACE.size)))
    return {device.name: device for device in found}
