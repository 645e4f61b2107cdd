"""Berth's own CA in a Secret, and what kube-scheduler rereads."""

import base64
import shutil
import ssl

from tests.harness import objects as o
from tests.harness.berth import generate_certs
from tests.harness.processes import until

SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": o.meta("berth-tls", "default")}


def served(server):
    return ssl.get_server_certificate(("127.0.0.1", server.admission))


def stored(plane, name):
    return base64.b64decode(plane.get(SECRET).get("data", {}).get(name, "")).decode()


def test_replicas_that_start_together_agree_on_one_ca_and_put_it_back(rig):
    plane = rig.plane
    servers = rig.replicas(3, certs=None)
    assert {served(server) for server in servers} == {stored(plane, "tls.crt")}
    assert plane.get(SECRET)["metadata"]["annotations"] == {"berth.dev/format": "1"}
    ca = stored(plane, "ca.crt")
    plane.patch(SECRET, {"data": None})
    assert until(lambda: stored(plane, "ca.crt")) == ca

    key = stored(plane, "ca.key")
    plane.patch(SECRET, {"stringData": {"ca.key": "damaged"}})
    until(lambda: stored(plane, "ca.key") != "damaged")
    assert (stored(plane, "ca.crt"), stored(plane, "ca.key")) == (ca, key)

    before = plane.patch(SECRET, {"metadata": {"annotations": {"berth.dev/format": "2", "berth.dev/renew": "now"}}})
    assert served(rig.berth(certs=None)) == stored(plane, "tls.crt")
    assert plane.get(SECRET) == before, "a newer format is served, and never written"


def test_a_secret_that_is_somebody_elses_is_left_alone(rig):
    before = rig.plane.create({**SECRET, "stringData": {"tls.key": "mine"}})
    server = rig.launch(certs=None)
    server.wait_for(lambda: "was not made by Berth" in server.output(), "a complaint")
    assert rig.plane.get(SECRET) == before and server.probe("/readyz").status == 503


def test_kube_scheduler_rereads_its_client_certificate_but_not_its_ca(rig):
    theirs, ours, other = rig.dir / "scheduler", rig.dir / "server", generate_certs(rig.dir / "other")
    for folder in (theirs, ours):
        shutil.copytree(rig.certs, folder)
    rig.certs = theirs
    rig.nodes(1)
    server = rig.berth(certs=ours)
    rig.scheduler(server)

    def create(name, **changes):
        for folder, names in changes.items():
            for file in names:
                shutil.copy(other / file, rig.dir / folder / file)
        server.kill()  # So that the scheduler must connect anew.
        server.start()
        server.ready()
        return rig.plane.create(o.routed(o.worker(name, mode="Shared")))

    rig.placed(create("before"))
    rig.placed(create("new-client", server=["ca.crt"], scheduler=["client.crt", "client.key"]))
    rig.refused(create("new-ca", server=["tls.crt", "tls.key"], scheduler=["ca.crt"]), "unknown authority")
