"""What the server asks of the operating system for itself."""

import ctypes
import resource
from contextlib import suppress

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def allow_many_connections() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def return_memory() -> None:
    """glibc keeps the buffers of closed TLS connections, so each burst of them would leave the process larger."""
    if _trim:
        _trim(0)
