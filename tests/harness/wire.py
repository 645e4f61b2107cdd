"""A made-up node, its pods and a peer, each in a network namespace made for it, with real traffic between them."""

import ctypes
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import urllib3

from tests.harness import objects as o
from tests.harness.berth import BERTH, read_metrics
from tests.harness.checker import annotation
from tests.harness.network import ApiProxy
from tests.harness.processes import Process, free_port, until

NODE = "node-0"
PEER, PEER6, SECOND_PEER, OVERLAY_PEER = "192.0.2.1", "2001:db8::1", "192.0.2.129", "203.0.113.1"
LEVEL_CLASSES = {"system_cores": "30", "dedicated_cores": "40", "shared_cores": "50", "reclaimed_cores": "60"}
NODE_CLASS, UNCLASSIFIED_CLASS = "20", "10"
_numbers = itertools.count()
_SEND = """
import socket, sys
target, count, priority, mark = sys.argv[1], *map(int, sys.argv[2:])
out = socket.socket(socket.AF_INET6 if ":" in target else socket.AF_INET, socket.SOCK_DGRAM)
out.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, priority)
out.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
for _ in range(count):
    out.sendto(bytes(1000), (target, 9))
"""


def lacking():
    """Why this machine cannot run a Wire, or None."""
    if missing := [name for name in ("ip", "tc", "nft", "nsenter") if not shutil.which(name)]:
        return f"{', '.join(missing)} must be installed"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "making a network namespace needs privilege"
    return None if os.access(_cgroup2() or "/nonexistent", os.W_OK) else "no writable cgroup v2 hierarchy is mounted"


def _cgroup2():
    return next((each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"), None)


def _in_cgroup(cgroup):
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(cgroup)] if cgroup else []


class Place(NamedTuple):
    """Where a process can run."""

    netns: str
    cgroup: Path | None = None

    @property
    def prefix(self):
        return [*_in_cgroup(self.cgroup), "nsenter", f"--net=/var/run/netns/{self.netns}"]

    def sh(self, *commands):
        done = subprocess.run([*self.prefix, "sh", "-ec", "\n".join(commands)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def send(self, kilobytes, target=PEER, priority=0, mark=0):
        arguments = map(str, (target, kilobytes, priority, mark))
        subprocess.run([*self.prefix, sys.executable, "-IS", "-c", _SEND, *arguments], check=True)

    def call(self, function):
        """Run a function in a thread that has entered the network namespace."""

        def enter_and_call():
            with open(f"/var/run/netns/{self.netns}") as handle:
                assert ctypes.CDLL(None).setns(handle.fileno(), 0) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_call).result()


class Pod(NamedTuple):
    obj: dict
    place: Place
    addresses: list

    @property
    def uid(self):
        return self.obj["metadata"]["uid"]


class Wire(ExitStack):
    """The node's eth0 has the default route. With `mbps`, the peer takes no more than that from it."""

    def __init__(self, plane, folder, mbps=100):
        super().__init__()
        self.plane, self.dir, self.mbps = plane, folder, mbps
        self._name, self._pods = f"berth-{os.getpid()}-{next(_numbers)}", itertools.count(2)
        self.cgroups = Path(_cgroup2()) / self._name

    def __enter__(self):
        try:
            self._lay()
        except BaseException:
            self.close()
            raise
        return self

    def _lay(self):
        self.callback(self._remove_cgroups)
        self.node, self.peer = self.namespace("node"), self.namespace("peer")
        self.add_nic(0)
        self.node.sh(
            "echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding",
            "ip address add 2001:db8::10/64 dev eth0",
            f"ip route add default via {PEER}",
            "ip link add cni0 up type bridge",
            "ip address add 10.2.0.1/24 dev cni0",
            f"ip link add flannel.1 up type vxlan id 7 dstport 8472 dev eth0 local 192.0.2.10 remote {PEER}",
            "ip address add 203.0.113.10/24 dev flannel.1",
        )
        self.peer.sh(
            f"ip address add {PEER6}/64 dev eth0",
            "ip route add 10.0.0.0/8 via 192.0.2.10",
            "ip route add fd00::/16 via 2001:db8::10",
            f"ip link add flannel.1 up type vxlan id 7 dstport 8472 dev eth0 local {PEER} remote 192.0.2.10",
            f"ip address add {OVERLAY_PEER}/24 dev flannel.1",
            f"ip rule add from {OVERLAY_PEER} table 7",
            "ip route add default via 203.0.113.10 table 7",
        )
        self.plane.create(o.node(NODE))
        listener = self.node.call(lambda: socket.create_server(("127.0.0.1", free_port())))
        self.api = self.enter_context(ApiProxy(self.plane, listener=listener))
        self.config = self.dir / f"{self._name}.json"
        self.config.write_text("{}")

    def namespace(self, role):
        subprocess.run(["ip", "netns", "add", name := f"{self._name}-{role}"], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", name])
        Place(name).sh("ip link set lo up", "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
        return Place(name)

    def add_nic(self, n):
        """A veth always reports 10 Gbps. A tunnel over one reports no speed, and so takes --default-speed."""
        link = f"veth-wire{n}" if self.mbps else f"eth{n}"
        self.node.sh(f"ip link add {link} type veth peer name {link} netns {self.peer.netns}")
        for place, own, other, address in ((self.node, 1, 2, 10), (self.peer, 2, 1, 1)):
            if self.mbps:
                place.sh(
                    f"ip link set {link} up mtu 1600",
                    f"ip address add 169.254.{n}.{own}/30 dev {link}",
                    f"ip link add eth{n} mtu 1500 type vxlan id {n + 1} dstport 4789 remote 169.254.{n}.{other}",
                )
            place.sh(f"ip link set eth{n} up", f"ip address add 192.0.2.{128 * n + address}/25 dev eth{n}")
        if self.mbps:
            self.limit(n, self.mbps)

    def limit(self, n, mbps):
        self.peer.sh(
            f"ip link add limit{n} up type ifb",
            f"tc qdisc add dev limit{n} root tbf rate {mbps}mbit burst {max(128, mbps)}k latency 20ms",
            f"tc qdisc add dev eth{n} ingress",
            f"tc filter add dev eth{n} ingress u32 match u32 0 0 action mirred egress redirect dev limit{n}",
        )

    def _remove_cgroups(self):
        for folder, _, _ in os.walk(self.cgroups, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)

    def cgroup(self, uid, driver="cgroupfs", qos="burstable"):
        """A container's, as the kubelet and containerd lay them out."""
        if driver == "cgroupfs":
            path = f"kubepods/{qos}/pod{uid}/0123abcd"
        else:
            parent = "-".join(filter(None, ["kubepods", qos]))
            middle = f"{parent}.slice" * bool(qos)
            path = f"kubepods.slice/{middle}/{parent}-pod{uid.replace('-', '_')}.slice/cri-containerd-0123abcd.scope"
        (folder := self.cgroups / path).mkdir(parents=True)
        return folder

    def create_pod(self, name, mbps=None, level=None, nic="eth0", annotations=None, namespace="default", **spec):
        """The object alone, as Berth would have bound it."""
        notes = ({o.LEVEL: level} if level else {}) | (annotations or {})
        if mbps and nic:
            notes.setdefault("berth.dev/allocation", json.dumps({"v": 1, "nic": nic, "mbps": mbps, "attributes": {}}))
        return self.plane.create(o.pod(name, namespace, annotations=notes, mbps=mbps, nodeName=NODE, **spec))

    def show_addresses(self, obj, addresses):
        self.plane.patch(
            obj, {"status": {"podIP": addresses[0], "podIPs": [{"ip": each} for each in addresses]}}, "/status"
        )

    def plug(self, bridged=False):
        """A pod's network namespace, and its addresses."""
        n = next(self._pods)
        place, link = self.namespace(f"pod{n}"), f"veth{n}"
        self.node.sh(f"ip link add {link} up type veth peer name eth0 netns {place.netns}")
        if bridged:
            self.node.sh(f"ip link set {link} master cni0")
            place.sh(
                "ip link set eth0 up", f"ip address add 10.2.0.{n}/24 dev eth0", "ip route add default via 10.2.0.1"
            )
            return place, [f"10.2.0.{n}"]
        self.node.sh(f"ip address add 10.1.{n}.1/24 dev {link}", f"ip address add fd00:{n}::1/64 dev {link}")
        place.sh(
            "ip link set eth0 up",
            f"ip address add 10.1.{n}.2/24 dev eth0",
            f"ip address add fd00:{n}::2/64 dev eth0",
            f"ip route add default via 10.1.{n}.1",
            f"ip route add default via fd00:{n}::1",
        )
        return place, [f"10.1.{n}.2", f"fd00:{n}::2"]

    def pod(self, name, mbps=None, bridged=False, **more):
        obj, (place, addresses) = self.create_pod(name, mbps, **more), self.plug(bridged)
        self.show_addresses(obj, addresses)
        return Pod(obj, place, addresses)

    def host_pod(self, name, mbps=None, driver="cgroupfs", qos="burstable", **more):
        obj = self.create_pod(name, mbps, hostNetwork=True, **more)
        self.show_addresses(obj, ["192.0.2.10"])
        return Pod(obj, Place(self.node.netns, self.cgroup(obj["metadata"]["uid"], driver, qos)), [])

    def agent_command(self, cgroup_v2=True, in_cgroup=None, before=()):
        """With `in_cgroup`, it has a cgroup namespace of its own there, as in a container."""
        mounts = "mount -t tmpfs none /sys/fs/cgroup" + " && mount -t cgroup2 -o ro none /sys/fs/cgroup" * cgroup_v2
        own = ["unshare", "--cgroup"] if in_cgroup else []
        enter = [*_in_cgroup(in_cgroup), "unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh", *own]
        return [*enter, *self.node.prefix, *before, *BERTH]

    def agent_flags(self):
        return [
            f"--node={NODE}",
            f"--kubeconfig={self.api.kubeconfig}",
            f"--config={self.config}",
            f"--default-speed={self.mbps or 0}",
        ]

    def start_agent(self, *flags, env=None, **how):
        flags = "--enforce", "--metrics-port=9717", "--address=127.0.0.1", *self.agent_flags(), *flags
        agent = Process([*self.agent_command(**how), "agent", *flags], self.dir / f"agent-{next(_numbers)}.log", env)
        self.callback(agent.kill)
        self.agent = agent
        return agent

    def report(self):
        return json.loads(annotation(self.plane.get(o.node(NODE)), "berth.dev/enforcement") or "{}")

    def until_reported(self, condition):
        self.agent.wait_for(lambda: condition(self.report()), "a report")
        return self.report()

    def until_guaranteed(self, *pods):
        return self.until_reported(
            lambda report: all(report.get("pods", {}).get(pod.uid, {}).get("mbps") for pod in pods)
        )

    def metrics(self):
        return read_metrics(
            self.node.call(lambda: urllib3.PoolManager().request("GET", "http://127.0.0.1:9717/metrics").data.decode())
        )

    def classes(self, nic="eth0"):
        """By the class's minor number: its rate, ceiling, priority and bytes sent."""
        pattern = r"class htb be:(\w+) .*?(?:prio (\d) )?rate (\w+) ceil (\w+).*\n Sent (\d+)"
        found = re.findall(pattern, self.node.sh(f"tc -s class show dev {nic}"))
        return {
            minor: {"prio": prio, "rate": rate, "ceil": ceil, "sent": int(sent)}
            for minor, prio, rate, ceil, sent in found
        }

    def class_taken(self, place, nic="eth0", **how):
        """Send 30 kB, and return the class that they left in."""
        before = self.classes(nic)
        place.send(30, **how)

        def grown():
            now = self.classes(nic)
            return [
                minor
                for minor in now
                if minor != "1" and now[minor]["sent"] - before.get(minor, {"sent": 0})["sent"] >= 30_000
            ]

        (minor,) = until(grown, lambda: (before, self.classes(nic)))
        return minor

    def rate_taken(self, place, nic="eth0", **how):
        minor = self.class_taken(place, nic, **how)
        return self.classes(nic)[minor]["rate"]

    def kernel_state(self):
        return re.sub(r"direct_packets_stat \d+", "", self.node.sh("tc qdisc show", "nft list ruleset"))
