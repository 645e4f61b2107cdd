"""Asks the kernel how network interfaces are stacked. /sys shows only the network namespace in which it was mounted."""

import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

# From linux/rtnetlink.h and linux/if_link.h.
_GET_LINK, _NEW_LINK, _DUMP_REQUEST = 18, 16, 0x301
_NAME, _LOWER, _MASTER, _LINK_INFO, _LOWER_NAMESPACE, _INFO_KIND = 3, 5, 10, 18, 37, 1
_MESSAGE, _INTERFACE, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("BBHiII"), struct.Struct("HH")


class Link(NamedTuple):
    name: str
    kind: str = ""  # Such as "bond" or "vlan". Empty for a physical device.
    lower: int = 0  # The index of the interface on which it is stacked.
    lower_is_elsewhere: bool = False  # That interface is in another network namespace.
    master: int = 0  # The index of its bond or bridge.


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    while len(data) >= _ATTRIBUTE.size:
        length, kind = _ATTRIBUTE.unpack_from(data)
        yield kind & 0x3FFF, data[_ATTRIBUTE.size : length]
        data = data[max(length + 3 & ~3, _ATTRIBUTE.size) :]


def _link(data: bytes) -> Link:
    found = dict(_attributes(data))
    name, kind = found[_NAME], dict(_attributes(found.get(_LINK_INFO, b""))).get(_INFO_KIND, b"")
    lower, master = (struct.unpack("I", found.get(key, bytes(4)))[0] for key in (_LOWER, _MASTER))
    return Link(
        name.rstrip(b"\0").decode(errors="replace"),
        kind.rstrip(b"\0").decode(),
        lower,
        _LOWER_NAMESPACE in found,
        master,
    )


def read_links() -> dict[int, Link]:
    """The interfaces of this process's network namespace, by index."""
    links: dict[int, Link] = {}
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        size = _MESSAGE.size + _INTERFACE.size
        kernel.send(_MESSAGE.pack(size, _GET_LINK, _DUMP_REQUEST, 1, 0) + bytes(_INTERFACE.size))
        while True:
            data = kernel.recv(2**16)
            while data:
                length, kind, *_ = _MESSAGE.unpack_from(data)
                if kind != _NEW_LINK:
                    return links
                links[_INTERFACE.unpack_from(data, _MESSAGE.size)[3]] = _link(data[size:length])
                data = data[length + 3 & ~3 :]
