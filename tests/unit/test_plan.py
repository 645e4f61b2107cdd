"""`plan` and `explain` on snapshots. tests/live/test_model.py compares the model with the real scheduler."""

import pytest

from tests.harness import objects as o
from tests.harness.offline import admitted, mutated, report_of
from webhook.domain.errors import BadInput
from webhook.domain.resources import pod_requests
from webhook.reports.explain import explain
from webhook.reports.plan import nodes_named, plan_report

IN_POOL = {"nodeSelector": {"pool": "cache"}, "tolerations": [{"key": "cache", "operator": "Exists"}]}
TAINTED = {"spec": {"taints": [{"key": "cache", "effect": "NoSchedule"}]}}
POOLS = [o.node(f"cache-{n}", [o.nic()], {"pool": "cache", "zone": f"z{n % 2}"}, "8") | TAINTED for n in range(3)]
POOLS += [o.node(f"general-{n}", labels={"zone": "z2"}) for n in range(5)]


def planned(cluster, *manifests, without=(), config=None):
    report = report_of(cluster, config)
    given = [admitted(report, manifest) for manifest in manifests]
    return plan_report(report, given, nodes_named(report.model, without))


def counts(result):
    return [(each["replicas"], each["placeable"], each["moreNodes"]) for each in result["workloads"]]


def workers(replicas, name="w", cpu="1", **more):
    return o.statefulset(o.with_cpu(o.worker(name, **IN_POOL | more), cpu), replicas)


def running(count, name="w", cpu="1", **more):
    pods = (o.with_cpu(o.worker(f"{name}-{n}", nodeName=f"cache-{n}", **IN_POOL | more), cpu) for n in range(count))
    return list(map(o.owned, pods))


def test_it_says_what_fits_what_stops_the_rest_and_which_nodes_to_add():
    result = planned(POOLS, workers(8))
    (found,) = result["workloads"]
    assert (result["fits"], counts(result), found["like"]) == (False, [(8, 3, 5)], [{"node": "cache-0", "count": 5}])
    assert [each["nodes"] for each in found["reasons"]] == [5, 3]
    assert (
        "Of 8 replicas, 3 would fit" in explain(admitted(report := report_of(POOLS), workers(8)), report)["conclusion"]
    )


def test_a_new_node_has_the_daemonset_pods_of_the_one_that_it_is_like():
    agents = [o.owned(o.with_cpu(o.pod(f"agent-{n}", nodeName=f"cache-{n}"), "2"), "DaemonSet") for n in range(3)]
    assert counts(planned(POOLS + agents, workers(10, cpu="4", mode="Shared"))) == [(10, 3, 7)]
    assert counts(planned(POOLS, workers(10, cpu="4", mode="Shared"))) == [(10, 6, 2)]


def test_no_number_of_nodes_helps_a_pod_that_is_too_large_or_out_of_zones():
    apart = {"podAntiAffinity": {o.REQUIRED: [{"labelSelector": {"matchLabels": {"app": "w"}}, "topologyKey": "zone"}]}}
    assert counts(planned(POOLS, workers(1, cpu="9"))) == [(1, 0, None)]
    assert counts(planned(POOLS, workers(3, affinity=apart))) == [(3, 2, None)]


def test_workloads_share_the_room_and_the_new_nodes():
    assert counts(planned(POOLS, workers(2, "a"), workers(2, "b"))) == [(2, 2, 0), (2, 1, 1)]
    both = [workers(2, name, "4", mode="Shared") for name in "ab"]
    assert counts(planned(POOLS + running(3, "old"), *both)) == [(2, 0, 1), (2, 0, 1)]


def test_for_a_workload_that_exists_it_plans_the_difference():
    cluster = POOLS + running(3)
    assert counts(planned(cluster, workers(3))) == [(3, 3, 0)]
    assert counts(planned(cluster, workers(None))) == [(3, 3, 0)]
    assert counts(planned(cluster, workers(5))) == [(5, 3, 2)]
    assert counts(planned(cluster, workers(1), workers(2, "other"))) == [(1, 1, 0), (2, 2, 0)]
    assert counts(planned(cluster, workers(3, cpu="8"))) == [(3, 3, 0)]
    assert counts(planned(cluster, workers(3, cpu="9"))) == [(3, 0, None)]


def test_a_deployments_pods_are_found_through_their_replicaset():
    pod = o.with_cpu(o.pod("web-abc-x", labels={"pod-template-hash": "abc"}, nodeName="n"), "5")
    cluster = [o.node("n", cpu="8"), o.owned(pod, "ReplicaSet")]
    assert counts(planned(cluster, o.workload("Deployment", o.with_cpu(o.pod("web"), "5"), 2))) == [(2, 1, 1)]


def test_each_kind_has_its_own_number_of_pods():
    pod = o.with_cpu(o.pod(), "40")
    assert counts(planned(POOLS, o.workload("CronJob", pod, 7))) == [(7, 5, 2)]
    assert counts(planned(POOLS, o.workload("Job", pod))) == counts(planned(POOLS, pod)) == [(1, 1, 0)]
    busy = o.with_cpu(o.pod("busy", nodeName="general-0"), "30")
    assert counts(planned([*POOLS, busy], o.workload("DaemonSet", pod))) == [(5, 4, None)]


def test_a_replica_follows_the_volume_that_its_claim_template_left():
    workload = workers(2)
    workload["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "disk"}}]
    on_first = o.bound_claim(
        "disk-w-1", "default", [{"matchExpressions": [o.is_in("kubernetes.io/hostname", "cache-0")]}]
    )
    assert counts(planned(POOLS + on_first, workload)) == [(2, 2, 0)]
    assert counts(planned(POOLS + on_first + running(1, "other"), workload)) == [(2, 1, None)]


def test_without_answers_whether_nodes_can_be_drained():
    cluster = [*POOLS, *running(2), o.owned(o.pod("agent-0", nodeName="cache-0"), "DaemonSet")]
    assert counts(planned(cluster, without=["cache-0"])) == [(1, 1, 0)]
    assert counts(planned(cluster, without=["zone in (z0)"])) == [(1, 0, 1)]
    assert counts(planned(cluster, workers(3), without=["cache-0"])) == [(3, 2, 1)]
    for text, said in (("cache0", "did you mean cache-0"), ("zone=z9", "no node has the labels")):
        with pytest.raises(BadInput, match=said):
            planned(cluster, without=[text])


def test_pods_that_must_be_together_are_counted_for_the_schedulers_worst_first_choice():
    together = {"podAffinity": {o.REQUIRED: [{"labelSelector": {"matchLabels": {"app": "w"}}, "topologyKey": "zone"}]}}
    (found,) = planned(POOLS, workers(2, affinity=together))["workloads"]
    assert (found["placeable"], found["like"]) == (1, [{"node": "cache-1", "count": 1}])
    assert "worst choice" in found["notChecked"][0]


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"topologySpreadConstraints": [o.spread("w", "zone"), o.spread("w", "pool")]}, "overlapping topology"),
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"runtimeClassName": "kata"}, "RuntimeClass"),
        ({"schedulerName": "volcano"}, "volcano"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "new"}}]}, "no known bound volume"),
    ],
)
def test_a_constraint_that_is_not_modelled_is_named(spec, named):
    report = report_of(POOLS)
    assert named in planned(POOLS, workers(1, **spec))["workloads"][0]["notChecked"][0]
    assert named in explain(admitted(report, workers(1, **spec)), report)["notChecked"][0]
    assert planned(POOLS, workers(1))["workloads"][0]["notChecked"] == []


def test_a_workload_that_berth_refuses_does_not_fit():
    result = planned(POOLS, workers(1), config={"placement": {"namespaces": ["other"]}})
    assert not result["fits"] and result["workloads"][0]["refusals"]


def test_pod_level_requests_and_a_resize_in_progress_count():
    pod = o.with_cpu(o.pod(resources={"limits": {"cpu": "4", "memory": "1Ki"}}), "1")
    assert pod_requests(pod) == {"cpu": 1000, "memory": 1024, "pods": 1}
    pod["status"] = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}
    assert pod_requests(pod)["cpu"] == 2000
    pod["spec"]["resources"]["requests"] = {"cpu": "3"}
    assert pod_requests(pod)["cpu"] == 3000


def reasons(cluster, pod, config=None):
    report = report_of(cluster, config)
    result = explain(admitted(report, pod), report)
    return {group["reason"]: group["byBerth"] for group in result["refused"]}, result["conclusion"]


def test_explain_blames_berth_for_what_berth_added_and_not_for_the_rest():
    dataset = o.dataset(terms=[{"matchExpressions": [o.is_in("zone", "z9")]}])
    found, conclusion = reasons([*POOLS, dataset], o.worker(**IN_POOL))
    assert found == {
        "it does not match the pod's node affinity, as Berth changed it": True,
        "it does not match the pod's node selector": False,
    }
    assert "because of Berth" in conclusion
    assert "not Berth's" in reasons(POOLS, o.with_cpu(o.worker(**IN_POOL), "9"))[1]


def test_explain_names_berths_anti_affinity_where_only_that_applies():
    neighbour = mutated(o.worker("first", "other"))
    neighbour["spec"]["nodeName"] = "n"
    found, conclusion = reasons([o.node("n"), neighbour], o.worker(), {"placement": {"route": "none"}})
    assert found == {"the anti-affinity term that Berth adds to workers keeps the pod away": True}
    assert "because of Berth" in conclusion
