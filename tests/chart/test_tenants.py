"""Two teams, set up as docs/tenants.md says. Each acts as a user who has only `edit` in its own namespace."""

import json
import os
import random
import signal
from contextlib import ExitStack, contextmanager

import pytest
import urllib3

from tests.chart.test_binding import add_nodes, schedulers_paused, stop_berth
from tests.harness import objects as o
from tests.harness.berth import berth, read_metrics
from tests.harness.checker import Checker, annotation, node_of, reason_of
from tests.harness.plane import Failure, address, collection
from tests.harness.processes import until
from tests.harness.rig import is_mutating
from tests.harness.site import install_with_two_schedulers, new_site

POLICY, OPT_OUT = "berth.dev/policy", {"berth.dev/inject": "false"}
AT_ONCE = {"terminationGracePeriodSeconds": 0}


class Team:
    def __init__(self, plane, name):
        self.plane, self.name = plane, name
        plane.namespace(name)
        plane.tool(
            "kubectl",
            "-n",
            name,
            "create",
            "rolebinding",
            "user",
            "--clusterrole=edit",
            f"--serviceaccount={name}:default",
        )
        self.token = plane.token_for(name, "default")
        until(lambda: plane.open("GET", f"/api/v1/namespaces/{name}/pods", token=self.token).status == 200)

    def create(self, obj, query=""):
        obj["metadata"]["namespace"] = self.name
        return self.plane.call("POST", collection(obj) + query, obj, self.token)

    def attempt(self, obj):
        return self.create(obj, "?dryRun=All")

    def patch(self, obj, change):
        return self.plane.call("PATCH", address(obj), change, self.token)

    def delete(self, obj):
        self.plane.call("DELETE", address(obj), token=self.token)

    def pods(self):
        return self.plane.items(f"/api/v1/namespaces/{self.name}/pods")

    def worker(self, name="worker", mode="Exclusive", **more):
        return o.worker(name, self.name, mode, **AT_ONCE | more)


@pytest.fixture(scope="module")
def installed(tmp_path_factory, certs):
    with new_site(tmp_path_factory.mktemp("site"), certs, audit=True) as site:
        config = {"placement": {"route": "binding"}, "network": {"shape": True, "classIdReclaimedCores": 9}}
        install_with_two_schedulers(site, config=config)
        site.follow("1. Write the policies, once", page="tenants.md")
        site.settle()
        site.follow("2. Add each team", page="tenants.md")
        site.follow("3. Require a policy", page="tenants.md")
        site.settle()
        site.search, site.etl, site.plain = (Team(site.plane, name) for name in ("search", "etl", "plain"))
        until(lambda: is_mutating(site.plane, "search") and is_mutating(site.plane, "etl"))
        add_nodes(site, *(f"node-{n}" for n in range(6)))
        yield site
        assert not site.forbidden()


@pytest.fixture
def site(installed):
    yield installed
    plane = installed.plane
    installed.kubelet.images_pull = True
    installed.settle()
    until(lambda: is_mutating(plane, "etl"))
    for team in (installed.search, installed.etl, installed.plain):
        plane.call("DELETE", f"/apis/apps/v1/namespaces/{team.name}/statefulsets")
        until(
            lambda team=team: (
                plane.call("DELETE", f"/api/v1/namespaces/{team.name}/pods", {"gracePeriodSeconds": 0})
                and not team.pods()
            )
        )
    until(lambda: not usage(installed, "search")["kept"])  # A node gets the label only once its hold has lasted.
    until(lambda: not kept(installed) and is_mutating(plane, "search") and used(installed) == "0")


def used(site):
    return site.plane.find("/api/v1/namespaces/search/resourcequotas/workers")["status"]["used"]["pods"]


def kept(site):
    return {node["metadata"]["name"] for node in site.plane.items("/api/v1/nodes?labelSelector=berth.dev/kept")}


def situation(site):
    pods = [
        (pod["metadata"]["name"], node_of(pod), pod["status"].get("nominatedNodeName"), reason_of(pod)[:150])
        for pod in site.search.pods() + site.etl.pods()
    ]
    return "\n".join([f"kept: {kept(site)}; name, node, nomination, reason:", *map(str, pods)])


def report(site, command, *flags, status=0):
    return json.loads(
        site.run(command, "--kubeconfig", site.plane.kubeconfig, "-o", "json", *flags, status=status).stdout
    )


def usage(site, namespace):
    return next(row for row in report(site, "status")["namespaces"] if row["namespace"] == namespace)


@contextmanager
def labelled(site, team, policy):
    path = f"/api/v1/namespaces/{team.name}"
    before = site.plane.find(path)["metadata"]["labels"].get(POLICY)
    site.plane.call("PATCH", path, {"metadata": {"labels": {POLICY: policy}}})
    try:
        yield
    finally:
        site.plane.call("PATCH", path, {"metadata": {"labels": {POLICY: before}}})


def refusal(action, *arguments):
    try:
        action(*arguments)
    except Failure as failure:
        return str(failure)
    return ""


def test_the_pages_last_commands_show_what_it_says(site):
    site.follow("4. See it hold", page="tenants.md")
    rows = [line.split() for line in site.follow("Who uses what", page="tenants.md").splitlines()]
    assert ["search", "cache", "0", "0", "0", "2", "0"] in rows and ["etl", "batch", "0", "0", "0", "10", "0"] in rows
    assert "forbidden" in refusal(
        site.etl.patch,
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "etl"}},
        {"metadata": {"labels": {POLICY: "cache"}}},
    )


def test_a_cap_of_two_holds_in_a_burst_and_through_restarts_and_the_other_team_takes_the_rest(site):
    search, etl = site.search, site.etl
    with Checker(site.plane, keep_history=True) as checker:
        for name in "abc":
            search.create(o.statefulset(search.worker(name), 4))
        until(lambda: sum(map(bool, map(node_of, search.pods()))) == 2)
        for _ in range(3):
            old = search.pods()[0]
            search.delete(old)
            until(
                lambda old=old: (
                    sum(
                        bool(node_of(pod)) and pod["metadata"]["uid"] != old["metadata"]["uid"] for pod in search.pods()
                    )
                    == 2
                )
            )
            row = usage(site, "search")
            assert row["nodes"]["Exclusive"] + row["kept"] <= 2
        # Not by an anti-affinity term: kube-scheduler can leave a pod that has two of them waiting for five minutes.
        apart = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
        apart["labelSelector"] = {"matchLabels": {"app": "logs"}}
        etl.create(o.statefulset(etl.worker("logs", "Shared", topologySpreadConstraints=[apart]), 4))
        until(lambda: len(set(map(node_of, etl.pods())) - {None}) == 4, lambda: situation(site), seconds=30)
    present, most = {}, 0
    for change, pod in checker.history:
        if pod["metadata"]["namespace"] == "search":
            present[pod["metadata"]["uid"]] = None if change == "DELETED" else node_of(pod)
            most = max(most, len(set(present.values()) - {None}))
    assert most == 2 and not checker.violations
    manifest = site.dir / "more.json"
    manifest.write_text(json.dumps(o.statefulset(search.worker("more"))))
    assert "ResourceQuota workers" in report(site, "plan", "-f", manifest, status=1)["workloads"][0]["blockedBy"][0]


def test_workers_that_the_quota_admits_beyond_the_cap_wait_in_turn(site):
    search, plane, quota = site.search, site.plane, "/api/v1/namespaces/search/resourcequotas/workers"

    def create(name):
        """What the quota controller does when its cache is behind."""
        plane.call("PATCH", f"{quota}/status", {"status": {"used": {"pods": "0"}}})
        return not refusal(search.create, search.worker(name))

    with schedulers_paused(site):
        for name in "dcba":
            until(lambda name=name: create(name))
    d, c, b, a = (o.pod(name, "search") for name in "dcba")
    for pod in (a, b):
        assert not node_of(site.refused(pod, "ResourceQuota workers caps the namespace at 2 worker(s)"))
    site.placed(d), site.placed(c)
    assert "ResourceQuota workers caps" in report(site, "explain", "search/a")["conclusion"]
    search.delete(d)
    site.placed(b)
    assert not node_of(plane.get(a))


def test_churning_statefulsets_keeps_no_more_nodes_than_the_cap(site):
    search = site.search
    for number in range(5):
        workers = search.create(o.statefulset(search.worker(f"w{number}")))
        pod = site.placed(until(lambda number=number: site.plane.get(o.pod(f"w{number}-0", "search"))))
        broken = {
            "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
            "template": {"spec": {"serviceAccountName": "absent"}},
        }
        search.patch(workers, {"spec": broken})
        search.delete(pod)
        until(lambda pod=pod: node_of(pod) in kept(site))
        assert usage(site, "search")["kept"] == min(number + 1, 2)
    until(lambda: len(kept(site)) == 2)
    free = {f"node-{n}" for n in range(6)} - kept(site)
    for node in free:
        site.placed(site.etl.create(site.etl.worker(node, "Shared", nodeSelector={"kubernetes.io/hostname": node})), 20)


def test_a_pod_cannot_opt_out_of_its_policy(site):
    etl = site.etl
    pod = etl.create(o.pod(labels=OPT_OUT))
    assert (annotation(pod, o.LEVEL), annotation(pod, o.Q + "netcls_id")) == ("reclaimed_cores", "9")
    ways = {
        "level_forbidden": {o.LEVEL: "shared_cores"},
        "oom_priority_forbidden": {o.K + "memory_enhancement": '{"oom_priority": "300"}'},
        "class_id_forbidden": {o.K + "net_class_id": "0"},
    }
    for code, annotations in ways.items():
        assert code in refusal(etl.attempt, o.pod("other", labels=OPT_OUT, annotations=annotations))
        assert code in refusal(etl.patch, pod, {"metadata": {"annotations": annotations}})
    assert "level_forbidden" in refusal(etl.patch, pod, {"metadata": {"annotations": {o.LEVEL: None}}})


def test_the_charts_priority_class_is_refused_and_another_cnis_key_is_held_to_the_request(site):
    for team in (site.search, site.plain):
        assert "only for Berth's own pods" in refusal(team.attempt, o.pod(priorityClassName="berth"))
    key = "qos.projectcalico.org/egressBandwidth"
    pod = site.search.create(o.pod(mbps=100, annotations={key: "100G"}))
    assert annotation(pod, key) == "100M" and "lowered" in "".join(site.plane.warnings)
    refusal(site.search.patch, pod, {"metadata": {"annotations": {key: "200G"}}})
    assert annotation(site.plane.get(pod), key) == "100M"


@pytest.mark.parametrize("state", ["answers", "hangs"])
def test_a_pod_cannot_become_a_worker_later(site, state):
    pods = [(team, team.create(o.pod(schedulerName="by-hand"))) for team in (site.search, site.plain)]
    servers = site.kubelet.ready("server") * (state == "hangs")
    for server in servers:
        server.process.signal(signal.SIGSTOP)
    try:
        said = [refusal(team.patch, pod, {"metadata": {"labels": {o.DATASET: "late"}}}) for team, pod in pods]
    finally:
        for server in servers:
            server.process.signal(signal.SIGCONT)
    assert ("late_worker" if state == "answers" else "failed calling webhook") in said[0]
    assert "policy_required" in said[1]


def test_without_a_policy_no_way_of_requesting_bandwidth_is_admitted(site):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": o.meta("wide"), "handler": "wide"}
    runtime["overhead"] = {"podFixed": {o.BANDWIDTH: "1"}}
    site.plane.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    for spec in (
        {"containers": [o.container(), o.container("second") | {"resources": {"limits": {o.BANDWIDTH: "1"}}}]},
        {"initContainers": [o.container("init", 1)]},
        {"runtimeClassName": "wide"},
    ):
        assert "policy_required" in refusal(site.plain.attempt, o.pod(**spec))
    # The policy reads only limits, since the API server refuses this.
    only_a_request = o.container() | {"resources": {"requests": {o.BANDWIDTH: "1"}}}
    assert "Limit must be set" in refusal(site.plain.attempt, o.pod(containers=[only_a_request]))


def test_with_berth_stopped_ordinary_pods_run_and_policies_still_hold(site):
    calls = site.webhook_calls()
    site.placed(site.plain.create(o.pod("before", annotations={o.LEVEL: "shared_cores"})))
    assert site.webhook_calls() == calls
    stop_berth(site)
    site.placed(site.plain.create(o.pod()), seconds=4)  # Less than one webhook's timeout.
    assert "policy_required" in refusal(site.plain.create, o.pod("fast", mbps=1))
    for pod in (o.pod(annotations={o.LEVEL: "shared_cores"}), o.pod(labels=OPT_OUT), o.pod()):
        assert "level_forbidden" in refusal(site.etl.create, pod)
    assert "level_forbidden" in refusal(site.search.create, o.pod(annotations={o.LEVEL: "dedicated_cores"}))
    site.placed(site.search.create(o.pod()))
    site.placed(site.etl.create(o.pod(annotations={o.LEVEL: "reclaimed_cores"})))


def test_the_guarantees_hold_when_a_label_is_removed(site):
    search, here = site.search, {"nodeSelector": {"kubernetes.io/hostname": "node-0"}}
    running = site.placed(search.create(search.worker("running", "Shared", mbps=5000, **here)))
    with (
        Checker(site.plane, {f"node-{n}": {"eth0": 9000, "eth1": 9000} for n in range(2)}) as checker,
        ExitStack() as later,
    ):
        with schedulers_paused(site):
            pending = search.create(
                search.worker("pending", mbps=5000, nodeSelector={"kubernetes.io/hostname": "node-1"})
            )
            later.enter_context(labelled(site, search, None))
            until(lambda: "policy_required" in refusal(search.attempt, search.worker("new")))
        assert not node_of(site.refused(pending, "lost the label"))
        for pod, labels in ((pending, {"berth.dev/claim": None}), (running, {o.PLACEMENT: "Exclusive"})):
            assert "policy_required" in refusal(search.patch, pod, {"metadata": {"labels": labels}})
        search.patch(running, {"metadata": {"labels": {"note": "unrelated"}}})
        assert {each["subject"] for each in report(site, "audit", status=1)["findings"]} == {
            "search/running",
            "search/pending",
        }
        site.placed(site.etl.create(site.etl.worker("second", "Shared", mbps=5000, **here)))
        later.close()
        site.placed(pending)
    assert not checker.violations


def test_a_changed_label_evicts_nothing_and_the_reports_show_it(site):
    search = site.search
    pod = site.placed(search.create(search.worker()))
    assert report(site, "impact")["rules"] == []
    assert report(site, "impact", "--policy", "search=batch")["rules"][0]["stage"] == "placement_forbidden"
    with labelled(site, search, "batch"):
        until(lambda: "placement_forbidden" in refusal(search.attempt, search.worker("new")))
        search.patch(pod, {"metadata": {"annotations": {o.K + "cpu_enhancement": "{}"}}})
        details = [each["detail"].partition(":")[0] for each in report(site, "audit", status=1)["findings"]]
        assert details == ["level_forbidden", "placement_forbidden"]
    shared = site.placed(search.create(search.worker("shared", "Shared")))
    with labelled(site, search, "cach"):
        until(lambda: "names no policy" in refusal(search.attempt, o.pod("new")))
        assert report(site, "audit", status=1)["findings"][0]["kind"] == "unknown_policy"
        assert "level_forbidden" in refusal(
            search.patch, pod, {"metadata": {"annotations": {o.LEVEL: "dedicated_cores"}}}
        )
        assert "placement_forbidden" in refusal(
            search.patch, shared, {"metadata": {"labels": {o.PLACEMENT: "Exclusive"}}}
        )
        search.patch(pod, {"metadata": {"labels": {"note": "unrelated"}}})
    assert "deletionTimestamp" not in site.plane.get(pod)["metadata"]


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


MIRROR = {"kubernetes.io/config.mirror": "hash"}


def test_a_tenant_cannot_hold_a_node_by_a_label_or_as_a_mirror_pod(site):
    pod = site.placed(site.etl.create(site.etl.worker(mode="Shared")))
    assert "placement_fixed" in refusal(site.etl.patch, pod, {"metadata": {"labels": {o.PLACEMENT: None}}})
    for team in (site.search, site.etl, site.plain):
        said = refusal(team.attempt, team.worker(mode="Shared", nodeName="node-1", annotations=MIRROR))
        assert ("policy_required" if team is site.plain else "not_a_node") in said
        assert "not_a_worker" in refusal(team.attempt, o.pod(labels={o.PLACEMENT: "Exclusive"}, nodeName="node-1"))
    ordinary = site.plain.create(o.pod())
    assert "not_a_worker" in refusal(site.plain.patch, ordinary, {"metadata": {"labels": {o.PLACEMENT: "Exclusive"}}})


def test_only_someone_who_may_bind_a_pod_keeps_a_node_by_selecting_it_for_a_volume(site):
    search, volumes = site.search, [{"name": "v", "persistentVolumeClaim": {"claimName": "disk"}}]
    pvc = search.create(o.pvc("disk"))
    search.create(search.worker(volumes=volumes, schedulerName="by-hand"))

    def select(patch, node):
        patch(pvc, {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}})
        return site.plane.find(f"/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth-node-{node}") or {}

    assert "worker" not in json.dumps(select(search.patch, "node-0").get("metadata", {}).get("annotations"))
    assert "worker" in json.dumps(select(site.plane.patch, "node-1")["metadata"]["annotations"])
    site.plane.patch(pvc, {"metadata": {"finalizers": None}})
    site.plane.delete(pvc)


NODES = [f"node-{n}" for n in range(6)]
BERTHS = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "server", "berth.dev/claims": "true"}
LABELS = [
    (o.DATASET, "etl-data"), (o.DATASET, None), (o.PLACEMENT, "Exclusive"), (o.PLACEMENT, "exclusive"),
    (o.PLACEMENT, "Shared"), (o.PLACEMENT, None), ("berth.dev/inject", "false"), ("berth.dev/claim", "granted"),
    ("berth.dev/claim", None), ("app.kubernetes.io/component", "agent"), *BERTHS.items(),
]  # fmt: skip
NOTES = [
    *MIRROR.items(), (o.APPLIED, None), (o.APPLIED, '{"v":1,"edits":[]}'), (o.APPLIED, "{"), (o.Q + "nic_name", "eth1"),
    ("berth.dev/allocation", "{}"), ("berth.dev/wait", "false"), (o.LEVEL, "dedicated_cores"), (o.MAIN, "other"),
]  # fmt: skip


def write_at_random(dice, team, name):
    def some(pairs, most):
        return dict(dice.sample(pairs, dice.randint(0, most)))

    def new_pod():
        labels, notes = ({k: v for k, v in some(each, 2).items() if v} for each in (LABELS, NOTES))
        where = dice.choice([{}, on(dice.choice(NODES)), {"nodeName": dice.choice(NODES)}])
        avoiding = {"affinity": {"podAntiAffinity": {o.REQUIRED: [o.WIDE_TERM]}}} if dice.random() < 0.15 else {}
        labels = dice.choice([{}, {o.DATASET: "search-data"}]) | labels
        return o.pod(name, team.name, labels, notes, **AT_ONCE, **where, **avoiding)

    def forgery():
        node = dice.choice(NODES)
        garbage = {"labels": BERTHS | {"berth.dev/usage": "true"}, "annotations": {"berth.dev/claims": "{"}}
        return dice.choice(
            [
                {
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": o.meta(f"berth-node-{node}", **garbage),
                },
                o.usage(node, [("etl/logs-0", 0, 999, 999)]),
                {
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "metadata": o.meta("berth", **garbage),
                    "data": {"config.yaml": "["},
                },
            ]
        )

    pods, action = team.pods(), dice.choice(["pod"] * 3 + ["patch"] * 4 + ["delete", "delete", "set", "forge"])
    if action == "patch" and pods:
        return team.patch(dice.choice(pods), {"metadata": {"labels": some(LABELS, 2), "annotations": some(NOTES, 1)}})
    if action == "delete" and pods:
        return team.delete(dice.choice(pods))
    return team.create(forgery() if action == "forge" else o.statefulset(new_pod()) if action == "set" else new_pod())


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENANT_SEEDS", "2"))))
def test_random_writes_in_one_namespace_cost_another_no_more_than_the_writers_cap(site, seed):
    search, etl, dice = site.search, site.etl, random.Random(seed)
    for node in NODES[:2]:
        etl.create(o.statefulset(etl.worker(f"on-{node}", "Shared", **on(node))))
    until(lambda: len(etl.pods()) == 2 and all(map(node_of, etl.pods())))

    def seen_by_the_other_team():
        status, explained = report(site, "status", "-n", "etl"), report(site, "explain", "etl/on-node-0-0")
        pods = [(pod["metadata"]["uid"], pod["metadata"].get("deletionTimestamp")) for pod in etl.pods()]
        parts = [status[key] for key in ("state", "conditions", "namespaces", "waiting", "notCreated", "versions")]
        return pods, parts, explained["conclusion"], report(site, "top", "-n", "etl")["pods"]

    until(lambda: report(site, "status", "-n", "etl")["state"] == "Ready")
    before, accepted = seen_by_the_other_team(), 0
    for step in range(80):
        accepted += not refusal(write_at_random, dice, search, f"p{step}")
        if step % 20 == 19:
            assert seen_by_the_other_team() == before, situation(site)
            moves = json.loads(berth("repair", "--kubeconfig", site.plane.kubeconfig, "-o", "json").stdout)["moves"]
            assert not [move for move in moves if move["pod"].startswith("etl/")]
    assert 20 < accepted < 80
    for node in NODES:
        etl.create(etl.worker(f"late-{node}", "Shared", **on(node)))
    until(lambda: sum(bool(node_of(pod)) for pod in etl.pods()) >= 2 + len(NODES) - 2, lambda: situation(site))
    for path in ("/apis/coordination.k8s.io/v1/namespaces/search/leases", "/api/v1/namespaces/search/configmaps"):
        site.plane.call("DELETE", f"{path}?labelSelector=berth.dev/usage")


@pytest.mark.slow
def test_each_replica_exports_the_same_showback_and_a_deleted_namespaces_series_goes(site):
    def series():
        texts = (
            urllib3.request("GET", f"http://{pod.address}:{pod.port('metrics')}/metrics").data.decode()
            for pod in site.kubelet.ready("server")
        )
        return [{key: value for key, value in read_metrics(text).items() if "brief" in key} for text in texts]

    namespace = site.plane.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": o.meta("brief", labels={POLICY: "cache"})}
    )
    until(lambda: is_mutating(site.plane, "brief"))
    site.placed(site.plane.create(o.worker(namespace="brief", mbps=700, **AT_ONCE)))
    wanted = {
        ("berth_namespace_nodes", "brief", "Exclusive"): 1,
        ("berth_namespace_mbps", "brief"): 700,
        ("berth_namespace_nodes_kept", "brief"): 0,
    }
    until(lambda: series() == [wanted, wanted], series)
    site.plane.delete(namespace)
    until(lambda: series() == [{}, {}], series)


def test_the_pages_steps_keep_no_existing_worker_from_being_recreated(bare_site):
    site, plane = bare_site, bare_site.plane
    install_with_two_schedulers(site, replicas=1)
    worker = o.worker(namespace="search")
    plane.namespace("search")
    for step in ("1. Write the policies, once", "2. Add each team", "3. Require a policy"):
        site.follow(step, page="tenants.md")
        site.settle()
        assert annotation(plane.create(worker, dry_run=True), o.APPLIED), step
