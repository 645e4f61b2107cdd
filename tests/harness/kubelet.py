"""Stands in for the kubelet and kube-proxy of one namespace: each pod is a process on an address of its own."""

import base64
import itertools
import json
import random
import signal
import ssl
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import urllib3
import yaml

from tests.harness.berth import BERTH
from tests.harness.network import Balancer
from tests.harness.plane import Failure
from tests.harness.processes import WORKER, Process
from tests.harness.programs import program

_ENDPOINT_LAG = 0.5  # A pod gets connections for a moment after its SIGTERM, as in a cluster.
# Without a context of its own, each connection would read the system's certificates.
_probes = urllib3.PoolManager(
    cert_reqs="CERT_NONE",
    ssl_context=urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_NONE),
    retries=False,
    timeout=2,
)


def project(folder, files):
    """Write a volume as the kubelet does: a new folder, then one symlink swapped."""
    data = folder / f"..{time.monotonic_ns()}"
    data.mkdir(parents=True)
    for name, content in files.items():
        (data / name).write_bytes(content)
    (folder / "..next").symlink_to(data.name)
    (folder / "..next").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


class Running:
    def __init__(self, pod, address, folder):
        self.pod, self.address, self.folder = pod, address, folder
        (self.container,) = pod["spec"]["containers"]
        self.component = pod["metadata"]["labels"]["app.kubernetes.io/component"]
        self.process, self.ready, self.stopping, self.volumes = None, False, None, {}
        self.next_look = 0

    def port(self, name):
        return next(port["containerPort"] for port in self.container["ports"] if port["name"] == name)

    def passes_probe(self):
        probe = self.container["readinessProbe"]["httpGet"]
        url = f"{probe['scheme'].lower()}://{self.address}:{self.port(probe['port'])}{probe['path']}"
        with suppress(urllib3.exceptions.HTTPError):
            return _probes.request("GET", url, headers={"Connection": "close"}).status == 200
        return False


class Kubelet(ExitStack):
    def __init__(self, plane, namespace, directory):
        super().__init__()
        self.plane, self.namespace, self.dir = plane, namespace, directory
        self.pods, self.history, self.failure = {}, [], None
        self.jobs = {}
        self.images_pull = True  # For the Deployments' pods.
        self.commands = {}  # By image. Any other image of Berth's is the checkout.
        self._base = f"/api/v1/namespaces/{namespace}"
        self._services, self._stop = {}, threading.Event()
        self._addresses = map(f"127.{160 + WORKER}.{random.randrange(256)}.{{}}".format, itertools.count(1))
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def pause(self):
        """Stop looking at the API server, for good. Pods and Services keep running."""
        self._stop.set()
        self._thread.join()

    def __exit__(self, *details):
        self.pause()
        super().__exit__(*details)
        assert not self.failure, self.failure

    def ready(self, component):
        assert not self.failure, self.failure
        return [
            pod for pod in list(self.pods.values()) if pod.component == component and pod.ready and not pod.stopping
        ]

    def _run(self):
        try:
            while not self._stop.wait(0.3):
                with suppress(Failure):  # An object went while we looked at it.
                    self._sync()
        except Exception:
            self.failure = traceback.format_exc()

    def _sync(self):
        for service in self.plane.items(f"{self._base}/services"):
            self._serve(service["spec"])
        for pod in self.plane.items(f"{self._base}/pods"):
            uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
            if not pod["spec"].get("nodeName"):
                continue
            if pod["metadata"]["labels"]["app.kubernetes.io/component"] == "agent":
                self._report_without_running(pod)
            elif pod["spec"]["restartPolicy"] == "Never":
                self._run_to_completion(pod)
            else:
                if uid not in self.pods:
                    self.pods[uid] = Running(pod, next(self._addresses), self.dir / name)
                    self.history.append(self.pods[uid])
                self._tend(self.pods[uid], pod)

    def _report_without_running(self, pod):
        """The agent would change this machine's network. Its DaemonSet must still roll."""
        path = f"{self._base}/pods/{pod['metadata']['name']}"
        if "deletionTimestamp" in pod["metadata"]:
            self.plane.call("DELETE", f"{path}?gracePeriodSeconds=0")
        elif pod["status"]["phase"] != "Running":
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": _now()}
            self.plane.call("PATCH", f"{path}/status", {"status": {"phase": "Running", "conditions": [ready]}})

    def _run_to_completion(self, pod):
        uid, name = pod["metadata"]["uid"], pod["metadata"]["name"]
        if "deletionTimestamp" in pod["metadata"]:
            self.plane.call("DELETE", f"{self._base}/pods/{name}?gracePeriodSeconds=0")
        elif uid not in self.jobs:
            self.jobs[uid] = Running(pod, next(self._addresses), self.dir / name)
            self.jobs[uid].folder.mkdir()
            self._start(self.jobs[uid])
        elif pod["status"]["phase"] == "Pending" and not (process := self.jobs[uid].process).alive:
            phase = "Failed" if process.status else "Succeeded"
            self.plane.call("PATCH", f"{self._base}/pods/{name}/status", {"status": {"phase": phase}})

    def _serve(self, spec):
        for port in spec["ports"]:
            if (key := (spec["clusterIP"], port["port"])) not in self._services:

                def backends(target=port["targetPort"], selector=spec["selector"]):
                    pods = [
                        p for p in list(self.pods.values()) if selector.items() <= p.pod["metadata"]["labels"].items()
                    ]
                    return [
                        (p.address, p.port(target)) for p in pods if p.ready and time.monotonic() < (p.stopping or 1e99)
                    ]

                self._services[key] = self.enter_context(Balancer(backends, *key))
        self.service_address = spec["clusterIP"]

    def _tend(self, running, pod):
        process, path = running.process, f"{self._base}/pods/{pod['metadata']['name']}"
        if "deletionTimestamp" in pod["metadata"]:
            if process and process.alive:
                if not running.stopping:
                    running.stopping = time.monotonic() + _ENDPOINT_LAG
                    process.signal(signal.SIGTERM)
            else:
                del self.pods[pod["metadata"]["uid"]]
                self.plane.call("DELETE", f"{path}?gracePeriodSeconds=0")
            return
        if running.ready and process.alive and time.monotonic() < running.next_look:
            return
        running.next_look = time.monotonic() + 1
        if not self._mount(running):
            return
        if self.images_pull and not (process and process.alive):
            self._start(running)
        if running.process and (ready := running.passes_probe()) != running.ready:
            running.ready = ready
            state = {
                "name": running.container["name"],
                "ready": ready,
                "state": {"running": {"startedAt": running.started}},
            }
            condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": _now()}
            status = {"phase": "Running", "conditions": [condition], "containerStatuses": [state]}
            self.plane.call("PATCH", f"{path}/status", {"status": status})

    def _mount(self, running):
        for volume in running.pod["spec"]["volumes"]:
            if source := volume.get("configMap"):
                data = self.plane.call("GET", f"{self._base}/configmaps/{source['name']}")["data"]
                files = {key: self._localise(running, key, text).encode() for key, text in data.items()}
            elif source := volume.get("secret"):
                data = self.plane.call("GET", f"{self._base}/secrets/{source['secretName']}").get("data", {})
                paths = {item["key"]: item["path"] for item in source.get("items", ())} or {key: key for key in data}
                if paths.keys() - data.keys():
                    return False
                files = {path: base64.b64decode(data[key]) for key, path in paths.items()}
            else:
                continue
            if running.volumes.get(volume["name"]) != files:
                running.volumes[volume["name"]] = files
                project(running.folder / volume["name"], files)
        return True

    def _paths(self, running, text):
        for mount in running.container.get("volumeMounts", ()):
            text = text.replace(mount["mountPath"], str(running.folder / mount["name"]))
        return text

    def _localise(self, running, name, text):
        """What mounts, cluster DNS and the in-cluster config would do for the scheduler in the last release's chart."""
        if name != "scheduler.yaml":
            return text
        config = yaml.safe_load(self._paths(running, text))
        config["clientConnection"]["kubeconfig"] = str(self.plane.dir / f"{running.folder.name}.kubeconfig")
        return json.dumps(self.resolve(config))

    def resolve(self, config):
        for extender in config["extenders"]:
            extender["urlPrefix"] = extender["urlPrefix"].replace(f"berth.{self.namespace}.svc", self.service_address)
        return config

    def _start(self, running):
        meta = running.pod["metadata"]
        bound_to = {"kind": "Pod", "apiVersion": "v1", "name": meta["name"], "uid": meta["uid"]}
        token = self.plane.token_for(self.namespace, running.pod["spec"]["serviceAccountName"], boundObjectRef=bound_to)
        kubeconfig = self.plane.write_kubeconfig(meta["name"], {"token": token})
        arguments = [self._paths(running, argument) for argument in running.container["args"]]
        if running.container.get("command") == ["kube-scheduler"]:
            command = [program("kube-scheduler"), *arguments, f"--bind-address={running.address}"]
        else:
            command = [*self.commands.get(running.container["image"], BERTH), *arguments]
        running.started = _now()
        env = {each["name"]: self._paths(running, each["value"]) for each in running.container.get("env", ())}
        env |= {"KUBECONFIG": str(kubeconfig), "BERTH_ADDRESS": running.address}
        running.process = Process(command, running.folder / "log", env)
        self.callback(running.process.kill)


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
