"""Judges the guarantees from the pods alone, with none of Berth's code."""

import json
import threading
import time
from collections import Counter, defaultdict

import urllib3

from tests.harness.objects import BANDWIDTH, DATASET, PLACEMENT, REQUIRED, K, Q
from tests.harness.plane import Failure


def node_of(pod):
    return pod["spec"].get("nodeName")


def mode_of(pod):
    labels = pod["metadata"].get("labels", {})
    return labels.get(PLACEMENT, "Exclusive") if DATASET in labels else None


def mbps_of(pod):
    return int(
        pod["spec"]["containers"][0].get("resources", {}).get("limits", {}).get(BANDWIDTH, "0").replace("k", "000")
    )


def advertised_by(node):
    text = node["status"]["allocatable"].get(BANDWIDTH)
    return text and int(text.replace("k", "000"))


def annotation(pod, key):
    return pod["metadata"].get("annotations", {}).get(key)


def reason_of(pod):
    return " ".join(item.get("message", "") for item in pod["status"].get("conditions", ()))


class Layout:
    """Who is where. `nics` gives each node's allocatable Mbps by NIC; eth0 is taken to be the host's."""

    def __init__(self, pods, nics=None):
        self.nics = nics or {}
        self.modes, self.used, self.waiting = defaultdict(list), Counter(), []
        for pod in pods:
            if is_finished(pod):
                continue
            if node := node_of(pod):
                self.modes[node] += filter(None, [mode_of(pod)])
                self.used[node, annotation(pod, Q + "nic_name")] += mbps_of(pod)
            else:
                self.waiting.append(pod)

    def violations(self):
        shared = [f"{node} is shared" for node, modes in self.modes.items() if len(modes) > 1 and "Exclusive" in modes]
        over = [key for key, used in self.used.items() if used > self.nics.get(key[0], {}).get(key[1], 0)]
        return shared + [f"{node} {nic} is oversold" for node, nic in over]

    def fits(self, pod, node):
        mode, others = mode_of(pod), self.modes[node]
        if mode and others and "Exclusive" in (mode, *others):
            return False
        wish = json.loads(annotation(pod, K + "network_enhancement") or "{}").get("namespace_type")
        return not mbps_of(pod) or any(
            total - self.used[node, nic] >= mbps_of(pod) and wish != ("anti_host_ns" if nic == "eth0" else "host_ns")
            for nic, total in self.nics.get(node, {}).items()
        )

    def stuck(self, nodes):
        return [pod["metadata"]["name"] for pod in self.waiting if any(self.fits(pod, node) for node in nodes)]


class Watcher:
    """Keeps every version of every object of one kind, from when it is entered until it is left."""

    def __init__(self, plane, path):
        self.history = []
        self._plane, self._path, self._stopped, self._listed = plane, path, False, threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._listed.wait()
        return self

    def __exit__(self, *_):
        assert self._thread.is_alive(), "the checker died"
        self._stopped = True
        self._thread.join()

    def _follow(self):
        version = None
        while not self._stopped:
            try:
                if version is None:
                    listing = self._plane.call("GET", self._path)
                    self._list(listing["items"])
                    self._listed.set()
                    version = listing["metadata"]["resourceVersion"]
                path = f"{self._path}?watch=true&timeoutSeconds=2&resourceVersion={version}"
                for line in self._plane.open("GET", path, preload_content=False):
                    event = json.loads(line)
                    if event.get("type") in (None, "ERROR"):
                        version = None
                        break
                    version = event["object"]["metadata"]["resourceVersion"]
                    self._see(event["type"], event["object"])
            except (urllib3.exceptions.HTTPError, Failure, json.JSONDecodeError):
                time.sleep(0.05)

    def _list(self, items):
        self.history += [("ADDED", item) for item in items]

    def _see(self, change, obj):
        self.history.append((change, obj))


def advertised_below_requests(pods, nodes):
    """Replays two Watchers' histories as one. Both kinds are in one etcd, so their versions can be compared."""
    requests, figures, found = defaultdict(dict), {}, set()
    for change, obj in sorted(
        pods.history + nodes.history, key=lambda event: int(event[1]["metadata"]["resourceVersion"])
    ):
        if "containers" in obj.get("spec", {}):
            node = node_of(obj)
            requests[node][obj["metadata"]["uid"]] = mbps_of(obj) * (change != "DELETED")
        else:
            figures[node := obj["metadata"]["name"]] = advertised_by(obj)
        if figures.get(node) is not None and figures[node] < sum(requests[node].values()):
            found.add(node)
    return found


class Checker(Watcher):
    """Follows the pod watch, and notes every moment at which a guarantee is broken."""

    def __init__(self, plane, nics=None, keep_history=False):
        super().__init__(plane, "/api/v1/pods")
        self.violations, self.pods, self.binds = set(), {}, 0
        self._nics, self._keep_history = nics, keep_history

    def __exit__(self, *details):
        super().__exit__(*details)
        self.violations.update(Layout(self._plane.pods(), self._nics).violations())

    def _list(self, items):
        super()._list(items if self._keep_history else ())
        self.pods = {pod["metadata"]["uid"]: pod for pod in items}
        self.violations.update(Layout(items, self._nics).violations())

    def _see(self, change, pod):
        if self._keep_history:
            super()._see(change, pod)
        before = self.pods.pop(pod["metadata"]["uid"], None)
        if change != "DELETED":
            self.pods[pod["metadata"]["uid"]] = pod
            if node := node_of(pod):
                self.binds += not (before and node_of(before))
                here = [other for other in list(self.pods.values()) if node_of(other) == node]
                self.violations.update(Layout(here, self._nics).violations())


def matches(expression, labels):
    value, values = labels.get(expression["key"]), expression.get("values", ())
    return {
        "In": lambda: value in values,
        "NotIn": lambda: value not in values,
        "Exists": lambda: value is not None,
        "DoesNotExist": lambda: value is None,
        "Gt": lambda: value is not None and int(value) > int(values[0]),
    }[expression["operator"]]()


def node_affinity(pod, kind):
    return pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(kind)


def required_terms(pod):
    return (node_affinity(pod, REQUIRED) or {}).get("nodeSelectorTerms", [{}])


def passes_affinity(pod, node):
    labels = node["metadata"]["labels"]
    return any(all(matches(each, labels) for each in term.get("matchExpressions", ())) for term in required_terms(pod))


def failed_by_a_starting_kubelet(node, pods):
    """Why it would kill a running pod, or None. It ignores an extended resource that the node lacks."""
    here = [pod for pod in pods if node_of(pod) == node["metadata"]["name"] and not is_finished(pod)]
    if not all(passes_affinity(pod, node) for pod in here):
        return "NodeAffinity"
    if (figure := advertised_by(node)) is not None and figure < sum(map(mbps_of, here)):
        return "OutOfBandwidth"
    return None


def is_finished(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


class Starter(Watcher):
    """Marks each bound pod as running and ready, as its kubelet would, unless it has the annotation `unready`."""

    def __init__(self, plane):
        super().__init__(plane, "/api/v1/pods")

    def _list(self, items):
        for pod in items:
            self._see("ADDED", pod)

    def _see(self, change, pod):
        meta = pod["metadata"]
        if (
            change != "DELETED"
            and node_of(pod)
            and pod["status"]["phase"] == "Pending"
            and not annotation(pod, "unready")
        ):
            path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}/status"
            self._plane.open("PATCH", path, READY | {"metadata": {"uid": meta["uid"]}})
