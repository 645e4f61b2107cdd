"""Models of Cluster Autoscaler's and Karpenter's documented decisions, for one pool on a real control plane.

They know bandwidth, node affinity, startup taints and the marks against scale-down, and use none of Berth's code.
"""

import itertools
import json
import time
from dataclasses import dataclass

from tests.harness import objects as o
from tests.harness.checker import (
    advertised_by,
    annotation,
    matches,
    mbps_of,
    node_affinity,
    node_of,
    required_terms,
)
from tests.harness.processes import until

POOL = {"pool": "cache"}
PATIENCE = 2.0  # A decision must stand for so long, and twice that if it removes a node. They wait minutes.


@dataclass
class Bin:
    """A node as the simulation sees it. One that does not exist yet has no name."""

    name: str | None
    labels: dict
    free: int


def is_ignored_by_karpenter(pod):
    """Up to version 1.4, even for a preferred term."""
    terms = required_terms(pod) + [each["preference"] for each in node_affinity(pod, o.PREFERRED) or ()]
    named = (each["key"] for term in terms for each in term.get("matchExpressions", ()))
    return any("matchFields" in term for term in terms) or "kubernetes.io/hostname" in named


def _is_unschedulable(pod):
    reasons = [each.get("reason") for each in pod["status"].get("conditions", ())]
    return "Unschedulable" in reasons and not pod["status"].get("nominatedNodeName")


class Autoscaler:
    """`settings` is the JSON of `berth autoscaler-config`. A new node reports its NICs after `lag` seconds."""

    def __init__(self, plane, nics, settings, use_taint=True, lag=0):
        self.plane, self.nics, self.lag = plane, nics, lag
        self.evictions = self.added = self.removed = 0
        self.labels, self.mbps, taint = self.read_settings(settings)
        self.taints, self._starting = [taint] * use_taint, {}

    def settle(self, most_actions=6):
        """Act until nothing is left to do, which gives True, or until that many actions have not been enough."""
        for _ in range(most_actions):
            if not (action := self._standing_decision()):
                return True
            action[0](*action[1:])
        return False

    def _standing_decision(self):
        last, since = None, time.monotonic()

        def stands():
            nonlocal last, since
            self._report_nics()
            nodes, pods = self.plane.items("/api/v1/nodes"), self.plane.pods()
            decision = self._decide(nodes, pods)
            # The scheduler or Berth is still at work, or a node is starting.
            busy = self._expects_a_bind or any(not node_of(pod) and not _is_unschedulable(pod) for pod in pods)
            if decision != last or (not decision and (busy or self._starting or any(map(self._is_starting, nodes)))):
                last, since = decision, time.monotonic()
            return time.monotonic() - since > PATIENCE * (2 if decision and decision[0] != self.add else 1)

        until(stands, lambda: f"a decision that stands; the last was {last}", every=0.2)
        return last

    def _decide(self, nodes, pods):
        self._expects_a_bind = False
        bins = [self._bin(node, pods) for node in nodes]
        waiting = [pod for pod in pods if not node_of(pod) and _is_unschedulable(pod) and self.sees(pod)]
        new = []
        for pod in waiting:
            if not self._place(pod, bins + new) and self._place(pod, [fresh := self.template(nodes)]):
                new.append(fresh)
        if new:
            return self.add, len(new)
        if any(not node_of(pod) for pod in pods):
            self._expects_a_bind = any(self._place(pod, [self._bin(node, pods) for node in nodes]) for pod in waiting)
            return None
        for node in nodes:
            name = node["metadata"]["name"]
            if POOL.items() <= node["metadata"]["labels"].items() and not self._is_starting(node):
                others = [self._bin(other, pods) for other in nodes if other is not node]
                movable = all(self._place(pod, others) for pod in pods if node_of(pod) == name)
                if movable and annotation(node, self.mark) != "true":
                    return self.remove, name
        return self.consolidate(nodes, pods)

    def _is_starting(self, node):
        return bool(node["spec"].get("taints"))

    def _bin(self, node, pods):
        name, figure = node["metadata"]["name"], advertised_by(node)
        if self._is_starting(node):
            figure = figure or self.mbps
        used = sum(mbps_of(pod) for pod in pods if node_of(pod) == name)
        return Bin(name, node["metadata"]["labels"], (figure or 0) - used)

    def _place(self, pod, bins):
        for terms, each in itertools.product(self.attempts(pod), bins):
            allowed = any(all(matches(e, each.labels) for e in term.get("matchExpressions", ())) for term in terms)
            if allowed and each.free >= mbps_of(pod):
                each.free -= mbps_of(pod)
                return True
        return False

    def add(self, count):
        for _ in range(count):
            node = o.node(f"new-{self.added}", labels=POOL | self.labels_of_a_new_node())
            self._starting[node["metadata"]["name"]] = time.monotonic() + self.lag
            self.plane.create({**node, "spec": {"taints": self.taints}})
            self.added += 1

    def _report_nics(self):
        for name, when in list(self._starting.items()):
            if time.monotonic() > when:
                self.plane.patch(o.node(name), {"metadata": {"annotations": {"berth.dev/nics": json.dumps(self.nics)}}})
                del self._starting[name]

    def remove(self, *names):
        for name in names:
            self.plane.delete(o.node(name))
            self._starting.pop(name, None)
            self.removed += 1
        for pod in self.plane.pods():
            if node_of(pod) in names:
                self.plane.delete(pod)
                self.evictions += 1


class ClusterAutoscaler(Autoscaler):
    mark = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

    def read_settings(self, settings):
        tags, prefix = settings["clusterAutoscaler"]["aws"], "k8s.io/cluster-autoscaler/node-template/"
        labels = {key.removeprefix(f"{prefix}label/"): value for key, value in tags.items() if "/label/" in key}
        key, _, rest = settings["clusterAutoscaler"]["startupTaint"].partition("=")
        assert key.startswith("startup-taint.cluster-autoscaler.kubernetes.io/")
        taint = dict(zip(("key", "value", "effect"), (key, *rest.split(":")), strict=True))
        return labels, int(tags.get(f"{prefix}resources/{o.BANDWIDTH}", 0)), taint

    def template(self, nodes):
        """A copy of a node that has been ready for a while, or else the provider's tags."""
        for node in nodes:
            settled = not self._is_starting(node) and advertised_by(node)
            if settled and POOL.items() <= node["metadata"]["labels"].items():
                return Bin(None, node["metadata"]["labels"], advertised_by(node))
        return Bin(None, self.labels, self.mbps)

    def labels_of_a_new_node(self):
        return {}

    def sees(self, pod):
        return True

    def attempts(self, pod):
        return [required_terms(pod)]

    def consolidate(self, nodes, pods):
        return None


class Karpenter(Autoscaler):
    mark = "karpenter.sh/do-not-disrupt"

    def read_settings(self, settings):
        template, (overlay,) = (
            settings["karpenter"]["nodePool"]["spec"]["template"],
            settings["karpenter"]["nodeOverlays"],
        )
        assert all(matches(each, POOL) for each in overlay["spec"]["requirements"])
        (taint,) = template["spec"]["startupTaints"]
        return template["metadata"]["labels"], int(overlay["spec"]["capacity"].get(o.BANDWIDTH, 0)), taint

    def template(self, nodes):
        return Bin(None, self.labels, self.mbps)

    def labels_of_a_new_node(self):
        return self.labels | {"karpenter.sh/nodepool": "cache"}

    def sees(self, pod):
        return not is_ignored_by_karpenter(pod)

    def attempts(self, pod):
        """One required term at a time, with the heaviest preference. It drops required terms before preferences."""
        required = [term.get("matchExpressions", []) for term in required_terms(pod)]
        by_weight = sorted(node_affinity(pod, o.PREFERRED) or (), key=lambda each: -each["weight"])
        preferred = [each["preference"].get("matchExpressions", []) for each in by_weight] + [[]]
        steps = [term + preferred[0] for term in required] + [required[-1] + each for each in preferred[1:]]
        return [[{"matchExpressions": step}] for step in steps]

    def consolidate(self, nodes, pods):
        """Two nodes are replaced by one new node, if that would hold their pods."""
        own = [node for node in nodes if POOL.items() <= node["metadata"]["labels"].items()]
        free = [
            node["metadata"]["name"]
            for node in own
            if annotation(node, self.mark) != "true" and not self._is_starting(node)
        ]
        for pair in itertools.combinations(free, 2):
            fresh = [self.template(nodes)]
            if all(self._place(pod, fresh) for pod in pods if node_of(pod) in pair):
                return self.replace, *pair
        return None

    def replace(self, *names):
        self.add(1)
        self.remove(*names)
