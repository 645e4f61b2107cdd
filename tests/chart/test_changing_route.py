"""The steps in docs/operating.md for changing the route, and for removing Berth from the route `binding`."""

import json

from tests.harness import objects as o
from tests.harness.checker import Checker, annotation, node_of
from tests.harness.processes import until
from tests.harness.site import install_on_the_binding_route


def test_changing_route_either_way_and_removing_strand_no_pod(bare_site):
    site, plane = bare_site, bare_site.plane
    install_on_the_binding_route(site, replicas=1, scheduler={"replicas": 1})
    nics = {}

    def add_node(pool):
        plane.create(o.node(pool, [o.nic()], {"pool": pool}))
        nics[pool] = {"eth0": 9000}

    def wanting(pool):
        return o.worker(pool, mbps=8000, nodeSelector={"pool": pool})

    def route_of(pod):
        return "schedulerName" if pod["spec"]["schedulerName"] == "berth" else "binding"

    with Checker(plane, nics) as checker:
        for old, new in (("binding", "schedulerName"), ("schedulerName", "binding")):
            early, late, fresh = (f"{stem}-{new.lower()}" for stem in ("early", "late", "fresh"))
            bare = plane.create(wanting(early))
            plane.create(o.statefulset(wanting(late)))
            managed = until(lambda name=late: plane.get(o.pod(f"{name}-0")))
            assert route_of(bare) == route_of(managed) == old

            site.follow("Changing the route", 0, f"old={old} new={new}\n")
            site.settle()
            add_node(early)
            add_node(fresh)
            placed = [site.placed(bare), site.placed(plane.create(wanting(fresh)))]
            assert [(route_of(pod), annotation(pod, o.Q + "nic_name")) for pod in placed] == [
                (old, "eth0"),
                (new, "eth0"),
            ]

            site.follow("Changing the route", 1, f"old={old} new={new}\n")
            site.settle()
            assert bool(site.kubelet.ready("scheduler")) == (new == "schedulerName")
            add_node(late)
            assert route_of(until(lambda pod=managed: (now := plane.get(pod)) and node_of(now) and now)) == new
    assert not checker.violations

    waiting = plane.create(o.worker("waiting", nodeSelector={"pool": "last"}))
    # The scheduler that was removed has lost its rights while it shut down.
    assert {user.rpartition(":")[2] for user, _, _ in site.forbidden()} <= {"berth-scheduler"}
    site.follow("Removing")
    add_node("last")
    site.placed(waiting)
    for node in plane.items("/api/v1/nodes"):
        node["metadata"].pop("managedFields")
        node["metadata"].get("annotations", {}).pop("berth.dev/nics", None)
        assert "berth.dev" not in json.dumps(node) and o.BANDWIDTH not in json.dumps(node)
    assert not plane.items("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies")


def test_on_an_extender_route_the_binding_webhook_covers_other_schedulers(bare_site):
    site, plane = bare_site, bare_site.plane
    install_on_the_binding_route(
        site, replicas=1, scheduler={"replicas": 1}, config={"placement": {"bindingWebhook": True}}
    )
    nics = {node: {"eth0": 9000} for node in site.nodes(6, nics=[o.nic()])}
    with Checker(plane, nics) as checker:
        pods = plane.create_all([o.worker(f"w-{n}", mbps=10, schedulerName=["", "second"][n % 2]) for n in range(6)])
        pods = [site.placed(pod) for pod in pods]
    assert not checker.violations
    assert [pod["spec"]["schedulerName"] for pod in pods] == ["berth", "second"] * 3
    assert site.webhook_calls()["binding"] >= 3
    assert not site.forbidden()
