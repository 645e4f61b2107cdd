"""`make soak`: churn on a slow and restarting API server, with no violation or growth. ARGS is [MINUTES [ROUTE]]."""

import itertools
import json
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from types import SimpleNamespace
from typing import Any

import psutil

from benchmarks.common import memory_mib
from tests.harness import objects as o
from tests.harness.berth import generate_certs
from tests.harness.checker import Checker, Layout, node_of, reason_of
from tests.harness.network import Balancer
from tests.harness.plane import ControlPlane, Failure
from tests.harness.processes import until
from tests.harness.rig import Rig
from tests.harness.site import admitted_as_by_the_chart

NODES, PODS, ROUND_SECONDS, SLOW_SECONDS = 60, 150, 90, 40
SETS, REPLICAS = {"alone": "Exclusive", "together": "Shared", "tied": "Exclusive"}, 5  # "tied" has local volumes.
TIED, HOLD_SECONDS = [f"tied-{number}" for number in range(REPLICAS)], 10
DRAIN_EVERY, DRAIN_SECONDS = 10, 15  # A drain outlasts a hold, but not the wait.
WORKER_CPU, JOB_CPU, BACKLOG = "8", "6", 30  # On nodes of 16 cores. So many jobs are kept pending.
ALLOWED_GROWTH = {"MiB": 3, "tasks beyond connections": 3, "claim entries beyond bound pods": 5}


class Churn:
    """Creates and deletes pods, and takes a sample after every twenty."""

    def __init__(self, rig: Any, checker: Any, proxy: Any, schedulers: list[Any]) -> None:
        self._rig, self._checker, self._proxy, self._schedulers = rig, checker, proxy, schedulers
        self._dice, self._numbers, self._started = random.Random(1), itertools.count(), time.monotonic()
        self._alive: list[dict[str, Any]] = []
        self._drained: dict[str, float] = {}  # By node: since when.
        self._last_drain = 0.0
        self.created = self.drains = 0
        self.samples: list[dict[str, float]] = []

    def run(self, seconds: float) -> None:
        plane, proxy, dice, end = self._rig.plane, self._proxy, self._dice, time.monotonic() + seconds
        while time.monotonic() < end:
            if (time.monotonic() - self._started) // SLOW_SECONDS % 2:
                proxy.unwell(dice.random())
            else:
                proxy.latency, proxy.refuse = 0, lambda *_: None
            proxy.calls.clear()
            _restart_exited(self._schedulers)
            with suppress(Failure):  # The replacement may not exist yet.
                plane.delete(o.pod(f"{dice.choice(list(SETS))}-{dice.randrange(REPLICAS)}"))
            self._drain_in_turn()
            self._keep_a_backlog()
            for _ in range(20):
                self._create_pod()
                if len(self._alive) > PODS:
                    plane.delete(self._alive.pop(dice.randrange(len(self._alive))))
                time.sleep(0.05)
            each = [self._sample(server) for server in self._rig.servers]
            self.samples.append({name: max(sample[name] for sample in each) for name in ALLOWED_GROWTH})
            assert not self._checker.violations, self._checker.violations

    def _keep_a_backlog(self) -> None:
        """Ordinary pods that want every free core. Two of them finish each time."""
        jobs = [pod for pod in list(self._checker.pods.values()) if pod["metadata"]["namespace"] == "batch"]
        running = [pod for pod in jobs if node_of(pod)]
        with suppress(Failure):
            for pod in self._dice.sample(running, min(2, len(running))):
                self._rig.plane.delete({**pod, "apiVersion": "v1", "kind": "Pod"})
            for _ in range(BACKLOG - (len(jobs) - len(running))):
                self._rig.plane.create(o.with_cpu(o.pod(f"job-{next(self._numbers)}", "batch"), JOB_CPU))

    def _drain_in_turn(self) -> None:
        """The other pods are the rivals for a drained node."""
        self.uncordon(after=DRAIN_SECONDS)
        pods = [pod for pod in list(self._checker.pods.values()) if node_of(pod)]
        workers = [pod for pod in pods if pod["metadata"]["namespace"] == "default"]
        if workers and time.monotonic() - self._last_drain > DRAIN_EVERY:
            node = node_of(self._dice.choice(workers))
            self._rig.plane.patch(o.node(node), {"spec": {"unschedulable": True}})
            self._drained[node] = self._last_drain = time.monotonic()
            self.drains += 1
            for pod in (each for each in pods if node_of(each) == node):
                self._alive = [each for each in self._alive if each["metadata"]["uid"] != pod["metadata"]["uid"]]
                with suppress(Failure):
                    self._rig.plane.delete({**pod, "apiVersion": "v1", "kind": "Pod"})

    def uncordon(self, after: float = 0) -> None:
        for node in [node for node, since in self._drained.items() if time.monotonic() - since >= after]:
            self._rig.plane.patch(o.node(node), {"spec": {"unschedulable": False}})
            del self._drained[node]

    def delete_a_bound_pod(self) -> None:
        bound = [pod for pod in self._alive if node_of(self._checker.pods.get(pod["metadata"]["uid"], pod))]
        self._alive.remove(pod := self._dice.choice(bound))
        self._rig.plane.delete(pod)

    def _create_pod(self) -> None:
        dice = self._dice
        number, mode = next(self._numbers), dice.choice(["Exclusive", "Shared", None])
        name, namespace, mbps = f"p-{number}", f"team-{number % 10}", dice.choice([1000, 4000, 7000])
        pod = (
            o.worker(name, namespace, mode, mbps=dice.choice([0, mbps])) if mode else o.pod(name, namespace, mbps=mbps)
        )
        if number % 2:
            pod["spec"]["schedulerName"] = "second"
        try:
            self._alive.append(self._rig.plane.create(pod))
            self.created += 1
        except Failure as failure:
            assert "lookup_failed" in str(failure), failure  # A controller would try again.

    def _sample(self, server: Any) -> dict[str, float]:
        metrics = server.metrics()
        pods = list(self._checker.pods.values())
        bound = sum(bool(node_of(pod)) and pod["metadata"]["namespace"] != "batch" for pod in pods)
        return {
            "MiB": memory_mib(server.child.pid),
            "tasks beyond connections": metrics["berth_tasks",] - _connections_to(server),
            "claim entries beyond bound pods": metrics["berth_claim_entries",] - bound,
        }


def _connections_to(server: Any) -> int:
    """Each has a task. The callers decide how many they keep open."""
    sockets, ports = psutil.Process(server.child.pid).net_connections("tcp"), (server.admission, server.extender)
    return sum(each.laddr[1] in ports for each in sockets if each.laddr and each.status == psutil.CONN_ESTABLISHED)


def _restart_exited(schedulers: list[Any]) -> None:
    """As a kubelet would. kube-scheduler exits if a relist shows that a pod was recreated on another node."""
    for scheduler in schedulers:
        if not scheduler.alive:
            assert "Pod updated on a different node" in (said := scheduler.output()[-2000:]), said
            print("a scheduler exited after its relist, and was restarted")
            scheduler.start()


def _cores(pod: dict[str, Any]) -> int:
    return int(pod["spec"]["containers"][0]["resources"].get("requests", {}).get("cpu", 0))


def _volume_nodes(plane: Any) -> dict[str, str]:
    """By the name of the worker."""
    pvcs = plane.items("/api/v1/persistentvolumeclaims")
    volumes = {pvc["metadata"]["name"].removeprefix("data-"): pvc["spec"].get("volumeName") for pvc in pvcs}
    return {name: volume.rpartition("-")[0] for name, volume in volumes.items() if volume}


def _stuck(pods: list[Any], homes: dict[str, str], nics: Any) -> dict[str, list[str]]:
    """Pending pods that could run, each with where. One whose volume is bound can run only on that volume's node."""
    layout, cores = Layout(pods, nics), Counter[str]()
    for pod in pods:
        cores[node_of(pod)] += _cores(pod)
    stuck = {}
    for pod in layout.waiting:
        home = homes.get(pod["metadata"]["name"])
        nodes = [node for node in ([home] if home else nics) if cores[node] + _cores(pod) <= 16]
        if pod["metadata"]["namespace"] != "batch" and (fitting := [n for n in nodes if layout.fits(pod, n)]):
            stuck[pod["metadata"]["name"]] = sorted(fitting)
    return stuck


def _finish_jobs_in_the_way(plane: Any, pods: list[Any], homes: dict[str, str]) -> None:
    """Workers are deleted by force here, so jobs can take their cores while Berth's watch is behind after a restart.

    The node of a worker with a volume is then kept until a job ends.
    """
    for pod in (each for each in pods if each["metadata"]["name"] in homes and not node_of(each)):
        node = homes[pod["metadata"]["name"]]
        jobs = [each for each in pods if each["metadata"]["namespace"] == "batch" and node_of(each) == node]
        if sum(map(_cores, [pod, *jobs])) > 16:
            print(f"jobs had taken the cores of {pod['metadata']['name']}, so one of them now finishes")
            plane.delete({**jobs[0], "apiVersion": "v1", "kind": "Pod"})


def _watches(plane: Any) -> float:
    """How many watches of pods and nodes the API server has open."""
    gauges = plane.metrics("apiserver_longrunning_requests")
    return float(sum(n for labels, n in gauges.items() if "WATCH" in labels and {"pods", "nodes"} & set(labels)))


def _settle(plane: Any, nics: Any, churn: Churn, schedulers: list[Any], watches: float) -> None:
    """Once the schedulers watch again, every pod that fits must be placed, also after each of ten more deletions.

    After repeated outages, client-go waits up to a minute to reconnect, and then up to another to list again.
    """

    def are_watching() -> bool:
        _restart_exited(schedulers)
        time.sleep(0.5)  # The metrics are costly to render.
        return _watches(plane) >= watches

    def is_settled() -> bool:
        _restart_exited(schedulers)
        pods, homes = plane.pods(), _volume_nodes(plane)
        _finish_jobs_in_the_way(plane, pods, homes)
        return not _stuck(pods, homes, nics)

    churn.uncordon()
    started = time.monotonic()
    until(are_watching, "the schedulers to watch again", 150)
    absent, waits = time.monotonic() - started, []
    until(is_settled, partial(_describe_stuck, plane, nics))  # First, since a deletion could free a pod that is stuck.
    # One at a time, since during churn any other change makes the schedulers retry, with no help from Berth.
    for _ in range(10):
        churn.delete_a_bound_pod()
        started = time.monotonic()
        until(is_settled, partial(_describe_stuck, plane, nics))
        waits.append(time.monotonic() - started)
    print(f"the schedulers watched again after {absent:.0f} s; then no pod that fitted waited over {max(waits):.1f} s")


def _check_tied_workers(plane: Any) -> None:
    def are_all_bound() -> bool:
        _finish_jobs_in_the_way(plane, pods := plane.pods(), _volume_nodes(plane))
        return set(TIED) <= {pod["metadata"]["name"] for pod in pods if node_of(pod)}

    until(are_all_bound, "each tied worker to get the node of its volume")


def _install(rig: Any, route: str, proxy: Any) -> list[Any]:
    """Start two replicas behind the chart's webhooks and policies, and return two schedulers."""
    placement = {"route": route, "holdSeconds": HOLD_SECONDS, "waitForNodeSeconds": 45}
    config = {"placement": placement}
    servers: list[Any] = rig.replicas(2, config=config, kubeconfig=proxy.kubeconfig)
    port = rig.enter_context(Balancer(lambda: [("127.0.0.1", server.admission) for server in servers])).port
    service = SimpleNamespace(certs=rig.certs, url=lambda path: f"https://127.0.0.1:{port}{path}")
    rig.enter_context(admitted_as_by_the_chart(rig.plane, service, {"config": config}))
    first = rig.plane.scheduler() if route == "binding" else rig.scheduler(*servers)
    return [first, rig.plane.scheduler(name="second")]


def _describe_stuck(plane: Any, nics: Any) -> str:
    stuck = _stuck(pods := plane.pods(), _volume_nodes(plane), nics)
    lines = ["every pod that fits to be placed"]
    for pod in (each for each in pods if each["metadata"]["name"] in stuck):
        name = pod["metadata"]["name"]
        lines.append(f"{name}, of {pod['spec']['schedulerName']}, fits on {stuck[name]}: {reason_of(pod)}")
    return "\n".join(lines)


@contextmanager
def _saving_the_cluster_on_failure(rig: Any) -> Iterator[None]:
    try:
        yield
    except AssertionError:
        kinds = "pods,nodes,leases,events,statefulsets,pvc,pv"
        (rig.dir / "cluster.json").write_text(rig.plane.tool("kubectl", "get", kinds, "-A", "-o", "json"))
        (rig.dir / "replicas.json").write_text(json.dumps([server.status() for server in rig.servers]))
        print(f"The cluster's objects and all logs stay in {rig.dir}")
        raise


def soak(folder: Path, route: str, minutes: float) -> None:
    print(f"Route {route}:")
    with ControlPlane(folder) as plane, Rig(plane, folder, generate_certs(folder / "certs")) as rig:
        nics = {node: {"eth0": 9000} for node in rig.nodes(NODES, nics=[o.nic()], cpu="16")}
        schedulers, servers = _install(rig, route, proxy := rig.proxy()), rig.servers
        plane.create_all([o.LOCAL_CLASS, *o.local_volumes(nics, 1)])
        for name, mode in SETS.items():
            workers = o.statefulset(o.with_cpu(o.worker(name, mode=mode, mbps=1000), WORKER_CPU), REPLICAS)
            plane.create(o.with_local_volume(workers) if name == "tied" else workers)
        until(lambda: sum(map(bool, map(node_of, plane.pods()))) == len(SETS) * REPLICAS, "the StatefulSets' workers")
        with Checker(plane, nics) as checker, _saving_the_cluster_on_failure(rig):
            churn = Churn(rig, checker, proxy, schedulers)
            churn.run(5)  # By then every part has started.
            watches = median(_watches(plane) for _ in range(9))  # A watch is missing for a moment when it is renewed.
            for _ in range(max(1, round(minutes * 60 / ROUND_SECONDS))):
                churn.run(ROUND_SECONDS / 2)
                plane.restart_api_server()
                churn.run(ROUND_SECONDS / 2)
                _settle(plane, nics, churn, schedulers, watches)
                _check_tied_workers(plane)
        print(f"{churn.created:,} pods created, {checker.binds:,} binds, {churn.drains} drains")
        assert not checker.violations, checker.violations
        returned, moved = (
            sum(server.metrics()["berth_workers_recreated_total", result] for server in servers)
            for result in ("returned", "moved")
        )
        print(f"{returned:.0f} recreated workers returned to their node, and {moved:.0f} moved")
        lines = (line for server in servers for line in server.output().splitlines() if '"worker moved"' in line)
        causes = Counter(json.loads(line)["cause"] for line in lines)
        print("".join(f"  {count} moved: {cause}\n" for cause, count in causes.most_common()), end="")
        assert returned > moved == causes.total()
        plane.controllers.kill()  # Or the StatefulSets' workers would be replaced.
        for namespace in {pod["metadata"]["namespace"] for pod in plane.pods()}:
            plane.call("DELETE", f"/api/v1/namespaces/{namespace}/pods", {"gracePeriodSeconds": 0})
        until(lambda: not any(server.metrics()["berth_claim_entries",] for server in servers), "the claims to empty")
        assert not any("crashed" in server.output() for server in servers)
    _check_growth(churn.samples)


def _check_growth(samples: list[dict[str, float]]) -> None:
    size, grown = len(samples) // 5, []
    for name, slack in ALLOWED_GROWTH.items():
        # Most tasks are calls in flight, whose number follows the load. A leak shows in what is left between them.
        decile = 0 if name.startswith("tasks") else 4
        parts = ([sample[name] for sample in samples[n * size : (n + 1) * size]] for n in range(5))
        fifths = [quantiles(part, n=10, method="inclusive")[decile] for part in parts]
        print(f"{name}, by fifth of the run: {', '.join(f'{value:.1f}' for value in fifths)}")
        grown += [name] * (fifths[4] > fifths[1] + slack)  # The first fifth is for warming up.
    assert not grown, f"growth in {', '.join(grown)}"


if __name__ == "__main__":
    for each_route in sys.argv[2:] or ("binding", "resource"):
        directory = Path(tempfile.mkdtemp(prefix="berth-soak-"))
        soak(directory, each_route, float(sys.argv[1]) if sys.argv[1:] else 10)
        shutil.rmtree(directory)
