"""Berth and schedulers wired to a control plane, and taken down together."""

import json
import os
from contextlib import ExitStack

from tests.harness import objects
from tests.harness.berth import Server, berth, scheduler_config, webhook_configuration
from tests.harness.checker import advertised_by, node_of, reason_of
from tests.harness.network import ApiProxy, Balancer
from tests.harness.plane import Failure, address
from tests.harness.processes import until
from tests.harness.release import release_at

LEASES = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases"
# Nothing is advertised, so the scheduler leaves all of bandwidth to the extender.
EXTENDER_ONLY = {"placement": {"route": "resource", "bindingWebhook": False}}


class Rig(ExitStack):
    def __init__(self, plane, directory, certs):
        super().__init__()
        self.plane, self.dir, self.certs = plane, directory, certs
        self.servers = []

    def launch(self, *flags, kubeconfig=None, **settings):
        settings.setdefault("certs", self.certs)
        if commit := os.environ.get("TEST_RELEASE"):  # To see a test fail on the last release.
            settings.setdefault("command", release_at(commit).command)
        self.plane.namespace("berth-system")
        where = f"--kubeconfig={kubeconfig or self.plane.kubeconfig}", "--namespace=berth-system"
        server = Server(self.dir, settings.pop("certs"), *where, *flags, **settings)
        self.callback(server.kill)
        self.servers.append(server)
        return server

    def berth(self, *flags, **settings):
        return self.launch(*flags, **settings).ready()

    def replicas(self, count, **settings):
        return [server.ready() for server in [self.launch(**settings) for _ in range(count)]]

    def run(self, *arguments, status=0):
        done = berth(*arguments)
        assert done.returncode == status, done.stderr + done.stdout[:2000]
        return done

    def proxy(self, delay=0):
        return self.enter_context(ApiProxy(self.plane, delay))

    def scheduler(self, *servers, **settings):
        return self.plane.scheduler(self.scheduler_config(*servers, **settings))

    def scheduler_config(self, *servers, name="default-scheduler"):
        port = servers[0].extender
        if len(servers) > 1:
            port = self.enter_context(Balancer(lambda: [("127.0.0.1", server.extender) for server in servers])).port
        flags = f"--config={servers[0].config}", f"--scheduler-name={name}"
        return scheduler_config(f"https://127.0.0.1:{port}", self.certs, *flags)

    def webhook(self, server):
        self.plane.create(webhook_configuration(server.url("/mutate"), (self.certs / "ca.crt").read_bytes()))
        until(lambda: is_mutating(self.plane), "the API server to call the webhook")

    def enforce(self, server, route):
        """Give the cluster Berth's webhooks for this route, and a scheduler to match."""
        hooks = webhook_configuration(server.url("/mutate"), (self.certs / "ca.crt").read_bytes())
        if route == "binding":
            (hook,) = hooks["webhooks"]
            rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
            more = {
                "name": "binding.example.com",
                "rules": [rule],
                "clientConfig": hook["clientConfig"] | {"url": server.url("/binding")},
                "reinvocationPolicy": "Never",
                "sideEffects": "NoneOnDryRun",
            }
            hooks["webhooks"].append(hook | more)
        self.plane.create(hooks)
        until(lambda: is_mutating(self.plane))
        return self.plane.scheduler() if route == "binding" else self.scheduler(server)

    def nodes(self, count, **settings):
        names = [f"node-{number}" for number in range(count)]
        self.plane.create_all([objects.node(name, **settings) for name in names])
        return names

    def placed(self, pod, seconds=60):
        until(lambda: node_of(self.plane.get(pod)), lambda: f"a node: {reason_of(self.plane.get(pod))}", seconds)
        return self.plane.get(pod)

    def refused(self, pod, text="berth: "):
        until(lambda: text in reason_of(self.plane.get(pod)), lambda: f"{text!r} in {self.plane.get(pod)['status']}")
        return self.plane.get(pod)

    def block_new_pods(self, namespace="default"):
        """No controller can create a pod there while this quota exists. Returns it."""
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": objects.meta("none", namespace)}
        quota = self.plane.create({**quota, "spec": {"hard": {"pods": "0"}}})
        self.callback(self.plane.open, "DELETE", address(quota))
        until(lambda: self.plane.get(quota)["status"].get("used"))
        return quota

    def figure(self, node):
        """The bandwidth that a node advertises, or None."""
        return advertised_by(self.plane.get(objects.node(node)))

    def lease(self, node):
        return self.plane.find(f"{LEASES}/berth-node-{node}")

    def claimed(self, node):
        """The names in a node's claim, or None if it has none."""
        lease = self.lease(node)
        return lease and [
            entry["name"] for entry in json.loads(lease["metadata"]["annotations"]["berth.dev/claims"])["pods"]
        ]


def is_mutating(plane, namespace="default"):
    try:
        probe = plane.create(objects.worker("probe", namespace, "Shared"), dry_run=True)
        return objects.APPLIED in probe["metadata"].get("annotations", {})
    except Failure:
        return False
