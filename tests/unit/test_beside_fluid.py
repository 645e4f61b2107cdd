"""Berth neither repeats nor contradicts what Fluid wrote, and never refuses its own values."""

import copy

import pytest

from tests.harness import objects as o
from tests.harness.offline import admit, affinity, annotations, cache_of, codes, mutated, node_terms, template
from tests.harness.shared import shared
from webhook.domain.datasets import Placement

FUSE = {"weight": 100, "preference": {"matchExpressions": [o.is_in("fluid.io/f-default-data", "true")]}}
FLUIDS_WEBHOOK = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "MutatingWebhookConfiguration",
    "metadata": {"name": "fluid-pod-admission-webhook"},
    "webhooks": [{"name": "fuse.serverful.fluid.io"}],
}


def zone(name):
    return [{"matchExpressions": [o.is_in("zone", name)]}]


def recorded(name):
    request = shared(f"cases/fluid-reviews/{name}.json")
    return request.get("request", request)


def test_locality_is_left_to_fluids_webhook_where_that_is_installed():
    cluster = [o.pvc(), o.dataset()]
    assert affinity(mutated(o.application("data"), cluster))
    assert not affinity(mutated(o.application("data"), [*cluster, FLUIDS_WEBHOOK]))


def test_terms_that_fluid_added_twice_are_kept_once():
    near = {"weight": 100, "preference": {"matchExpressions": [o.is_in("fluid.io/s-default-data", "true")]}}
    pod = o.application("data", affinity={"nodeAffinity": {o.PREFERRED: [near, near]}})
    once = mutated(pod, [o.pvc(), o.dataset(), FLUIDS_WEBHOOK])
    assert affinity(once)["nodeAffinity"][o.PREFERRED] == [near]
    assert not admit(once, [o.pvc(), o.dataset(), FLUIDS_WEBHOOK]).patch


def test_a_zone_that_fluid_copied_is_not_combined_with_the_datasets_new_one():
    near = {o.REQUIRED: {"nodeSelectorTerms": zone("b")}, o.PREFERRED: [FUSE]}
    worker = o.worker(affinity={"nodeAffinity": near, "podAntiAffinity": {o.REQUIRED: [o.FLUID_TERM]}})
    verdict = admit(worker, [o.dataset(terms=zone("c"))])
    assert node_terms(verdict.result) == zone("b") and "has changed since Fluid copied it" in verdict.warnings[0]


@pytest.mark.parametrize("guard", [["*"], ["infra"]])
def test_an_in_place_update_may_copy_berths_class_id_from_the_template(guard):
    def config(class_id):
        return {"qos": {"classIdNamespaces": guard, "rules": [{"classId": class_id}]}}

    pod = mutated(o.worker(), config=config(1))
    updated = copy.deepcopy(pod)
    annotations(updated).update(annotations(mutated(o.statefulset(o.worker()), config=config(2))))
    assert annotations(updated)[o.Q + "netcls_id"] == "2"
    assert codes(admit(updated, config=config(2), stored=pod)) == []
    outdated = annotations(mutated(updated, config=config(5), stored=pod))
    assert outdated[o.Q + "netcls_id"] == outdated[o.K + "net_class_id"] == ("2" if guard == ["*"] else "1")
    annotations(updated)[o.Q + "netcls_id"] = "3"
    assert "allocation_fixed" in codes(admit(updated, config=config(2), stored=pod))


def test_the_recorded_in_place_update_is_allowed():
    request = recorded("pod-inplace-update-refused")
    for config, class_id in (({"network": {"classIdSharedCores": 7}}, "7"), ({}, "0")):
        assert annotations(mutated(request["object"], (), config, request["oldObject"]))[o.Q + "netcls_id"] == class_id


def test_an_update_that_could_be_in_place_stays_so():
    stored = o.statefulset(o.worker(affinity={"podAntiAffinity": {o.REQUIRED: [o.FLUID_TERM]}}))
    stored["apiVersion"] = "apps.kruise.io/v1beta1"
    new = copy.deepcopy(stored)
    template(new)["spec"]["containers"][0]["image"] = "example.com/app:2"
    assert template(mutated(new, stored=stored))["spec"] == template(new)["spec"]
    template(new)["spec"]["containers"][0]["args"] = ["this recreates the pods anyway"]
    assert affinity(mutated(new, stored=stored))["podAntiAffinity"][o.REQUIRED] == [o.WIDE_TERM]


def test_the_recorded_first_image_change_keeps_its_affinity():
    request = recorded("cache-old-cx-worker-3-update")
    result = mutated(request["object"], stored=request["oldObject"])
    assert affinity(result) == affinity(request["oldObject"])
    assert template(result)["spec"]["containers"] == template(request["object"])["spec"]["containers"]


def test_an_unlabelled_worker_has_its_datasets_placement():
    worker = o.worker(mode=None)
    assert cache_of([o.dataset(mode="Shared")]).read_pod(worker).demand.placement is Placement.SHARED
    assert cache_of().read_pod(worker).demand.placement is Placement.EXCLUSIVE


@pytest.mark.parametrize("name", ["fluid-fuse-0", "fluid-fuse-1", "fluid-fuse-12", "fluid-file-prefetcher"])
def test_fluids_injected_containers_are_sidecars(name):
    assert annotations(mutated(o.pod(containers=[o.container(name), o.container(mbps=5)])))[o.MAIN] == "main"


@pytest.mark.parametrize(
    ("before", "after"),
    [(zone("a"), zone("b")), (None, zone("b")), (zone("a"), None), (zone("a"), zone("a") + zone("b"))],
)
def test_affinity_that_berth_copied_in_fluids_place_stays_for_pods_and_through_an_update(before, after):
    workers = o.statefulset(o.worker())
    workers["metadata"]["ownerReferences"] = [{"apiVersion": "data.fluid.io/v1alpha1", "kind": "AlluxioRuntime"}]
    stored, cluster = mutated(workers, [o.dataset(terms=before)]), [o.dataset(terms=after)]
    pod = mutated({"apiVersion": "v1", "kind": "Pod", **template(stored)}, cluster)
    assert affinity(pod) == affinity(stored) and not admit(pod, cluster).patch
    update = copy.deepcopy(stored)
    template(update)["spec"]["containers"][0]["image"] = "example.com/app:2"
    assert affinity(mutated(update, cluster, stored=stored)) == affinity(stored)
