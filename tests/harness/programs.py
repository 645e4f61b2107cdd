"""Finds etcd, Kubernetes, helm and the like, and fetches them from conda-forge if they are not there."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

KUBERNETES = os.environ.get("K8S_VERSION") or "1.34"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
_SERVER = f"kubernetes-server {KUBERNETES}.*"
_PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubelet": _SERVER,
    "kubectl": f"kubernetes-client {KUBERNETES}.*",
    "helm": "kubernetes-helm 4.*",
    "helm3": "kubernetes-helm 3.*",
    "wrk": "wrk",
    "opa": "opa 1.17.*",
}


@cache
def program(name):
    for variable in ("K8S_BIN", "KUBEBUILDER_ASSETS"):
        if (folder := os.environ.get(variable)) and (Path(folder) / name).exists():
            return str(Path(folder).absolute() / name)
    package = _PACKAGES[name]
    prefix = CACHE / re.sub(r"\W+", "-", package).strip("-")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            # In a process of its own, since a test may call this from within an event loop.
            subprocess.run([sys.executable, __file__, package, prefix], check=True)
            (prefix / "complete").touch()
    return str(prefix / "bin" / name.removesuffix("3"))


def promtool():
    """conda-forge's prometheus comes without it. On Debian it is unpacked from apt's package, with no install."""
    folder = CACHE / "promtool"
    unpacked = folder / "usr" / "bin" / "promtool"
    if not shutil.which("promtool") and not unpacked.exists() and shutil.which("apt-get"):
        folder.mkdir(parents=True, exist_ok=True)
        for package in ("promtool", "prometheus"):  # Later releases have a package of its own.
            subprocess.run(["apt-get", "download", package], cwd=folder, capture_output=True)
            if archives := list(folder.glob("*.deb")):
                subprocess.run(["dpkg-deb", "--extract", archives[0], folder], check=True)
                break
    return shutil.which("promtool") or (str(unpacked) if unpacked.exists() else None)


async def _install(package, prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)  # rattler's threads can crash an orderly exit.
