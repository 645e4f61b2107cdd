from contextlib import suppress

import pytest
import urllib3

from tests.harness import objects as o
from tests.harness.berth import read_metrics
from tests.harness.plane import ControlPlane, address
from tests.harness.processes import until
from tests.harness.rig import is_mutating
from tests.harness.site import NAMESPACE, Site
from tests.node.build import POD_IMAGE
from tests.node.machine import LINKS, NAME, SERVICES, Machine, lay_the_links
from tests.node.registry import REGISTRY, serving
from webhook import __version__

SLOW = 600  # Seconds. Under emulation, Python takes most of a minute to start.
_API_FLAGS = [
    "--bind-address=0.0.0.0",
    f"--advertise-address={LINKS[0].peer}",
    f"--service-cluster-ip-range={SERVICES}",
    "--enable-aggregator-routing",  # With no kube-proxy, webhooks are called at their pods.
    "--kubelet-preferred-address-types=InternalIP",
]


def is_ready(obj):
    return any(each["type"] == "Ready" and each["status"] == "True" for each in obj["status"].get("conditions", ()))


class RealSite(Site):
    def node(self):
        return self.plane.get(o.node(NAME))

    def own_pods(self, component):
        return self.plane.items(
            f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component={component}"
        )

    def logs(self, pod):
        return self.plane.open("GET", f"{address(pod)}/log").data.decode()

    def upgrade(self, config=None, version=__version__, **agent):
        """The released chart with an enforcing agent, and what one slow node needs besides."""
        values = {"replicas": 1, "drainSeconds": 0, "webhook": {"timeoutSeconds": 30}, "config": config or {}}
        values["agent"] = {"enforce": True, "metricsPort": 9717} | agent
        chart = [f"oci://{REGISTRY}/charts/berth", f"--version={version}", "--plain-http"]
        self.helm("upgrade", "--install", "berth", *chart, values=values)
        for workload in ("deployment/berth", "daemonset/berth-agent"):
            self.plane.tool("kubectl", "-n", NAMESPACE, "rollout", "status", workload, f"--timeout={SLOW}s")
        until(lambda: is_mutating(self.plane), "the webhook", SLOW)

    def stop_enforcing(self):
        """The agent then lists every NIC. Does nothing if that is so already."""
        agent = self.plane.find(f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/berth-agent")
        if not agent or "--enforce" in str(agent["spec"]):
            self.upgrade(enabled=True, enforce=False)

    def start(self, pod, script="sleep 99999999", **container):
        pod["spec"]["containers"][0] |= {"image": POD_IMAGE, "command": ["sh", "-c", script], **container}
        pod["spec"] |= {"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
        self.plane.create(pod)
        until(lambda: is_ready(self.plane.get(pod)), lambda: self.plane.get(pod)["status"], SLOW)
        return self.plane.get(pod)

    def metrics_of_the_agent(self):
        with suppress(urllib3.exceptions.HTTPError):
            return read_metrics(
                urllib3.request(
                    "GET", f"http://{LINKS[0].address}:9717/metrics", retries=False, timeout=30
                ).data.decode()
            )
        return {}

    def survives_a_restart_of_the_kubelet(self, pod):
        def reasons(of):
            return [
                each["reason"]
                for each in self.plane.items(f"/api/v1/events?fieldSelector=involvedObject.uid={of['metadata']['uid']}")
            ]

        self.machine.shell("pkill -9 -x kubelet")
        # A kubelet admits the pods that it finds in the order of their creation, and sends its Events in order.
        self.plane.delete(later := self.start(o.pod("later", nodeName=NAME)))
        until(lambda: "Started" in reasons(later), "the kubelet's Events", SLOW)
        print(reasons(pod))
        rejected = any(each == "NodeAffinity" or each.startswith("OutOf") for each in reasons(pod))
        before, now = (each["status"]["containerStatuses"][0] for each in (pod, self.plane.get(pod)))
        return not rejected and (now["containerID"], now["state"]) == (before["containerID"], before["state"])


@pytest.fixture(scope="session")
def installed(tmp_path_factory, certs):
    folder = tmp_path_factory.mktemp("node")
    lay_the_links()
    with (
        serving("0.0.0.0") as registry,
        ControlPlane(folder, api_flags=_API_FLAGS, address=LINKS[0].peer) as plane,
        RealSite(plane, folder, certs) as site,
    ):
        plane.scheduler()
        site.registry = registry
        site.machine = Machine(folder, plane.tool("kubectl", "config", "view", "--flatten"))
        site.callback(site.machine.kill)
        site.machine.wait_for(lambda: site.node() and is_ready(site.node()) and site.machine.is_up(), "the node", SLOW)
        plane.namespace(NAMESPACE)
        yield site


@pytest.fixture
def site(installed):
    yield installed
    installed.plane.call("DELETE", "/api/v1/namespaces/default/pods")
    until(lambda: not installed.plane.items("/api/v1/namespaces/default/pods"), "the pods to go", SLOW)
