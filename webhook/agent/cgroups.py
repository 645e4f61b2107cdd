"""Finds pods' cgroups, by which the traffic of pods on the host's network is told apart."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from webhook.agent.commands import SAFE_NAME
from webhook.agent.pods import NodePod

ROOT = Path("/sys/fs/cgroup")  # nft looks nowhere else.
_POD = re.compile(r"pod([0-9a-f_-]{36}|[0-9a-f]{32})(?:\.slice)?$")  # The systemd driver writes _ for -.
_MAX_PREFIX = 3  # How deep the kubelet's --cgroup-root may be.

V1 = "it uses the host's network, and the node has cgroup v1, where its traffic cannot be told from the node's"
NOT_FOUND = f"it uses the host's network, and has no cgroup under {ROOT} yet"
NO_MODULE = (
    "it uses the host's network, and the kernel lacks the module nft_socket, which tells its traffic from the node's"
)
TOO_SHALLOW = "its cgroups lie above the agent's own; give the agent's pod the QoS class Guaranteed"


class Cgroup(NamedTuple):
    path: str
    inode: int  # The kernel matches by this, so a cgroup that is made again needs a new rule.
    levels: tuple[int, ...]


def _children(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(each.path) for each in entries if each.is_dir() and SAFE_NAME.fullmatch(each.name))
    return []


def _pod_folders(folder: Path, depth: int = 0, in_kubepods: bool = False) -> Iterator[tuple[str, Path]]:
    """It never looks inside a pod, which could make a cgroup with another pod's name."""
    for child in _children(folder):
        if in_kubepods and (found := _POD.search(child.name)):
            yield found[1].replace("_", "-"), child
        elif in_kubepods or "kubepods" in child.name or depth < _MAX_PREFIX - 1:
            yield from _pod_folders(child, depth + 1, in_kubepods or "kubepods" in child.name)


def folders_of(pods: Collection[NodePod]) -> dict[str, Path]:
    """By UID. Of two pods that claim to mirror one static pod, the older has its cgroup."""
    uids = {pod.static_uid or pod.uid: pod.uid for pod in sorted(pods, reverse=True)}
    return {uids[name]: folder for name, folder in _pod_folders(ROOT) if name in uids} if uids and _is_v2() else {}


def _is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def _own_depth() -> int:
    """How far below ROOT this process's cgroup namespace begins."""
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()]
    roots = [fields[3] for fields in mounts if fields[4] == str(ROOT)]
    return roots[-1].split("/").count("..") if roots else 0


def find_cgroups(pods: Collection[NodePod]) -> dict[str, list[Cgroup] | str]:
    """For each pod, the cgroups that hold its processes, or why there are none that can be matched.

    Newer kernels count a rule's level from the cgroup namespace of the process that adds it, and older ones from the
    top. So each cgroup has both levels, and lies no higher than that namespace.
    """
    found: dict[str, list[Cgroup] | str] = {pod.uid: NOT_FOUND if _is_v2() else V1 for pod in pods}
    own = _own_depth() if pods else 0
    for uid, folder in folders_of(pods).items():
        folders, depth = [folder], len(folder.relative_to(ROOT).parts)
        while depth < own and (deeper := [child for each in folders for child in _children(each)]):
            folders, depth = deeper, depth + 1
        if depth < own:
            found[uid] = NOT_FOUND if folders == [folder] else TOO_SHALLOW
            continue
        with suppress(FileNotFoundError):
            levels = (depth, depth - own)
            found[uid] = [Cgroup(str(each.relative_to(ROOT)), each.stat().st_ino, levels) for each in folders]
    return found
