"""`plan` on generated workloads, against what the real controllers, quotas, scheduler and Berth then do."""

import copy
import json
import os
import random
from collections import Counter

import pytest

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.checker import Starter, node_of, reason_of
from tests.harness.plane import address
from tests.harness.processes import until
from tests.harness.programs import KUBERNETES
from tests.harness.site import admitted_as_by_the_chart

USUAL_SEEDS = 3
SEEDS = int(os.environ.get("CLUSTER_SEEDS", USUAL_SEEDS))
HAS_RESIZING = KUBERNETES >= "1.34"  # And pod-level resources.
CONFIG = {"placement": {"route": "binding", "holdSeconds": 0}}


def new_workload(dice, name, namespace):
    placement, mbps = dice.choice([None, None, "Exclusive", "Shared"]), dice.choice([None, 4000, 9000])
    spec = {"mbps": mbps, "terminationGracePeriodSeconds": 0}
    if dice.random() < 0.35:
        spec["topologySpreadConstraints"] = [o.spread(name, maxSkew=dice.choice([1, 1, 2]))]
    pod = o.worker(name, namespace, placement, name, **spec) if placement else o.pod(name, namespace, **spec)
    pod, replicas = o.with_cpu(pod, dice.choice(["500m", "2", "3"])), dice.choice([1, 2, 3, 5, 7, 9])
    if dice.random() < 0.25:
        init = o.container("init") | {"resources": {"requests": {"cpu": dice.choice(["1", "3"])}}}
        pod["spec"]["initContainers"] = [init | dice.choice([{}, {"restartPolicy": "Always"}])]
    elif HAS_RESIZING and dice.random() < 0.2:
        pod["spec"]["resources"] = dice.choice([{"requests": {"cpu": "4"}}, {"limits": {"cpu": "4"}}])
    if dice.random() < 0.5:
        return o.workload("Deployment", pod, replicas)
    return o.with_local_volume(o.statefulset(pod, replicas)) if dice.random() < 0.6 else o.statefulset(pod, replicas)


def next_version(dice, workload):
    workload = copy.deepcopy(workload)
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    container["image"] += "1"
    if dice.random() < 0.2:
        container["resources"]["requests"]["cpu"] = "3"
    if workload["kind"] == "Deployment" and dice.random() < 0.3:
        workload["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}
    return workload


class Trial:
    def __init__(self, rig, dice, namespace):
        self.rig, self.plane, self.namespace = rig, rig.plane, namespace
        self.replica_sets = f"/apis/apps/v1/namespaces/{namespace}/replicasets"
        nodes = [o.node(f"node-{n}", [o.nic()], {"zone": dice.choice("xxyz")}, dice.choice("468")) for n in range(6)]
        names = [node["metadata"]["name"] for node in nodes]
        self.plane.create_all([*nodes, o.LOCAL_CLASS, *o.local_volumes(dice.sample(names, 3))])
        scope = dice.choice([{}, {}, {"scopes": ["NotBestEffort"]}])
        hard = {"pods": str(dice.choice([8, 30, 30])), "requests.cpu": str(dice.choice([14, 99, 99]))}
        self.quota = self.plane.create(o.quota(hard, namespace, **scope))
        cap = self.plane.create(o.quota({"pods": "4"}, namespace, "workers", scopes=["CrossNamespacePodAffinity"]))
        for each in (self.quota, cap):
            rig.callback(self.plane.delete, each)
        self.server = rig.berth(config=CONFIG)
        rig.enter_context(admitted_as_by_the_chart(self.plane, self.server, {"config": CONFIG}))
        self.plane.scheduler()
        rig.enter_context(Starter(self.plane))
        until(lambda: all(map(rig.figure, names)))

    def pods(self, workload=None):
        selector = f"?labelSelector=app={workload['metadata']['name']}" if workload else ""
        return self.plane.items(f"/api/v1/namespaces/{self.namespace}/pods{selector}")

    def is_quiet(self):
        """Whether the quotas and the claims have caught up with the pods."""
        pods = self.pods()
        quotas = self.plane.items(f"/api/v1/namespaces/{self.namespace}/resourcequotas")
        used = [each["status"].get("used", {}).get("pods") for each in quotas]
        workers = [pod for pod in pods if o.DATASET in pod["metadata"]["labels"]]
        claimed = {(name, node) for n in range(6) for node in [f"node-{n}"] for name in self.rig.claimed(node) or ()}
        return (
            used == [str(len(pods)), str(len(workers))]
            and all(pod["status"]["phase"] == "Running" for pod in pods)
            and claimed <= {(pod["metadata"]["name"], node_of(pod)) for pod in pods}
        )

    def resize(self, dice, pod, state):
        """In place, with the status that a kubelet gives it in that state."""
        before = pod["spec"]["containers"][0]["resources"]
        after = before | {"requests": before["requests"] | {"cpu": "100m" if state == "done" else dice.choice("14")}}
        patch = json.dumps({"spec": {"containers": [{"name": "main", "resources": after}]}})
        where = "-n", self.namespace, "pod", pod["metadata"]["name"], "--subresource=resize"
        self.plane.tool("kubectl", "patch", *where, "-p", patch, check=False)  # A quota may refuse it.
        after = self.plane.get(pod)["spec"]["containers"][0]["resources"]
        status = {
            "name": "main",
            "allocatedResources": (after if state in ("done", "allocated") else before)["requests"],
            "resources": after if state == "done" else before,
            "state": {"running": {}},
        }
        pending = [{"type": "PodResizePending", "status": "True", "reason": state}] * state[0].isupper()
        conditions = [{"type": "Ready", "status": "True"}, *pending]
        self.plane.patch(pod, {"status": {"containerStatuses": [status], "conditions": conditions}}, "/status")

    def drain(self, dice):
        """Returns what the plan said, or None if it had a caveat."""
        before = self.pods()
        leaving = [pod for pod in before if node_of(pod) == node_of(before[0])]
        if HAS_RESIZING and "resources" not in leaving[0]["spec"]:
            self.resize(dice, leaving[0], "done")
        result = self.plan([], "--without", node := node_of(leaving[0]))
        print("drain", json.dumps(result))
        if not result["complete"]:
            return None
        self.plane.patch(o.node(node), {"spec": {"unschedulable": True}})
        # Once the scheduler has seen this label, it has seen the cordon.
        self.plane.patch(o.node(node), {"metadata": {"labels": {"drained": "yes"}}})
        probe = self.plane.create(o.pod("probe", nodeSelector={"drained": "yes"}, tolerations=[{"operator": "Exists"}]))
        self.plane.delete(self.rig.placed(probe))
        for pod in leaving:
            self.plane.delete(pod)
        gone = {pod["metadata"]["uid"] for pod in leaving}

        def has_settled():
            pods = [pod for pod in self.pods() if pod["metadata"]["uid"] not in gone]
            is_whole = sum(map(bool, map(node_of, pods))) == len(before)
            assert result["fits"] or not is_whole, "it placed what does not fit"
            workloads = ({"metadata": {"name": pod["metadata"]["labels"]["app"]}} for pod in leaving)
            return is_whole if result["fits"] else any(map(self.has_stopped, workloads))

        until(has_settled, self.describe)
        return result["fits"]

    def plan(self, workloads, *more):
        until(self.is_quiet, self.describe)
        flags = "--kubeconfig", self.plane.kubeconfig, "--config", self.server.config, "-o", "json"
        done = berth("plan", *(more or ("-f", "-")), *flags, stdin=json.dumps(workloads).encode())
        assert done.returncode < 2, done.stderr
        return json.loads(done.stdout)

    def apply(self, workload):
        if self.plane.get(workload):
            self.plane.call("PUT", address(workload), workload)
        else:
            self.plane.create(workload)

    def placed(self, workload):
        image = workload["spec"]["template"]["spec"]["containers"][0]["image"]
        return sum(bool(node_of(pod)) and pod["spec"]["containers"][0]["image"] == image for pod in self.pods(workload))

    def has_stopped(self, workload):
        """Whether the scheduler has turned down every pod that waits, or a quota has refused one."""
        waiting = [pod for pod in self.pods(workload) if not node_of(pod)]
        events = self.plane.items(f"/api/v1/namespaces/{self.namespace}/events?fieldSelector=reason=FailedCreate")
        refused = any(each["involvedObject"]["name"].startswith(workload["metadata"]["name"]) for each in events)
        causes = "nodes are available", "caps the namespace"  # A quota can admit one pod too many.
        return all(any(each in reason_of(pod) for each in causes) for pod in waiting) and (waiting or refused)

    def describe(self):
        quotas = self.plane.items(f"/api/v1/namespaces/{self.namespace}/resourcequotas")
        pods = [(pod["metadata"]["name"], node_of(pod), reason_of(pod)) for pod in self.pods()]
        return [each["status"] for each in quotas], pods

    def remove(self, workload):
        """Pods that wait go first. One could otherwise be given a volume just after the next plan was made."""
        self.plane.call("DELETE", f"{address(workload)}?propagationPolicy=Orphan")
        until(lambda: not self.plane.get(workload))
        selector = f"labelSelector=app={workload['metadata']['name']}"
        self.plane.call("DELETE", f"{self.replica_sets}?{selector}&propagationPolicy=Orphan")
        until(lambda: not self.plane.items(f"{self.replica_sets}?{selector}"))
        for pod in sorted(self.pods(workload), key=lambda pod: bool(node_of(pod))):
            self.plane.open("DELETE", f"{address(pod)}?gracePeriodSeconds=0")  # It may be gone already.

    def end_backoffs(self):
        """A ReplicaSet that a quota has refused many times can wait for minutes."""
        for each in self.plane.items(self.replica_sets):
            if each["status"].get("conditions"):
                touch = {"metadata": {"labels": {"touched": each["metadata"]["resourceVersion"]}}}
                self.plane.open("PATCH", f"{self.replica_sets}/{each['metadata']['name']}", touch)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_plan_says_without_a_caveat_is_what_happens(rig, seed):
    dice = random.Random(seed)
    trial, running, seen = Trial(rig, dice, f"plans-{seed}"), {}, Counter()
    fills_its_room = None
    for step in range(9):
        given = [
            new_workload(dice, f"w{step}{letter}", trial.namespace) for letter in "ab"[: dice.choice([1, 1, 1, 2])]
        ]
        if fills_its_room:
            given, fills_its_room = [next_version(dice, fills_its_room)], None
        elif running and dice.random() < 0.4:
            given[0] = next_version(dice, running[dice.choice(sorted(running))])
        until(trial.is_quiet, trial.describe)
        if HAS_RESIZING and (plain := [pod for pod in trial.pods() if "resources" not in pod["spec"]]) and step % 2:
            trial.resize(dice, dice.choice(plain), dice.choice(["done", "allocated", "Deferred", "Infeasible"]))
        result = trial.plan(given)
        print(step, json.dumps(given), json.dumps(result))
        if not result["complete"]:
            seen["caveat"] += 1
            continue
        for workload in given:
            trial.apply(workload)
        for workload, planned in zip(given, result["workloads"], strict=True):
            name, count = workload["metadata"]["name"], planned["placeable"]

            def is_as_planned(workload=workload, planned=planned, count=count):
                if whole := count == planned["replicas"]:
                    trial.end_backoffs()
                is_over = len(trial.pods(workload)) == count if whole else trial.has_stopped(workload)
                return is_over and trial.placed(workload) >= count

            until(is_as_planned, trial.describe)
            assert trial.placed(workload) == count
            is_new = name not in running
            seen["new" if is_new else "rollout", result["fits"]] += 1
            running[name] = workload
            if is_new and workload["kind"] == "Deployment" and 0 < count < planned["replicas"] and len(given) == 1:
                workload["spec"] |= {"replicas": count, "strategy": {"rollingUpdate": {"maxUnavailable": 0}}}
                trial.apply(fills_its_room := workload)
            elif not result["fits"] or (len(running) > 2 and dice.random() < 0.5):
                trial.remove(running.pop(name))
    until(trial.is_quiet, trial.describe)
    if trial.pods():
        seen["drain", trial.drain(dice)] += 1
    print(seen)
    assert seen["caveat"] < 8 or seed >= USUAL_SEEDS, "a plan with a caveat shows nothing"
