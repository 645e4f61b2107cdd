"""A cluster into which the unchanged chart is installed."""

import base64
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.harness import objects as o
from tests.harness.kubelet import Kubelet
from tests.harness.plane import ControlPlane, collection
from tests.harness.processes import ROOT, environment, until
from tests.harness.programs import program
from tests.harness.rig import Rig, is_mutating

NAMESPACE = "berth-system"
CHART = ROOT / "charts" / "berth"


def template(values, helm="helm", version="1.34.0", chart=CHART):
    command = [program(helm), "template", "berth", chart, "-n", NAMESPACE, "--kube-version", version, "-f", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, env=environment())


def render(values, **settings):
    done = template(values, **settings)
    assert done.returncode == 0, done.stderr
    objects = yaml.load_all(done.stdout, yaml.CSafeLoader)
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj}


def admission_of_the_chart(server, values, chart=CHART):
    """The chart's webhooks and policies, calling this server with no Service between."""
    found = [
        obj for obj in render(values, chart=chart).values() if obj["apiVersion"].startswith("admissionregistration")
    ]
    ca = base64.b64encode((server.certs / "ca.crt").read_bytes()).decode()
    for hook in (hook for obj in found for hook in obj.get("webhooks", ())):
        hook["clientConfig"] = {"url": server.url(hook["clientConfig"]["service"]["path"]), "caBundle": ca}
    return found


def add_volume_webhook(plane, server):
    """The chart's, alone."""
    (hooks,) = [obj for obj in admission_of_the_chart(server, {}) if "webhooks" in obj]
    volume = [hook for hook in hooks["webhooks"] if hook["name"] == "volume.berth.dev"]
    plane.create({**hooks, "metadata": {"name": "volumes"}, "webhooks": volume})


def policies_apply(plane):
    """The API server compiles them some time after it starts to call the webhooks."""
    probe = o.pod("probe", priorityClassName="berth")
    return "only for Berth's own pods" in plane.open("POST", f"{collection(probe)}?dryRun=All", probe).data.decode()


@contextmanager
def admitted_as_by_the_chart(plane, server, values, probed="default", chart=CHART):
    """`probed` is a namespace in which Berth is called."""
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": admission_of_the_chart(server, values, chart)})
    plane.tool("kubectl", "create", "-f", "-", stdin=text)
    until(lambda: is_mutating(plane, probed))
    yield
    plane.tool("kubectl", "delete", "-f", "-", stdin=text)
    until(lambda: not is_mutating(plane, probed))


class Site(Rig):
    """A cluster of its own, into which the unchanged chart is installed."""

    uninstalled = False  # From then on, Berth drains without its rights.

    def helm(self, *arguments, values=None, helm="helm"):
        flags = ["--values", "-"] if values else []
        return self.plane.tool(helm, *arguments, "--namespace", NAMESPACE, *flags, stdin=json.dumps(values))

    def install(self, values=None, helm="helm", chart=CHART, *flags):
        notes = self.helm("upgrade", "--install", "berth", chart, *flags, values=values, helm=helm)
        self.settle()
        until(lambda: is_mutating(self.plane) or "observe" in json.dumps(values), "the webhook to be called")
        if self.plane.find("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/berth-tenants"):
            until(lambda: policies_apply(self.plane), "the chart's policies to apply")
        return notes

    def settle(self):
        """Wait until every Deployment has rolled out, and the old pods are gone."""

        def settled():
            sets = self.plane.items(f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments")
            ready = self.kubelet.ready("server") + self.kubelet.ready("scheduler")
            return len(self.kubelet.pods) == len(ready) == sum(d["spec"]["replicas"] for d in sets) and all(
                d["status"].get("observedGeneration") == d["metadata"]["generation"]
                and d["status"].get("updatedReplicas", 0) == d["status"].get("replicas", 0) == d["spec"]["replicas"]
                for d in sets
            )

        until(settled, lambda: "\n".join(p.process.output()[-1500:] for p in self.kubelet.history if p.process), 180)

    def allow_privileged_pods(self):
        labels = {"pod-security.kubernetes.io/enforce": None}
        self.plane.call("PATCH", f"/api/v1/namespaces/{NAMESPACE}", {"metadata": {"labels": labels}})

    def secret(self):
        return self.plane.find(f"/api/v1/namespaces/{NAMESPACE}/secrets/berth-tls")

    def webhook_calls(self, metric="apiserver_admission_webhook_request_total"):
        """The API server's own count, by webhook."""
        counts = {}
        for (name, *labels), value in self.plane.metrics(metric).items():
            for hook in (label for label in labels if name.startswith(metric) and label.endswith(".berth.dev")):
                counts[hook.partition(".")[0]] = counts.get(hook.partition(".")[0], 0) + value
        return counts

    def remove(self):
        self.uninstalled = True
        assert not self.forbidden()
        self.follow("Removing")

    def forbidden(self):
        events = map(json.loads, (self.plane.dir / "audit.log").read_text().split("\n")[:-1])
        return {
            (event["user"]["username"], event["verb"], event["requestURI"])
            for event in events
            if NAMESPACE in event["user"].get("username", "") and event.get("responseStatus", {}).get("code") == 403
        }

    def shell(self, script):
        path = ":".join(
            [
                *(str(Path(program(name)).parent) for name in ("kubectl", "helm")),
                str(Path(sys.executable).parent),
                environment()["PATH"],
            ]
        )
        env = environment(KUBECONFIG=str(self.plane.kubeconfig), PATH=path, HOME=str(self.dir))
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script], env=env, cwd=ROOT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def follow(self, heading, block=0, before="", page="operating.md"):
        """Run the commands that a page of the docs gives under a heading."""
        section = (ROOT / "docs" / page).read_text().partition(f"## {heading}\n")[2]
        return self.shell(before + re.findall(r"```sh\n(.*?)```", section, re.S)[block])


@contextmanager
def new_site(folder, certs, **settings):
    with ControlPlane(folder, **settings) as plane, Site(plane, folder, certs) as site:
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": o.meta(NAMESPACE, labels=restricted)})
        yield site


def install_with_two_schedulers(site, **values):
    """Berth's own pods get a node that no other pod tolerates, and the cluster gets two plain schedulers."""
    plane = site.plane
    plane.create({**o.node("system"), "spec": {"taints": [{"key": "system", "effect": "NoSchedule"}]}})
    site.schedulers = [plane.scheduler(), plane.scheduler(name="second")]
    site.kubelet = site.enter_context(Kubelet(plane, NAMESPACE, site.dir))
    site.values = {
        "drainSeconds": 1,
        "nodeSelector": {"kubernetes.io/hostname": "system"},
        "tolerations": [{"operator": "Exists"}],
        "config": {"placement": {"observeNamespaces": ["watched"]}},
        **values,
    }
    site.install(site.values)
