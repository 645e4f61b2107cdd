"""What `plan` counts and what it admits to not knowing, and Berth's own state in the reports."""

import copy
import json

import pytest

from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.offline import mutated
from tests.unit.test_one_answer import lease

ZONES = [o.node(f"n{n}", [o.nic()], {"zone": zone}, "8") for n, zone in enumerate("aaaaabb")]
THREE = ZONES[:3]
BINDING = {"placement": {"route": "binding"}}
SERVER = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "server"}
INSTALLED = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "MutatingWebhookConfiguration",
    "metadata": o.meta("berth", labels=SERVER),
    "webhooks": [{"clientConfig": {"service": {"namespace": "berth-system", "name": "berth"}}}],
}
RUNNING = o.pod("berth", "berth-system", SERVER) | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}


def only(offline, cluster, *given, status, **settings):
    (found,) = offline.json("plan", cluster=cluster, given=given, status=status, **settings)["workloads"]
    return found


def test_a_hard_zone_spread_is_counted_and_the_new_node_is_in_the_zone_that_lacks_one(offline):
    found = only(offline, ZONES, o.statefulset(o.worker("w", topologySpreadConstraints=[o.spread("w")]), 6), status=1)
    assert (found["placeable"], found["like"], found["notChecked"]) == (5, [{"node": "n5", "count": 1}], [])
    too_few = o.worker("w", topologySpreadConstraints=[o.spread("w", minDomains=3)])
    assert offline.counts(ZONES, o.statefulset(too_few, 4), status=1) == [(4, 2)]


def test_local_volumes_that_are_not_bound_yet_are_counted(offline):
    cluster = [*ZONES, o.LOCAL_CLASS, *o.local_volumes(["n0", "n1"])]
    found = only(offline, cluster, o.with_local_volume(o.statefulset(o.worker(), 4)), status=1)
    assert (found["placeable"], found["moreNodes"], found["notChecked"]) == (2, None, [])
    assert offline.counts(cluster, o.with_local_volume(o.statefulset(o.pod(), 5)), status=1) == [(5, 4)]
    provisioned = o.LOCAL_CLASS | {"provisioner": "example.com/disks"}
    assert "can be provisioned" in offline.verdict(ZONES, provisioned, o.with_local_volume(o.statefulset(o.pod())))


@pytest.mark.parametrize(
    ("quota", "placeable"),
    [
        (o.quota({"pods": 2}), 1),
        (o.quota({"pods": 2}, scopes=["CrossNamespacePodAffinity"]), 2),
        (o.quota({"pods": 0}, scopes=["Terminating"]), 3),
        (o.quota({f"requests.{o.BANDWIDTH}": "2500"}), 2),
        (o.quota({"limits.memory": "1Ti"}), 0),
        (o.quota({"pods": 2}, "elsewhere"), 3),
        (
            o.quota(
                {"pods": 0},
                scopeSelector={"matchExpressions": [{"scopeName": "PriorityClass", "operator": "DoesNotExist"}]},
            ),
            0,
        ),
    ],
)
def test_a_quota_caps_the_pods_in_its_scope(offline, quota, placeable):
    workers, cluster = o.statefulset(o.worker(mbps=1000), 3), [*THREE, o.pod(nodeName="n0")]
    for present, given in (([quota], []), ([], [quota])):
        found = only(offline, cluster + present, workers, *given, status=int(placeable < 3))
        assert found["placeable"] == placeable and ("ResourceQuota cap" in "".join(found["blockedBy"])) == (
            placeable < 3
        )
    said = offline.text("explain", cluster=[*cluster, quota], given=[workers])
    assert ("ResourceQuota cap" in said) == (placeable < 3)


def test_a_limit_ranges_defaults_take_room(offline):
    limits = {"limits": [{"type": "Container", "default": {"cpu": 5}, "max": {"cpu": 6}}]}
    ranged = [*THREE, {"apiVersion": "v1", "kind": "LimitRange", "metadata": o.meta("l", "default"), "spec": limits}]
    assert offline.counts(ranged, o.workload("Deployment", o.pod(), 4), status=1) == [(4, 3)]
    large = o.pod(containers=[o.container() | {"resources": {"limits": {"cpu": 7}}}])
    assert "a LimitRange's max is 6" in offline.text("check", cluster=ranged, given=[large], status=1)


def deployed(count):
    labels = {"pod-template-hash": "abc", "app": "web"}
    pods = (o.pod(f"web-abc-{n}", labels=labels, mbps=9000, nodeName=f"n{n}") for n in range(count))
    return [o.owned(pod, "ReplicaSet") for pod in pods]


def test_a_new_image_needs_room_for_the_rollouts_surge(offline):
    same = o.workload("Deployment", o.pod("web", mbps=9000), 3)
    newer = o.workload("Deployment", o.pod("web", containers=[o.container(mbps=9000, image="app:2")]), 3)
    assert offline.verdict(THREE + deployed(3), same) == "Everything fits."
    found = only(offline, THREE + deployed(3), newer, status=1)
    assert (found["placeable"], found["moreNodes"]) == (0, 1) and "no room for its surge" in found["blockedBy"][0]
    assert offline.verdict(ZONES[:4] + deployed(3), newer) == "Everything fits."
    assert (
        "ResourceQuota" in only(offline, [*ZONES, *deployed(3), o.quota({"pods": 3})], newer, status=1)["blockedBy"][0]
    )
    for strategy in ({"type": "Recreate"}, {"rollingUpdate": {"maxUnavailable": 1}}):
        assert (
            offline.verdict(THREE + deployed(3), newer | {"spec": newer["spec"] | {"strategy": strategy}})
            == "Everything fits."
        )


def test_a_rollout_that_may_delete_several_pods_first_needs_no_room(offline):
    newer = o.workload("Deployment", o.pod("web", containers=[o.container(mbps=9000, image="app:2")]), 7)
    newer["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 3}}
    assert offline.verdict(ZONES + deployed(7), newer) == "Everything fits."


def test_any_change_of_the_stored_template_is_a_rollout(offline):
    given = o.workload("Deployment", o.pod("web", mbps=9000), 3)
    stored = copy.deepcopy(given) | {"kind": "ReplicaSet", "metadata": o.meta("web-abc", "default")}
    stored["spec"]["template"]["spec"]["containers"][0] |= {
        "imagePullPolicy": "Always",
        "resources": {"limits": {o.BANDWIDTH: "9k"}},
    }
    cluster = [*THREE, *deployed(3), o.owned(stored, "Deployment")]
    assert offline.counts(cluster, given) == [(3, 3)]
    given["spec"]["template"]["spec"]["containers"][0]["args"] = ["--new"]
    assert offline.counts(cluster, given, status=1) == [(3, 0)]


def test_everything_fits_only_if_no_order_of_arrival_could_change_that(offline):
    def sets(exclusive, shared):
        return o.statefulset(o.worker("a"), exclusive), o.statefulset(o.worker("b", mode="Shared"), shared)

    web = o.workload("Deployment", o.with_cpu(o.pod("web"), "100m"), 20)
    assert offline.verdict(THREE, *sets(2, 1), web) == "Everything fits."
    # The Shared workers fit on one node, but the scheduler would spread them over all three.
    assert offline.verdict(THREE, *sets(2, 3)).startswith("What was checked fits. Not checked: other orders of arrival")
    offline.text("plan", "--strict", cluster=THREE, given=sets(2, 3), status=1)
    sizes = [
        o.workload("Deployment", o.with_cpu(o.pod(name), cpu), n)
        for name, cpu, n in (("big", "8", 2), ("small", "1", 3))
    ]
    assert "other orders" in offline.verdict(THREE, *sizes)


def test_a_webhook_that_selects_the_pods_is_named(offline):
    rule = {"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]}
    hook = {"name": "sidecar.example.com", "rules": [rule], "objectSelector": {"matchLabels": {"mesh": "on"}}}
    cluster = [*THREE, INSTALLED | {"metadata": {"name": "mesh"}, "webhooks": [hook]}]
    assert offline.verdict(cluster, o.pod()) == "Everything fits."
    assert "sidecar.example.com" in offline.verdict(cluster, o.pod(labels={"mesh": "on"}))


def test_a_resource_that_dra_may_provide_is_not_checked(offline):
    pod = o.pod(containers=[o.container() | {"resources": {"limits": {"example.com/gpu": 1}}}])
    devices = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu"}}
    devices["spec"] = {"extendedResourceName": "example.com/gpu"}
    assert offline.verdict(THREE, pod, status=1) == "Not everything fits."
    assert "Not checked: example.com/gpu" in offline.verdict([*THREE, devices], pod)


def leaving(pod):
    pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    return pod


def test_a_terminating_pod_needs_a_place_if_its_controller_will_replace_it(offline):
    pods = [o.owned(o.worker(f"w-{n}", nodeName=f"n{n}")) for n in range(3)]
    cluster, drain = [*THREE, leaving(pods[0]), *pods[1:]], ("plan", "--without", "n0")
    assert offline.json(*drain, cluster=cluster, status=1)["workloads"][0]["placeable"] == 0
    assert offline.json(*drain, cluster=[*cluster, o.statefulset(o.worker("w"), 0)])["workloads"] == []
    assert offline.counts(cluster, o.statefulset(o.worker("w"), None)) == [(3, 3)]


def test_a_drain_says_which_caches_are_lost_and_which_workers_cannot_move(offline):
    volume = o.bound_claim("disk", "default", [{"matchExpressions": [o.is_in("kubernetes.io/hostname", "n1")]}])
    mounted = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "disk"}}]}
    pods = [o.owned(o.worker(f"w-{n}", nodeName=f"n{n}", **(mounted if n == 1 else {}))) for n in range(3)]
    settings = {"cluster": [*ZONES, *volume, *pods], "status": 1}
    result = offline.json("plan", "--without", "n0", "--without", "n1", **settings)
    assert result["cachesLost"] == [{"dataset": "default/data", "workers": 2, "of": 3}]
    assert [(each["pod"], "volume" in each["reason"]) for each in result["cannotMove"]] == [("default/w-1", True)]
    said = offline.text("plan", "--without", "n1", **settings)
    assert "default/data: 1 of 3 worker(s)" in said and "Workers that cannot move: 1" in said


@pytest.mark.parametrize("route", ["binding", "resource"])
def test_in_observe_mode_nothing_is_advertised_and_the_reports_say_so(offline, route):
    settings = {
        "cluster": [*THREE, o.pod("waits", mbps=100)],
        "config": {"placement": {"route": route, "mode": "observe"}},
    }
    assert "In observe mode Berth advertises no" in offline.text("plan", given=[o.pod(mbps=100)], status=1, **settings)
    assert "In observe mode Berth advertises no" in offline.json("explain", "waits", **settings)["conclusion"]
    assert offline.json("status", status=1, **settings)["conditions"][0].startswith("nothing_advertised")


def test_with_no_replica_running_no_worker_fits_and_status_is_an_error(offline):
    unadvertised = {"network": {"advertise": False}}
    assert offline.json("status", cluster=[*THREE, INSTALLED, RUNNING], config=unadvertised)["state"] == "Ready"
    for gone in ([], [leaving(copy.deepcopy(RUNNING))]):
        cluster = [*THREE, INSTALLED, o.worker("waits"), *gone]
        assert offline.json("status", cluster=cluster, status=1)["state"] == "Error"
        assert offline.counts(cluster, o.worker(), o.pod(), status=1) == [(1, 0), (1, 1)]
        assert "no worker or bandwidth pod is created or bound now" in offline.text("explain", "waits", cluster=cluster)


def test_a_running_berth_that_has_advertised_nothing_is_an_error(offline):
    settings = {"cluster": [*THREE, INSTALLED, RUNNING], "config": BINDING, "status": 1}
    assert "nothing_advertised" in offline.text("status", **settings)
    assert "has not advertised" in offline.text("plan", given=[o.pod(mbps=100)], **settings)
    assert offline.verdict(THREE, o.pod(mbps=100), config=BINDING) == "Everything fits."  # Before it is installed.


def test_a_dead_node_under_a_worker_is_named_with_what_to_do(offline):
    dead = o.node("dead")
    dead["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    cluster = [dead, o.owned(o.worker("w-0", nodeName="dead"))]
    for said in (offline.text("status", cluster=cluster, status=1), offline.text("explain", "w-0", cluster=cluster)):
        assert "not ready" in said and "If dead will not come back" in said
    assert "nodes that are not ready" in offline.verdict(cluster, o.statefulset(o.worker("w")))


def test_audit_passes_if_the_only_remedy_is_to_do_nothing(offline):
    (finding,) = offline.json("audit", cluster=[*THREE, o.worker(nodeName="n0")])["findings"]
    assert (finding["kind"], finding["needsAction"]) == ("missed_webhook", False)


@pytest.mark.parametrize("route", ["binding", "resource"])
def test_impact_finds_no_change_in_pods_that_named_their_node(offline, route):
    config = {"placement": {"route": route}}
    pods = [
        mutated(pod, THREE, config) for pod in (o.worker(mode="Shared", nodeName="n0"), o.pod(mbps=10, nodeName="n1"))
    ]
    assert offline.json("impact", cluster=THREE + pods, config=config)["rules"] == []


def test_status_says_when_replicas_or_agents_differ(tmp_path):
    def own(name, component, version, tag):
        labels = {
            f"app.kubernetes.io/{key}": value
            for key, value in {"name": "berth", "component": component, "version": version}.items()
        }
        pod = o.pod(
            name, "berth-system", labels=labels, containers=[{"name": "berth", "image": f"example.test/berth:{tag}"}]
        )
        return pod | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}

    def said(*pods):
        (path := tmp_path / "cluster.json").write_text(json.dumps([o.node("node-0"), *pods]))
        return berth("status", "--objects", path).stdout

    alike = own("a", "server", "0.3.0", "0.3.0"), own("b", "server", "0.3.0", "0.3.0")
    assert "Version: 0.3.0\n" in said(*alike) and "differ" not in said(*alike, own("c", "agent", "0.3.0", "0.3.0"))
    assert "1 agent(s) of chart 0.1.0" in said(*alike, own("c", "agent", "0.1.0", "0.1.0"))
    assert "1 replica(s) of chart 0.3.0 with image example.test/berth:mine" in said(
        *alike, own("c", "server", "0.3.0", "mine")
    )


def test_what_a_tenant_makes_to_look_like_berths_is_ignored(offline):
    def with_forgeries_in(namespace):
        claim = lease("n0") | {"metadata": lease("n0")["metadata"] | {"namespace": namespace}}
        claim["metadata"]["annotations"] = {"berth.dev/claims": "{"}
        return [*THREE, INSTALLED, RUNNING, claim]

    unadvertised = {"network": {"advertise": False}}
    assert offline.json("status", cluster=with_forgeries_in("tenant"), config=unadvertised)["state"] == "Ready"
    assert offline.counts(with_forgeries_in("tenant"), o.statefulset(o.worker(), 3)) == [(3, 3)]
    assert "unreadable_claim" in offline.text("status", cluster=with_forgeries_in("berth-system"), status=1)
    unknown = berth("status", "--objects", "-", stdin=json.dumps([*THREE, with_forgeries_in("elsewhere")[-1]]).encode())
    assert unknown.returncode == 0 and '"elsewhere" are ignored. If Berth runs there' in unknown.stderr
    imitation = RUNNING | {"metadata": o.meta("berth", "tenant", SERVER)}
    assert "has no pod" in offline.text("status", cluster=[*THREE, INSTALLED, imitation], config=unadvertised, status=1)


def test_a_shared_node_is_an_error_only_for_the_namespaces_that_are_on_it(offline):
    cluster = [*THREE, *(o.worker(name, "one", nodeName="n0") for name in "ab"), o.worker("c", "two", nodeName="n1")]
    for flags, status in (((), 1), (("-n", "one"), 1), (("-n", "two"), 0)):
        assert ("shared_node:" in offline.text("status", *flags, cluster=cluster, status=status)) == status


def test_a_drained_nodes_zone_still_counts_for_spread(offline):
    def web(**policy):
        spread = [o.spread("web", **policy)]
        pods = (
            o.pod(f"web-{n}", labels={"app": "web"}, nodeName=f"n{n}", topologySpreadConstraints=spread) for n in (0, 5)
        )
        return [*ZONES[:2], ZONES[5], *map(o.owned, pods)]

    assert "Not everything fits." in offline.text("plan", "--without=n5", cluster=web(), status=1)
    assert "Everything fits." in offline.text("plan", "--without=n5", cluster=web(nodeTaintsPolicy="Honor"))


def test_another_workload_can_take_the_quota_that_a_rollout_needs(offline):
    newer = o.workload("Deployment", o.pod("web", containers=[o.container(mbps=9000, image="app:2")]), 3)
    for pods, verdict in ((4, "other orders of arrival"), (5, "Everything fits.")):
        assert verdict in offline.verdict([*ZONES, *deployed(3), o.quota({"pods": pods})], newer, o.pod())


def test_a_quota_that_counts_more_than_is_in_use_is_named(offline):
    lagging = o.quota({"requests.cpu": "4"}) | {"status": {"used": {"requests.cpu": "4"}}}
    assert "counts more requests.cpu than is in use" in offline.verdict(
        [*THREE, lagging], o.with_cpu(o.pod(), "1"), status=1
    )


def test_a_bind_in_flight_shows_only_for_its_own_namespace(offline):
    claim = lease("n0", [o.worker(namespace="one")])
    for namespace, state in (("one", "Working"), ("two", "Ready")):
        assert offline.json("status", "-n", namespace, cluster=[*THREE, claim])["state"] == state
