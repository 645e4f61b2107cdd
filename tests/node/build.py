"""Builds what the machine needs: Debian's kernel, a root file system with containerd, and container images."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.harness.programs import CACHE

FOLDER = CACHE / "machine"
POD_IMAGE = "example.test/tools:1"
BUILDAH = {
    "CONTAINERS_STORAGE_CONF": str(FOLDER / "storage.conf"),
    "STORAGE_DRIVER": "vfs",
    "BUILDAH_ISOLATION": "chroot",
}
# By program: the Debian package that has it.
NEEDS = {
    "debootstrap": "debootstrap",
    "qemu-system-x86_64": "qemu-system-x86",
    "mke2fs": "e2fsprogs",
    "buildah": "buildah",
    "docker-registry": "docker-registry",
    "git": "git",
    "tc": "iproute2",
    "iperf3": "iperf3",
    "unshare": "util-linux",
}
_NODE_PACKAGES = (
    "linux-image-cloud-amd64 containerd runc containernetworking-plugins "
    "iproute2 iptables nftables kmod procps busybox-static iperf3"
)
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def _run(*command):
    env = os.environ | BUILDAH | {"DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout.strip()


def buildah(*arguments):
    return _run("buildah", *arguments)


def _image_from(folder, name, *settings):
    container = buildah("from", "scratch")
    buildah("add", container, folder, "/")
    buildah("config", *settings, container)
    buildah("commit", "--rm", container, name)


def _export(name, archive):
    archive.unlink(missing_ok=True)
    buildah("push", name, f"docker-archive:{archive}:{name}")


def build_root():
    """Takes a few minutes, once. It pulls from no outside registry: the Dockerfile's base is made from Debian too."""
    root, tools = FOLDER / "root", FOLDER / "tools"
    if (FOLDER / "complete").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    settings = {"driver": "vfs", "graphroot": FOLDER / "images", "runroot": FOLDER / "run"}
    (FOLDER / "storage.conf").write_text(
        "[storage]\n" + "".join(f'{key} = "{value}"\n' for key, value in settings.items())
    )
    _run("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", root)
    for unneeded in ("var/cache/apt", "usr/share/doc", "usr/share/locale"):
        shutil.rmtree(root / unneeded)
    for file in (_CERTIFICATES, "/etc/hosts"):  # So that packages are reached as this machine reaches them.
        shutil.copy(file, f"{root}{file}")
    _image_from(root, "berth-base", f"--env=PIP_CERT={_CERTIFICATES}")

    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")  # No service starts on this machine.
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    _run("chroot", root, "apt-get", "update")
    _run("chroot", root, "apt-get", "install", "-y", "--no-install-recommends", *_NODE_PACKAGES.split())
    _run("chroot", root, "apt-get", "clean")

    (tools / "tmp").mkdir(parents=True)
    for file in (
        "/bin/busybox",
        "/usr/bin/iperf3",
        *re.findall(r"/\S+", _run("chroot", root, "ldd", "/usr/bin/iperf3")),
    ):
        (target := Path(f"{tools}{file}")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"{root}{_run('chroot', root, 'realpath', file)}", target)
    for name in ("sh", "sleep", "cat"):
        (tools / "bin" / name).symlink_to("busybox")
    _image_from(tools, POD_IMAGE, "--cmd=sleep 99999999", "--env=PATH=/bin:/usr/bin")
    _export(POD_IMAGE, root / "tools.tar")
    (FOLDER / "complete").touch()
