"""A made-up node, its pods, a router and a peer, each in a network namespace made for it, with real traffic between them."""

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
from tests.harness import on_a_node
from tests.harness.berth import BERTH, berth, read_metrics
from tests.harness.checker import annotation
from tests.harness.network import ApiProxy
from tests.harness.processes import Process, free_port, until

NODE = "node-0"
PEER, PEER6, SECOND_PEER = "198.18.0.1", "2001:db8:f::1", "198.18.0.2"
OVERLAY_PEER, OVERLAY_PEER6 = "203.0.113.1", "2001:db8:e::1"
# Every gateway has one address, and the node and its routed pods another, so that a redirected frame is accepted.
GATEWAYS_MAC, NODES_MAC = "02:00:00:00:00:01", "02:00:00:00:00:0a"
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


_DELAY = """
import collections, fcntl, os, select, struct, sys, time
tun, seconds, queue = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK), float(sys.argv[1]), collections.deque()
fcntl.ioctl(tun, 0x400454CA, struct.pack("16sH22x", b"delay", 0x1001))
while True:
    select.select([tun], [], [], max(queue[0][0] - time.monotonic(), 0.001) if queue else None)
    try:
        while True:
            queue.append((time.monotonic() + seconds, os.read(tun, 2000)))
    except BlockingIOError:
        while queue and queue[0][0] <= time.monotonic():
            os.write(tun, queue.popleft()[1])
"""


def lacking():
    """Why this machine cannot run a Wire, or None."""
    if missing := [name for name in ("ip", "tc", "nft", "nsenter", "iperf3") if not shutil.which(name)]:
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
            on_a_node.enter(self.netns)
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_call).result()


class Pod(NamedTuple):
    obj: dict
    place: Place
    addresses: list
    device: str = ""  # The node's end of its veth.

    @property
    def uid(self):
        return self.obj["metadata"]["uid"]


class Wire(ExitStack):
    """The node's eth0 has the default route. The router passes `mbps` each way, over all NICs together."""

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
        self.node, self.router, self.peer = map(self.namespace, ("node", "router", "peer"))
        forwarding = "echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding"
        self.router.sh(
            forwarding,
            f"ip link add out up type veth peer name eth0 netns {self.peer.netns}",
            "ip address add 198.18.0.254/24 dev out",
            "ip address add 2001:db8:f::fe/64 dev out",
            "ip link add back up type ifb",
        )
        self.add_nic(0)
        self.router.sh("ip route add 10.0.0.0/8 via 192.0.2.10", "ip route add fd00::/16 via 2001:db8::10")
        self.node.sh(
            forwarding,
            "ip route add default via 192.0.2.1",
            "ip route add default via 2001:db8::1",
            "ip link add cni0 up type bridge",
            "ip address add 10.2.0.1/24 dev cni0",
            "ip address add fd00:0:2::1/64 dev cni0",
            f"ip link add flannel.1 up address {NODES_MAC} mtu 1450 type vxlan id 7 dstport 8472 remote {PEER}",
            "ip address add 203.0.113.10/24 dev flannel.1",
            "ip address add 2001:db8:e::10/64 dev flannel.1",
        )
        self.peer.sh(
            "ip link set eth0 up",
            *(f"ip address add {each} dev eth0" for each in (f"{PEER}/24", f"{SECOND_PEER}/24", f"{PEER6}/64")),
            "ip route add default via 198.18.0.254",
            "ip route add default via 2001:db8:f::fe",
            f"ip link add flannel.1 up address {GATEWAYS_MAC} mtu 1450 type vxlan id 7 dstport 8472 remote 192.0.2.10"
            f" local {PEER} nolearning",
            f"ip address add {OVERLAY_PEER}/24 dev flannel.1",
            f"ip address add {OVERLAY_PEER6}/64 dev flannel.1",
            f"ip rule add from {OVERLAY_PEER} table 7",
            f"ip -6 rule add from {OVERLAY_PEER6} table 7",
            "ip route add default via 203.0.113.10 table 7",
            "ip route add default via 2001:db8:e::10 dev flannel.1 table 7",
        )
        if self.mbps:
            self.limit(self.mbps)
        self.plane.create(o.node(NODE))
        listener = self.node.call(lambda: socket.create_server(("127.0.0.1", free_port())))
        self.api = self.enter_context(ApiProxy(self.plane, listener=listener))
        self.plane.namespace("berth-system")
        self.config = self.dir / f"{self._name}.json"
        self.config.write_text("{}")

    def namespace(self, role):
        subprocess.run(["ip", "netns", "add", name := f"{self._name}-{role}"], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", name])
        Place(name).sh(
            "ip link set lo up", "cd /proc/sys/net; echo 0 | tee ipv6/conf/*/accept_dad ipv4/conf/*/rp_filter"
        )
        return Place(name)

    def add_nic(self, n):
        """A veth reports 10 Gbps, which the agent believes only if it has no --default-speed."""
        self.node.sh(
            f"ip link add eth{n} up address {NODES_MAC} numtxqueues 2 type veth"
            f" peer name eth{n} address {GATEWAYS_MAC} numrxqueues 2 netns {self.router.netns}",
            f"ip address add 192.0.2.{128 * n + 10}/25 dev eth{n}",
            f"ip address add 2001:db8:{n}::10/64 dev eth{n}",
            *[f"ip route add {SECOND_PEER} via 192.0.2.129"] * n,
        )
        redirect = "u32 match u32 0 0 action mirred egress redirect dev back"
        self.router.sh(
            f"ip link set eth{n} up",
            f"ip address add 192.0.2.{128 * n + 1}/25 dev eth{n}",
            f"ip address add 2001:db8:{n}::1/64 dev eth{n}",
            f"tc qdisc add dev eth{n} clsact",
            f"tc filter add dev eth{n} egress protocol ip {redirect}",
            f"tc filter add dev eth{n} egress protocol ipv6 {redirect}",
        )

    def limit(self, mbps):
        queue = f"root tbf rate {mbps}mbit burst {max(128, mbps)}k latency 20ms"
        self.router.sh(*(f"tc qdisc replace dev {device} {queue}" for device in ("out", "back")))

    def add_delay(self, seconds):
        """To what the node sends. Not every kernel has netem, so a process holds the packets."""
        self.router.sh("ip tuntap add delay mode tun", "ip link set delay up txqueuelen 20000")
        command = ["nice", "-n-20", *self.router.prefix, sys.executable, "-IS", "-c", _DELAY, seconds]
        self.callback(Process(command, self.dir / "delay.log").kill)
        until(lambda: "LOWER_UP" in self.router.sh("ip link show delay"))
        rules = (f"rule add iif eth{n} table 8" for n in (0, 1))
        commands = "route add default dev delay table 8", *rules
        self.router.sh(*(f"ip {family} {command}" for command in commands for family in ("-4", "-6")))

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
        """A pod's network namespace, its addresses, and the node's end of its veth."""
        n = next(self._pods)
        place, link = self.namespace(f"pod{n}"), f"veth{n}"
        add = f"ip link add {link} up {{}} type veth peer name eth0 {{}} netns {place.netns}"
        if bridged:
            addresses, gateways = [f"10.2.0.{n}", f"fd00:0:2::{n + 1}"], ["10.2.0.1", "fd00:0:2::1"]
            self.node.sh(add.format("master cni0", ""))
        else:
            addresses, gateways = [f"10.1.{n}.2", f"fd00:{n}::2"], [f"10.1.{n}.1", f"fd00:{n}::1"]
            self.node.sh(
                add.format(f"address {GATEWAYS_MAC}", f"address {NODES_MAC}"),
                f"ip address add {gateways[0]}/24 dev {link}",
                f"ip address add {gateways[1]}/64 dev {link}",
            )
        place.sh(
            "ip link set eth0 up",
            f"ip address add {addresses[0]}/24 dev eth0",
            f"ip address add {addresses[1]}/64 dev eth0",
            *(f"ip route add default via {gateway}" for gateway in gateways),
        )
        return place, addresses, link

    def pod(self, name, mbps=None, bridged=False, **more):
        pod = Pod(self.create_pod(name, mbps, **more), *self.plug(bridged))
        self.show_addresses(pod.obj, pod.addresses)
        return pod

    def host_pod(self, name, mbps=None, driver="cgroupfs", qos="burstable", **more):
        obj = self.create_pod(name, mbps, hostNetwork=True, **more)
        self.show_addresses(obj, ["192.0.2.10"])
        return Pod(obj, Place(self.node.netns, self.cgroup(obj["metadata"]["uid"], driver, qos)), [])

    def agent_command(self, cgroup_v2=True, in_cgroup=None, before=()):
        """With `in_cgroup`, it has a cgroup namespace of its own there, as in a container."""
        where = self.node.netns, str(in_cgroup or ""), "v2" * cgroup_v2
        return [sys.executable, "-m", on_a_node.__name__, *where, *before, *BERTH]

    def agent_flags(self):
        return [
            f"--node={NODE}",
            f"--kubeconfig={self.api.kubeconfig}",
            f"--config={self.config}",
            f"--default-speed={self.mbps or 0}",
        ]

    def once(self, *flags, env=None, **how):
        return berth("agent", *self.agent_flags(), *flags, command=self.agent_command(**how), env=env)

    def start_agent(self, *flags, env=None, enforce=True, **how):
        flags = *["--enforce"] * enforce, "--metrics-port=9717", "--address=127.0.0.1", *self.agent_flags(), *flags
        agent = Process([*self.agent_command(**how), "agent", *flags], self.dir / f"agent-{next(_numbers)}.log", env)
        self.callback(agent.kill)
        self.agent = agent
        return agent

    def report(self):
        return json.loads(annotation(self.plane.get(o.node(NODE)), "berth.dev/enforcement") or "{}")

    def promise(self, pod, receiving=False):
        """What the report says of the pod."""
        report = self.report()
        return (report.get("receiving", {}) if receiving else report).get("pods", {}).get(pod.uid, {})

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

    def rules(self):
        """Without counters and learned flows."""
        listed = self.node.sh("nft --stateless list table inet berth || true", "nft --stateless --terse list ruleset")
        return sorted(listed.splitlines())

    def is_redirected(self, nic):
        return "device berth-out" in self.node.sh(f"tc filter show dev {nic} egress")

    def kernel_state(self, without=None):
        """All that an agent might change. `without` leaves out the lines that have this word."""
        filters = "for nic in eth0 eth1; do tc filter show dev $nic egress || true; done"
        state = self.node.sh("tc qdisc show", "nft list ruleset", "ip -brief link | cut -d' ' -f1", filters)
        lines = re.sub(r"direct_packets_stat \d+", "", state).splitlines()
        return [line for line in lines if not without or without not in line]
