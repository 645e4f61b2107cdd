"""Runs a command in a network namespace, with cgroups mounted as in a container. Unlike `nsenter`, it can be forked.

Its arguments: the namespace, a cgroup for a cgroup namespace of its own or "", "v2" or "" for no cgroups, the command.
"""

import ctypes
import os
import runpy
import sys
from pathlib import Path

_NEW_MOUNTS, _NEW_CGROUPS = 0x20000, 0x2000000
_READ_ONLY, _RECURSIVE, _PRIVATE = 0x1, 0x4000, 0x40000
libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter(netns):
    """For the calling thread alone."""
    with open(f"/var/run/netns/{netns}") as handle:
        check(libc.setns(handle.fileno(), 0))


def main(netns, cgroup, version, *command):
    if cgroup:
        Path(cgroup, "cgroup.procs").write_text(str(os.getpid()))
    check(libc.unshare(_NEW_MOUNTS))
    check(libc.mount(b"none", b"/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None))
    check(libc.mount(b"none", b"/sys/fs/cgroup", b"tmpfs", ctypes.c_ulong(0), None))
    if version:
        check(libc.mount(b"none", b"/sys/fs/cgroup", b"cgroup2", ctypes.c_ulong(_READ_ONLY), None))
    if cgroup:
        check(libc.unshare(_NEW_CGROUPS))
    enter(netns)
    if "webhook" in sys.modules and command[1:3] == ("-m", "webhook"):
        sys.argv = list(command[2:])
        runpy.run_module("webhook", run_name="__main__")
    else:
        os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
