"""The route `binding`: the unchanged chart, two replicas, and two schedulers that know nothing of Berth."""

import json
import random
import signal
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.harness import objects as o
from tests.harness.checker import (
    Checker,
    Layout,
    Watcher,
    advertised_below_requests,
    advertised_by,
    annotation,
    mbps_of,
    node_of,
    reason_of,
)
from tests.harness.plane import WEBHOOKS, Failure, address
from tests.harness.processes import until
from tests.harness.programs import KUBERNETES
from tests.harness.rig import is_mutating
from tests.harness.site import NAMESPACE, install_with_two_schedulers, new_site

CLAIM = "berth.dev/claim"
POLICY = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/berth-claims"
MANUAL = {"schedulerName": "by-hand"}
SCHEDULERS = ("default-scheduler", "second")
AT_ONCE = {"terminationGracePeriodSeconds": 0}


@pytest.fixture(scope="module")
def installed(tmp_path_factory, certs):
    with new_site(tmp_path_factory.mktemp("site"), certs, audit=True) as site:
        install_with_two_schedulers(site)
        yield site
        assert not [pod for pod in site.kubelet.history if pod.process and "crashed" in pod.process.output()]


@pytest.fixture
def site(installed):
    plane = installed.plane
    yield installed
    installed.kubelet.images_pull = True
    installed.settle()
    for name in {pod["metadata"]["namespace"] for pod in plane.pods()} - {NAMESPACE}:
        plane.call("DELETE", f"/api/v1/namespaces/{name}/pods", {"gracePeriodSeconds": 0})
    plane.call("DELETE", "/api/v1/nodes?fieldSelector=metadata.name!=system")
    until(lambda: not plane.items(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"), "the claims to go")
    until(lambda: is_mutating(plane))


def add_nodes(site, *names, nics=o.TWO_NICS, **settings):
    site.plane.create_all([o.node(name, nics, **settings) for name in names])
    until(lambda: all(map(site.figure, names)), "the nodes to advertise")


def bind(site, pod, node, query="", **metadata):
    return site.plane.call("POST", f"{address(pod)}/binding{query}", o.binding(pod, node, **metadata))


def put(site, pod, node):
    """Create a pod, and bind it there through Berth. Tries again as a scheduler would."""
    pod["spec"] |= MANUAL
    pod = site.plane.create(pod)
    until(lambda: site.plane.open("POST", f"{address(pod)}/binding", o.binding(pod, node)).status == 201)
    return site.plane.get(pod)


def claimed(site, node):
    lease = site.plane.find(f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/berth-node-{node}")
    return [entry["name"] for entry in json.loads(annotation(lease, "berth.dev/claims"))["pods"]] if lease else []


def tenants_pods(site):
    return [pod for pod in site.plane.pods() if pod["metadata"]["namespace"] != NAMESPACE]


def stop_berth(site):
    site.kubelet.images_pull = False
    for pod in site.kubelet.ready("server"):
        pod.process.kill()


@contextmanager
def schedulers_paused(site):
    """So that both start on all of the pods at the same moment."""
    for scheduler in site.schedulers:
        scheduler.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for scheduler in site.schedulers:
            scheduler.signal(signal.SIGCONT)


@contextmanager
def altered(site, path, change):
    """Change one of the chart's objects, and then put it back."""

    def replace(edit):
        return site.plane.open("PUT", path, edit(site.plane.find(path))).status == 200

    original = site.plane.find(path)
    until(lambda: replace(change))
    try:
        yield
    finally:
        until(lambda: replace(lambda now: {**original, "metadata": now["metadata"]}))


def without_the_policy(site):
    return altered(
        site, POLICY, lambda binding: {**binding, "spec": binding["spec"] | {"validationActions": ["Audit"]}}
    )


def rush(dice, first, count):
    pods = []
    for number in range(first, first + count):
        placement, mbps = dice.choice(["Exclusive", "Shared", None, None]), dice.choice([2000, 4000, 5000, 7000])
        own = {"name": f"p-{number}", "namespace": f"team-{number % 5}", "schedulerName": SCHEDULERS[number % 2]}
        pods.append(
            o.worker(mode=placement, mbps=dice.choice([0, mbps]), **own) if placement else o.pod(mbps=mbps, **own)
        )
    return pods


@pytest.mark.slow
def test_a_burst_with_crashes_shares_no_node_oversells_no_nic_and_leaves_no_pod_waiting(site):
    plane, dice = site.plane, random.Random(7)
    nics = {f"node-{n}": {"eth0": 9000, "eth1": 9000} for n in range(30)}
    add_nodes(site, *nics)
    one, two = site.kubelet.ready("server")

    def until_nothing_fits():
        until(
            lambda: not Layout(tenants_pods(site), nics).stuck(nics),
            lambda: Layout(tenants_pods(site), nics).stuck(nics),
            120,
        )

    with Checker(plane, nics, keep_history=True) as checker, Watcher(plane, "/api/v1/nodes") as nodes:
        with schedulers_paused(site):
            plane.create_all(rush(dice, 0, 170))
        until(lambda: checker.binds >= 15)
        one.process.signal(signal.SIGSTOP)
        until(lambda: checker.binds >= 45)
        two.process.kill()
        until(lambda: not one.ready)
        one.process.signal(signal.SIGCONT)
        until_nothing_fits()
        # A second rush, with every pending pod after the same room, while figures are being raised and lowered.
        for pod in dice.sample([pod for pod in tenants_pods(site) if node_of(pod)], 40):
            plane.delete(pod)
        one.process.kill()
        until_nothing_fits()
    lowered = {node["metadata"]["name"] for _, node in nodes.history if 0 < (advertised_by(node) or 0) < 18000}
    print(f"{checker.binds} binds, {len(lowered)} nodes lowered")
    assert checker.binds > 100 and lowered
    assert not checker.violations and not advertised_below_requests(checker, nodes)
    for pod in tenants_pods(site):
        if node_of(pod) and mbps_of(pod):
            address_of = {"eth0": "192.0.2.1", "eth1": "198.51.100.1"}[annotation(pod, o.Q + "nic_name")]
            keys = [annotation(pod, o.Q + key) for key in ("inet_addr", "inet_addr_ipv6", "netcls_id", "net_bandwidth")]
            assert keys == [address_of, "", "0", str(mbps_of(pod))]
    until(
        lambda: all(
            pod["metadata"]["labels"][CLAIM] == ("granted" if node_of(pod) else "pending") for pod in tenants_pods(site)
        )
    )


@pytest.mark.parametrize("missing", ["the webhook", "Berth", "Berth and the policy"])
def test_what_two_schedulers_do_without(site, missing):
    plane = site.plane
    nodes = [f"node-{n}" for n in range(20)]
    add_nodes(site, *nodes)
    workers = [o.worker(f"w-{n}", f"team-{n % 5}", schedulerName=SCHEDULERS[n % 2]) for n in range(40)]
    probe = plane.create(o.worker("probe", **MANUAL))

    def shared():
        return [text for text in Layout(plane.pods()).violations() if "shared" in text]

    def passes_unchecked():
        given = o.binding(probe, "node-0")
        del given["metadata"]["uid"]  # Berth would deny this.
        return plane.open("POST", f"{address(probe)}/binding?dryRun=All", given).status == 201

    def no_binding_webhook(configuration):
        return {
            **configuration,
            "webhooks": [hook for hook in configuration["webhooks"] if hook["name"] != "binding.berth.dev"],
        }

    if missing == "Berth":
        with schedulers_paused(site):
            workers, ordinary = plane.create_all(workers), plane.create(o.pod("ordinary", "team-0"))
            stop_berth(site)
        assert site.placed(ordinary)["metadata"].get("labels", {}) == {}
        for pod in workers:
            assert not node_of(site.refused(pod, "Berth did not answer"))
        site.kubelet.images_pull = True
        until(lambda: not Layout(tenants_pods(site)).stuck(nodes))
        assert not shared()
        return
    webhooks = altered(site, f"{WEBHOOKS}/berth", no_binding_webhook if missing == "the webhook" else lambda same: same)
    with without_the_policy(site), webhooks:
        with schedulers_paused(site):
            plane.create_all(workers)
            if missing != "the webhook":
                stop_berth(site)
            until(passes_unchecked)
        until(shared, "a shared node")
    until(lambda: not passes_unchecked())


def test_with_berth_down_the_emergency_switch_lifts_the_policy(site):
    add_nodes(site, "node-0")
    pod = site.plane.create(o.worker(**MANUAL))
    stop_berth(site)
    for label in ({}, {CLAIM: "pending"}):
        with pytest.raises(Failure, match="Berth did not answer"):
            bind(site, pod, "node-0", labels=label)
    with pytest.raises(Failure, match="Berth did not answer"):
        site.plane.create(o.binding(pod, "node-0"))
    site.follow("Turning Berth off")
    try:
        until(lambda: site.plane.open("POST", f"{address(pod)}/binding", o.binding(pod, "node-0")).status == 201)
    finally:
        site.plane.tool("kubectl", "delete", "clusterrolebinding", "berth-off")


@pytest.mark.parametrize("form", ["as Volcano does", "through bindings"])
def test_bindings_in_other_forms_are_decided_too(site, form):
    plane = site.plane
    add_nodes(site, "node-0")
    first, second = (plane.create(o.worker(name, mbps=5000, **MANUAL)) for name in ("first", "second"))

    def post(pod):
        if form == "through bindings":
            return plane.create(o.binding(pod, "node-0"))
        return bind(site, pod, "node-0", annotations=pod["metadata"]["annotations"] | {o.Q + "nic_name": "stale"})

    post(first)
    assert (node_of(plane.get(first)), annotation(plane.get(first), o.Q + "nic_name")) == ("node-0", "eth0")
    with pytest.raises(Failure, match="berth: not bound to node-0: node held by an Exclusive dataset"):
        post(second)
    about = f"/api/v1/events?fieldSelector=reason=BindRefused,involvedObject.uid={second['metadata']['uid']}"
    assert "node held by an Exclusive dataset" in until(lambda: plane.items(about))[0]["message"]
    assert claimed(site, "node-0") == ["first"]


def test_a_dry_run_claims_nothing_and_an_observed_namespace_is_only_reported(site):
    plane = site.plane
    add_nodes(site, "node-0")
    pod = plane.create(o.worker(**MANUAL))
    bind(site, pod, "node-0", "?dryRun=All")
    assert claimed(site, "node-0") == [] and not node_of(plane.get(pod))
    put(site, o.worker("holder"), "node-0")
    until(lambda: plane.open("POST", f"{address(pod)}/binding?dryRun=All", o.binding(pod, "node-0")).status == 403)

    observed = plane.create(o.worker(namespace="watched", **MANUAL))
    until(
        lambda: bind(site, observed, "node-0", "?dryRun=All") and any("would refuse: held" in w for w in plane.warnings)
    )
    bind(site, observed, "node-0")
    assert CLAIM not in plane.get(observed)["metadata"]["labels"] and claimed(site, "node-0") == ["holder"]


def test_a_binding_needs_the_uid_and_its_own_precondition_holds(site):
    plane = site.plane
    add_nodes(site, "node-0")
    pod = plane.create(o.worker(**MANUAL))
    with pytest.raises(Failure, match="must have the pod's UID"):
        bind(site, pod, "node-0", uid="")
    with pytest.raises(Failure, match="claim_pending"):
        plane.patch(pod, {"metadata": {"labels": {CLAIM: None}}})
    plane.patch(pod, {"metadata": {"annotations": {"note": "newer"}}})
    with pytest.raises(Failure, match=r"has changed|409"):
        bind(site, pod, "node-0", resourceVersion=pod["metadata"]["resourceVersion"])
    assert not node_of(plane.get(pod))


def test_ordinary_pods_are_unchanged_unless_many_of_berths_wait_beside_them(site):
    check_ordinary_pods(site, copies_labels=KUBERNETES >= "1.35")


@pytest.mark.skipif(not "1.33" <= KUBERNETES < "1.35", reason="before 1.33 the gate does not exist, and later it is on")
def test_with_the_gate_that_copies_a_bindings_labels_to_its_pod(tmp_path, certs):
    with new_site(tmp_path, certs, api_flags=["--feature-gates=PodTopologyLabelsAdmission=true"]) as site:
        install_with_two_schedulers(site, replicas=1)
        check_ordinary_pods(site, copies_labels=True)
        assert site.placed(site.plane.create(o.worker("placed")))["metadata"]["labels"][CLAIM] == "granted"


def check_ordinary_pods(site, copies_labels):
    plane = site.plane
    add_nodes(site, "node-0")
    plane.create_all([o.worker(f"w-{n}", "crowded", **MANUAL) for n in range(10)])
    for namespace, labels in (("default", None), ("crowded", {CLAIM: "not-needed"} if copies_labels else None)):
        pod = site.placed(plane.create(o.pod(namespace=namespace)))
        assert (pod["metadata"].get("labels"), pod["metadata"].get("annotations")) == (labels, None)
    assert node_of(site.placed(plane.create(o.pod("copied", labels={CLAIM: "pending"}))))


def test_a_shared_worker_is_steered_away_from_an_unlabelled_one(site):
    plane = site.plane
    add_nodes(site, "held", labels={"fluid.io/f-default-data": "true"})
    add_nodes(site, "free")
    plane.create(o.worker("old", "kube-system", None, nodeName="held"))
    assert node_of(site.placed(plane.create(o.worker(mode="Shared")))) == "free"


@pytest.mark.parametrize("count", [1, 12])
def test_nodes_with_room_in_all_but_on_no_one_nic_are_steered_round(site, count):
    fragmented = [f"node-{n}" for n in range(count)]
    add_nodes(site, *fragmented, labels={"liked": "yes"})
    add_nodes(site, "other")
    fillers = [put(site, o.pod(f"{node}-{n}", mbps=5000), node) for node in fragmented for n in range(2)]
    liked = {
        "nodeAffinity": {o.PREFERRED: [{"weight": 100, "preference": {"matchExpressions": [o.is_in("liked", "yes")]}}]}
    }
    with Watcher(site.plane, "/api/v1/nodes") as nodes:
        assert node_of(site.placed(site.plane.create(o.pod(mbps=6000, affinity=liked)), seconds=10)) == "other"
        for pod in tenants_pods(site):
            if node_of(pod) == "other" or (count > 1 and node_of(pod) != "node-0"):
                site.plane.delete(pod)
        until(lambda: all(site.figure(node) == 18000 for node in fragmented), "the figures to be raised again")
    figures = {advertised_by(node) for _, node in nodes.history if node["metadata"]["name"] == "node-0"}
    assert figures == {18000, sum(map(mbps_of, fillers[:2])) + 4000}


@pytest.mark.parametrize("sizes", [(9000, 9000), (5000, 5000)], ids=["full", "fragmented"])
def test_priority_wins_a_nic_with_one_victim(site, sizes):
    add_nodes(site, "node-0")
    for number, mbps in enumerate(sizes):
        put(site, o.pod(f"low-{number}", mbps=mbps, **AT_ONCE), "node-0")
    site.placed(site.plane.create(o.pod("urgent", mbps=8000, **site.plane.priority(100))))
    assert len(tenants_pods(site)) == 2


def test_a_request_that_no_nic_could_hold_evicts_nobody(site):
    plane = site.plane
    add_nodes(site, "node-0")
    low = [put(site, o.pod(f"low-{n}", mbps=5000), "node-0") for n in range(2)]
    urgent = site.refused(plane.create(o.pod("urgent", mbps=12000, **plane.priority(100))), "Preemption is not helpful")
    assert "nominatedNodeName" not in urgent["status"]
    assert not any("deletionTimestamp" in plane.get(pod)["metadata"] for pod in low), reason_of(urgent)
    add_nodes(site, "large", nics=[o.nic(speed=25000)])
    assert node_of(site.placed(urgent)) == "large"


def test_pending_workers_and_plain_pods_overcommit_no_node_that_is_added(site):
    plane = site.plane
    pods = [o.with_cpu(kind(f"{kind.__name__}-{n}"), "3") for n in range(8) for kind in (o.worker, o.pod)]
    for pod in plane.create_all(pods):
        site.refused(pod, "nodes are available")
    nodes = site.nodes(8, cpu="4")
    until(lambda: {node_of(pod) for pod in tenants_pods(site)} >= set(nodes))
    assert Counter(filter(None, map(node_of, tenants_pods(site)))) == dict.fromkeys(nodes, 1)


def test_berth_may_change_only_its_own_parts_of_a_nodes_status(site):
    plane = site.plane
    add_nodes(site, "node-0")
    token, path = plane.token_for(NAMESPACE, "berth"), address(o.node("node-0")) + "/status?dryRun=All"
    plane.call("PATCH", path, {"status": {"capacity": {o.BANDWIDTH: "1"}, "allocatable": {o.BANDWIDTH: None}}}, token)
    for change in (
        {"status": {"capacity": {"cpu": "1"}}},
        {"status": {"allocatable": {"example.com/gpu": "8"}}},
        {"status": {"allocatable": {"memory": None}}},
        {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
        {"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.9"}]}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"annotations": {"berth.dev/nics": "[]"}}},
        {"metadata": {"finalizers": ["example.com/x"]}},
    ):
        with pytest.raises(Failure, match="may change only"):
            plane.call("PATCH", path, change, token)


def test_berth_may_remove_only_its_startup_taint_and_its_own_marks(site):
    plane, token = site.plane, site.plane.token_for(NAMESPACE, "berth")
    theirs, mark = {"key": "theirs", "effect": "NoSchedule"}, "karpenter.sh/do-not-disrupt"
    ours = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/berth", "effect": "NoSchedule"}
    node = o.node("node-0", o.TWO_NICS) | {"spec": {"taints": [ours, theirs]}}
    node["metadata"]["annotations"][mark] = "true"
    plane.create(node)
    until(lambda: plane.get(node)["spec"]["taints"] == [theirs])
    path, other_mark = address(node) + "?dryRun=All", "cluster-autoscaler.kubernetes.io/scale-down-disabled"
    plane.call("PATCH", path, {"metadata": {"annotations": {other_mark: "true"}}}, token)
    for change in (
        {"spec": {"taints": []}},
        {"spec": {"taints": [theirs, ours]}},
        {"spec": {"taints": [theirs | {"effect": "NoExecute"}]}},
        {"spec": {"unschedulable": True}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"annotations": {mark: None}}},
        {"metadata": {"annotations": {"berth.dev/protected": json.dumps({"v": 1, "annotations": [mark]})}}},
        {"metadata": {"annotations": {other_mark: "false"}}},
    ):
        with pytest.raises(Failure, match="may change only"):
            plane.call("PATCH", path, change, token)


def test_berth_may_remove_only_its_own_scheduling_gate(site):
    plane, token = site.plane, site.plane.token_for(NAMESPACE, "berth")
    ours, theirs = {"name": "berth.dev/wait-for-node"}, {"name": "example.com/theirs"}
    pod = plane.create(o.worker(schedulingGates=[ours, theirs]))
    until(lambda: plane.get(pod)["spec"]["schedulingGates"] == [theirs])
    for change in (
        {"spec": {"schedulingGates": []}},
        {"spec": {"containers": [pod["spec"]["containers"][0] | {"image": "other"}]}},
        {"spec": {"nodeSelector": {"a": "b"}}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"finalizers": ["example.com/x"]}},
    ):
        with pytest.raises(Failure, match="may change only"):
            plane.call("PATCH", address(pod) + "?dryRun=All", change, token)


def test_berth_may_delete_only_a_worker_that_has_no_node(site):
    plane, token = site.plane, site.plane.token_for(NAMESPACE, "berth")
    add_nodes(site, "node-0")
    for pod in (site.placed(plane.create(o.worker())), plane.create(o.pod(schedulerName="by-hand"))):
        with pytest.raises(Failure, match="may delete only"):
            plane.call("DELETE", address(pod), token=token)
    plane.call("DELETE", address(plane.create(o.worker("waits", schedulerName="by-hand"))), token=token)


def test_volumes_are_bound_for_berths_pods_and_with_berth_down_for_others(site):
    plane = site.plane
    add_nodes(site, "node-0")
    storage = plane.create_all([o.LOCAL_CLASS, *o.local_volumes(["node-0"])])

    def place(pod):
        workload = plane.create(o.with_local_volume(o.statefulset(pod)))
        storage.extend([workload, o.pvc(f"data-{pod['metadata']['name']}-0")])
        return site.placed(until(lambda: plane.get(o.pod(f"{pod['metadata']['name']}-0"))))

    calls = site.webhook_calls().get("volume", 0)
    place(o.worker("cache"))
    assert site.webhook_calls()["volume"] > calls and not site.forbidden()
    stop_berth(site)
    place(o.pod("plain"))
    for obj in reversed(storage):
        plane.delete(obj)
