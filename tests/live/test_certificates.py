"""Berth's own CA in a Secret, and what kube-scheduler rereads."""

import base64
import ssl

from tests.harness import objects as o
from tests.harness.processes import until

SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": o.meta("berth-tls", "berth-system")}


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
