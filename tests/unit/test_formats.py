"""What a release stored opens whole in every later one. Add to these samples; never change one."""

import json

from tests.harness import objects as o
from tests.harness.offline import config_of, undone
from tests.harness.processes import ROOT
from webhook.cluster.nodes import read_node
from webhook.cluster.pods import read_pod
from webhook.domain.claims import node_of, read_claim
from webhook.domain.datasets import Placement


def test_claims_format_1():
    text = '{"v":1,"pods":[{"uid":"u","version":"7","namespace":"ml","name":"w","mode":"Shared","mbps":5,"nic":"ns/eth1"}]}'
    lease = {"metadata": o.meta("berth-node-n1", annotations={"berth.dev/claims": text})}
    assert read_claim(node_of(lease), lease) == (
        "n1",
        "",
        "",
        (("u", "7", "ml", "w", Placement.SHARED, 5, "ns/eth1", False, "", 0),),
        "",
        False,
        None,
        (),
    )


def test_ceiling_and_advertised_format_1():
    text = '{"v":1,"mbps":13000,"seen":"8812"}'
    lease = {
        "metadata": o.meta(
            "berth-node-n1", annotations={"berth.dev/claims": '{"v":1,"pods":[]}', "berth.dev/ceiling": text}
        )
    }
    assert read_claim("n1", lease).ceiling == (13000, ())
    lease["metadata"]["annotations"]["berth.dev/ceiling"] = '{"v":1,"mbps":13000,"seen":"8812","largest":[9000,9000,0]}'
    assert read_claim("n1", lease).ceiling == (13000, (9000, 9000, 0))
    assert read_node({"metadata": o.meta("n1", annotations={"berth.dev/advertised": text})}).advertised == 13000


def test_allocation_format_1():
    notes = {"berth.dev/allocation": '{"v":1,"nic":"ns/eth1","mbps":5,"attributes":{}}', o.MAIN: "renamed"}
    pod = read_pod(o.pod(mbps=5, annotations=notes, nodeName="n"), config_of())
    assert (pod.nic, pod.demand.mbps) == ("ns/eth1", 5)


def test_applied_format_1():
    sample = json.loads((ROOT / "tests" / "stored" / "applied-1.json").read_text())
    assert undone(sample["stored"]) == sample["original"]
