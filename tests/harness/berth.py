"""Berth as a process: its commands, and its server."""

import base64
import json
import os
import pty
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.forks import Fork, can_fork
from tests.harness.processes import ROOT, Process, environment, free_port, until

BERTH = (sys.executable, "-m", "webhook")


def berth(*arguments, stdin=None, command=BERTH, env=None):
    """With `env`, other than PATH alone, the process starts as a user's does. Otherwise it may be forked."""
    env = env or {}
    command = [*command, *map(str, arguments)]
    if env.keys() <= {"PATH"} and can_fork(command, env):
        done = _run_forked(command, stdin, env)
    else:
        done = subprocess.run(command, input=stdin, capture_output=True, env=environment(**env), cwd=ROOT)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _run_forked(command, stdin, env):
    with tempfile.TemporaryDirectory() as folder:
        given, output, errors = files = [Path(folder, name) for name in ("input", "output", "errors")]
        given.write_bytes(stdin or b"")
        status = Fork(command, environment(**env), ROOT, files).wait()
        return subprocess.CompletedProcess(command, status, output.read_bytes(), errors.read_bytes())


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    command = [*BERTH, *map(str, arguments)]
    subprocess.run(command, stdout=theirs, stderr=theirs, env=environment(TERM="xterm", **env), cwd=ROOT, check=True)
    os.close(theirs)
    output = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(2**16):
            output += chunk
    return output.decode()


def generate_certs(directory):
    assert berth("certs", "generate", "--out", directory).returncode == 0
    return directory


def scheduler_config(url, certs, *flags):
    return yaml.safe_load(berth("scheduler-config", "--url", url, "--cert-dir", certs, *flags).stdout)


def webhook_configuration(url, ca, name="berth"):
    """Sends everything, so that tests see what Berth itself leaves alone."""
    groups = {
        "": ["pods"],
        "apps": ["statefulsets", "deployments", "daemonsets"],
        "batch": ["jobs", "cronjobs"],
        "apps.kruise.io": ["statefulsets"],
    }
    rules = [
        {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources}
        for group, resources in groups.items()
    ]
    hook = {
        "name": f"{name}.example.com",
        "clientConfig": {"url": url, "caBundle": base64.b64encode(ca).decode()},
        "rules": rules,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "reinvocationPolicy": "IfNeeded",
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return {**kind, "metadata": {"name": name}, "webhooks": [hook]}


def read_metrics(text):
    """By name, then by the labels' values in the order of their names."""
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value for sample in samples}


class Server(Process):
    def __init__(self, directory, certs, *flags, config=None, command=BERTH, env=None):
        self.admission, self.extender, self.probes = free_port(), free_port(), free_port()
        self.certs = certs
        self.config = directory / f"config-{self.admission}.yaml"
        self.configure(config or {})
        self._pool = urllib3.PoolManager(maxsize=16, retries=False, timeout=30, **(self._tls() if certs else {}))
        super().__init__(
            [
                *command,
                "serve",
                "--address=127.0.0.1",
                f"--admission-port={self.admission}",
                f"--extender-port={self.extender}",
                f"--metrics-port={self.probes}",
                f"--config={self.config}",
                *([f"--cert-dir={certs}"] if certs else []),
                *flags,
            ],
            directory / f"berth-{self.admission}.log",
            env,
        )

    def _tls(self):
        files = {"ca_certs": "ca.crt", "cert_file": "client.crt", "key_file": "client.key"}
        return {setting: str(self.certs / name) for setting, name in files.items()}

    def __enter__(self):
        try:
            return self.ready()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    def configure(self, config):
        fresh = self.config.with_suffix(".new")
        fresh.write_text(config if isinstance(config, str) else json.dumps(config))
        fresh.replace(self.config)

    def reconfigure(self, config):
        before = self.output().count("config reloaded")
        self.configure(config)
        self.wait_for(lambda: self.output().count("config reloaded") > before, "a reload")

    def probe(self, path):
        try:
            return urllib3.request("GET", f"http://127.0.0.1:{self.probes}{path}", retries=False, timeout=30)
        except urllib3.exceptions.HTTPError:
            return urllib3.HTTPResponse(status=0)

    def accepts(self, port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def ready(self):
        self.wait_for(lambda: self.probe("/readyz").status == 200, "Berth to be ready")
        return self

    def status(self):
        return self.probe("/status").json()

    def metrics(self):
        return read_metrics(self.probe("/metrics").data.decode())

    def holds(self, **counts):
        """Wait until the cache has so many records of each resource."""
        until(
            lambda: all(self.metrics()["berth_cache_objects", r] == n for r, n in counts.items()), f"cache of {counts}"
        )

    def url(self, path=""):
        return (
            f"https://127.0.0.1:{self.admission if path in ('/mutate', '/binding', '/volume') else self.extender}{path}"
        )

    def post(self, path, body):
        return self._pool.request("POST", self.url(path), body=body if isinstance(body, bytes) else json.dumps(body))

    def ask(self, path, body):
        response = self.post(path, body)
        assert response.status == 200, response.data
        return response.json()

    def filter(self, pod, *nodes):
        return self.ask("/filter", {"Pod": pod, "NodeNames": nodes, "Nodes": None})

    def bind(self, pod, node):
        """The error, which is empty on success."""
        meta = pod["metadata"]
        names = {"PodName": meta["name"], "PodNamespace": meta["namespace"], "PodUID": meta.get("uid", "")}
        return self.ask("/bind", {**names, "Node": node})["Error"]
