"""One real node, in QEMU. Its links end in this process's network namespace, which must have been made for it."""

import json
import secrets
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness.processes import Process
from tests.harness.programs import program
from tests.node.build import FOLDER, POD_IMAGE
from tests.node.registry import HOST, PORT

NAME, PODS, SERVICES = "machine", "198.51.100.0/24", "203.0.113.0/24"


class Link(NamedTuple):
    address: str
    peer: str
    mbps: int  # What the machine sends and receives is really held to this.


LINKS = [Link("192.0.2.10", "192.0.2.1", 20), Link("192.0.2.140", "192.0.2.129", 40)]
_FILES = {
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/resolv.conf": "",
    "etc/network.batch": "link set lo up\n"
    + "".join(f"address add {link.address}/25 dev eth{n}\nlink set eth{n} up\n" for n, link in enumerate(LINKS))
    + f"route add default via {LINKS[0].peer}\n",
    "etc/containerd/config.toml": f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{POD_IMAGE}"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
registry.mirrors."{HOST}".endpoint = ["http://{LINKS[0].peer}:{PORT}"]  # That loopback address is not the machine's.
""",
    "etc/cni/net.d/pods.conflist": {
        "cniVersion": "0.4.0",
        "name": "pods",
        "plugins": [
            {
                "type": "bridge",
                "isGateway": True,
                "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]},
            }
        ],
    },
    "etc/kubelet.json": {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "cgroupfs",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "makeIPTablesUtilChains": False,
        "runtimeRequestTimeout": "10m",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "10Mi"},
    },
}


def _host(command):
    subprocess.run(command.split(), check=True)


def lay_the_links():
    assert list(psutil.net_if_stats()) == ["lo"], "this is not a new network namespace; run `make test-node`"
    _host("ip link set lo up")
    _host("ip address add 203.0.113.1/32 dev lo")  # The Service `kubernetes`. There is no kube-proxy.
    for n, link in enumerate(LINKS):
        for command in (
            f"ip tuntap add tap{n} mode tap",
            f"ip address add {link.peer}/25 dev tap{n}",
            f"ip link set tap{n} up",
            f"ip link add wire{n} up type ifb",
            f"tc qdisc add dev wire{n} root tbf rate {link.mbps}mbit burst 128k latency 20ms",
            f"tc qdisc add dev tap{n} ingress",
            f"tc filter add dev tap{n} ingress u32 match u32 0 0 action mirred egress redirect dev wire{n}",
            f"tc qdisc add dev tap{n} root tbf rate {link.mbps}mbit burst 32k latency 20ms",
        ):
            _host(command)
    _host(f"ip route add {PODS} via {LINKS[0].address}")


class Machine(Process):
    def __init__(self, folder, kubeconfig):
        root = FOLDER / "root"
        for name, content in (_FILES | {"etc/kubeconfig": kubeconfig, "etc/machine-id": secrets.token_hex(16)}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
        shutil.copy(program("kubelet"), root / "usr/local/bin")
        shutil.copy(Path(__file__).with_name("init.sh"), root / "start")
        (root / "start").chmod(0o755)
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "6G"], check=True)
        (kernel,), (initrd,) = root.glob("boot/vmlinuz-*"), root.glob("boot/initrd.img-*")
        command = ["qemu-system-x86_64", "-nographic", "-cpu", "max", "-smp", "2", "-m", "4096"]
        command += ["-accel", "tcg,thread=multi"]
        command += [
            "-kernel",
            kernel,
            "-initrd",
            initrd,
            "-drive",
            f"file={folder}/disk,format=raw,if=virtio,cache=unsafe",
        ]
        command += [
            "-append",
            "root=/dev/vda rw init=/start console=ttyS0 net.ifnames=0 mitigations=off maxcpus=1 quiet",
        ]
        for n, link in enumerate(LINKS):
            command += ["-netdev", f"tap,id=link{n},ifname=tap{n},script=no,downscript=no"]
            command += ["-device", f"virtio-net-pci,netdev=link{n},speed={link.mbps},duplex=full"]
        super().__init__(command, folder / "console.log")

    def is_up(self):
        with suppress(OSError):
            return self.shell("echo up") == "up"

    def shell(self, script):
        """Run a script on the node, as root, and return its output."""
        with socket.create_connection((LINKS[0].address, 2323), 5) as connection:
            connection.settimeout(300)
            connection.sendall(f"(set -e\n{script}\n) </dev/null 2>&1; printf '\\n%s' $?\n".encode())
            connection.shutdown(socket.SHUT_WR)
            output, _, status = connection.makefile().read().rpartition("\n")
        assert status == "0", f"{script}: {output}"
        return output.strip()
