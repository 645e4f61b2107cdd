"""Asks a NIC's driver for its name, and for its count of packets that the cloud provider has throttled."""

import ctypes
import socket
import struct
from contextlib import suppress
from fcntl import ioctl

from webhook.domain.delivery import Direction

# From linux/sockios.h and linux/ethtool.h.
_ETHTOOL, _DRIVER_INFO, _NAMES, _VALUES, _STATISTICS = 0x8946, 0x03, 0x1B, 0x1D, 1
_INFO = struct.Struct("4x32s144xI12x")
_NAME_SIZE = 32
_SPARE = 4096  # The kernel ignores the buffer's size, and a NIC may gain queues between two calls.
_THROTTLED = {Direction.SENDING: "bw_out_allowance_exceeded", Direction.RECEIVING: "bw_in_allowance_exceeded"}


def _ask(nic: str, request: bytes, size: int) -> bytes:
    buffer = ctypes.create_string_buffer(request, size)
    with socket.socket() as kernel:
        ioctl(kernel, _ETHTOOL, struct.pack("16sP16x", nic.encode(), ctypes.addressof(buffer)))
    return buffer.raw


def _info(nic: str) -> tuple[str, int]:
    name, statistics = _INFO.unpack(_ask(nic, struct.pack("I", _DRIVER_INFO), _INFO.size))
    return name.rstrip(b"\0").decode(errors="replace"), statistics


def driver_of(nic: str) -> str:
    with suppress(OSError):
        return _info(nic)[0]
    return ""


def statistics_of(nic: str) -> dict[str, int]:
    """As `ethtool --statistics` prints them."""
    with suppress(OSError):
        room = _info(nic)[1] + _SPARE
        names = _ask(nic, struct.pack("III", _NAMES, _STATISTICS, 0), 12 + room * _NAME_SIZE)
        values = _ask(nic, struct.pack("II", _VALUES, 0), 8 + room * 8)
        (count,) = struct.unpack_from("4xI", values)
        return {
            names[12 + n * _NAME_SIZE :][:_NAME_SIZE].rstrip(b"\0").decode(errors="replace"): value
            for n, value in enumerate(struct.unpack_from(f"{count}Q", values, 8))
        }
    return {}


def throttled_packets(nic: str) -> dict[Direction, int]:
    """Empty unless the driver is ENA. Others do not count them, and some are slow to give statistics."""
    found = statistics_of(nic) if driver_of(nic) == "ena" else {}
    return {direction: found[name] for direction, name in _THROTTLED.items() if name in found}
