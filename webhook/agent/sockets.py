"""The bytes that the host's TCP sockets have carried, with each socket's cgroup."""

import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from webhook.agent import netlink

# From linux/sock_diag.h, linux/inet_diag.h and linux/tcp.h.
_SOCK_DIAG, _BY_FAMILY, _TCP_INFO, _CGROUP = 4, 20, 2, 21
_WITH_DATA = sum(1 << state for state in (1, 4, 5, 8, 9, 11))  # Established, or being closed.
_REQUEST, _ANSWER, _BYTES = struct.Struct("BBBxI48x"), struct.Struct("=8x16s16s4xQ20x"), struct.Struct("120xQQ")
_MAPPED = bytes(10) + b"\xff\xff"


class Socket(NamedTuple):
    cookie: int
    cgroup: int  # Its inode.
    source: str
    destination: str
    sent: int
    received: int


def _address(family: int, data: bytes) -> str:
    if family == socket.AF_INET or data.startswith(_MAPPED):
        return socket.inet_ntop(socket.AF_INET, data[:4] if family == socket.AF_INET else data[12:])
    return socket.inet_ntop(family, data)


def read_sockets() -> Iterator[Socket]:
    for family in (socket.AF_INET, socket.AF_INET6):
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_INFO - 1, _WITH_DATA)
        for answer in netlink.dump(_SOCK_DIAG, _BY_FAMILY, request):
            found = netlink.attributes(answer[_ANSWER.size :])
            if _CGROUP in found and len(found.get(_TCP_INFO, b"")) >= _BYTES.size:
                *ends, cookie = _ANSWER.unpack_from(answer)
                source, destination = (_address(family, each) for each in ends)
                (cgroup,) = struct.unpack("Q", found[_CGROUP])
                yield Socket(cookie, cgroup, source, destination, *_BYTES.unpack_from(found[_TCP_INFO]))
