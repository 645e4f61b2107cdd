"""The KubeSchedulerConfiguration that wires a scheduler to Berth. The chart's copy is tested against this."""

import ipaddress
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from webhook.domain import keys
from webhook.domain.objects import Json
from webhook.pki.issue import covers_address

SERVICE = "berth.berth-system.svc"


def scheduler_config(
    url: str, server_name: str, cert_dir: Path, name: str, kubeconfig: Path | None, counts_bandwidth: bool
) -> Json:
    """A scheduler that counts bandwidth can preempt for it. But when a node starts to advertise, it does not retry the
    pods that it has rejected: its test for that does not ignore the resource that routes them."""

    def extender(resource: str, **verbs: object) -> Json:
        ignored = not (counts_bandwidth and resource == keys.BANDWIDTH)
        return {
            "urlPrefix": url,
            **verbs,
            "managedResources": [{"name": resource, "ignoredByScheduler": ignored}],
            "enableHTTPS": True,
            # Without a CA, the scheduler silently skips verification.
            "tlsConfig": {
                "serverName": server_name,
                "caFile": str(cert_dir / "ca.crt"),
                "certFile": str(cert_dir / "client.crt"),
                "keyFile": str(cert_dir / "client.key"),
            },
            "httpTimeout": "5s",
            "nodeCacheCapable": True,
            # If true, a bind that Berth refuses would go to the default binder.
            "ignorable": False,
        }

    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {**({"kubeconfig": str(kubeconfig)} if kubeconfig else {}), "qps": 200, "burst": 400},
        "leaderElection": {
            "leaderElect": True,
            "resourceName": "kube-scheduler" if name == keys.DEFAULT_SCHEDULER else f"{name}-scheduler",
            "resourceNamespace": keys.KUBE_SYSTEM,
        },
        # With only a sample of the nodes, Berth could reject all of them while other nodes are free.
        "percentageOfNodesToScore": 100,
        "podMaxBackoffSeconds": 4,
        "profiles": [{"schedulerName": name}],
        "extenders": [
            extender(keys.ROUTE_RESOURCE, filterVerb="filter", preemptVerb="preempt", bindVerb="bind"),
            # A separate entry, so that only bandwidth pods cause this call.
            extender(keys.BANDWIDTH, prioritizeVerb="prioritize", weight=1),
        ],
    }


def name_in_certificate(url: str, cert_dir: Path) -> str:
    """The chart's certificate has the Service's name and no address. One from `berth certs generate` has addresses."""
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host
    with suppress(OSError):
        if covers_address((cert_dir / "tls.crt").read_bytes(), address):
            return host
    return host if host in ("127.0.0.1", "::1") else SERVICE
