"""Reads the kernel's tables over netlink. The numbers are from linux/netlink.h."""

import socket
import struct
from collections.abc import Iterator

_DUMP_REQUEST, _ERROR, _DONE = 0x301, 2, 3
_MESSAGE, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")


def attributes(data: bytes) -> dict[int, bytes]:
    found, offset = {}, 0
    while offset + _ATTRIBUTE.size <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        found[kind & 0x3FFF] = data[offset + _ATTRIBUTE.size : offset + length]
        offset += max(length + 3 & ~3, _ATTRIBUTE.size)
    return found


def dump(protocol: int, kind: int, request: bytes) -> Iterator[bytes]:
    """The body of each message in the answer."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as kernel:
        kernel.send(_MESSAGE.pack(_MESSAGE.size + len(request), kind, _DUMP_REQUEST, 1, 0) + request)
        while True:
            data, offset = kernel.recv(2**16), 0
            while offset < len(data):
                length, kind, *_ = _MESSAGE.unpack_from(data, offset)
                if kind in (_ERROR, _DONE):
                    return
                yield data[offset + _MESSAGE.size : offset + length]
                offset += length + 3 & ~3
