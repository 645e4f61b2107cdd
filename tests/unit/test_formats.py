"""What a release stored opens whole in every later one. Add to these samples; never change one."""

import json
from datetime import UTC, datetime

from tests.harness import objects as o
from tests.harness.offline import config_of, undone
from tests.harness.processes import ROOT
from webhook.cluster.nodes import read_node
from webhook.cluster.pods import read_pod
from webhook.domain.allowed import read_allowed, write_allowed
from webhook.domain.claims import node_of, read_claim
from webhook.domain.datasets import Placement
from webhook.domain.delivery import read_report, write_report
from webhook.domain.traffic import read_traffic, write_traffic
from webhook.pki.identity import Identity
from webhook.pki.issue import renew
from webhook.repair.lock import Lock
from webhook.returning.marks import marks_to_remove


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
        (),
    )


def test_ceiling_and_advertised_format_1():
    text = '{"v":1,"mbps":13000,"seen":"8812"}'
    lease = {
        "metadata": o.meta(
            "berth-node-n1", annotations={"berth.dev/claims": '{"v":1,"pods":[]}', "berth.dev/ceiling": text}
        )
    }
    assert read_claim("n1", lease).limit == (13000, ())
    lease["metadata"]["annotations"]["berth.dev/ceiling"] = '{"v":1,"mbps":13000,"seen":"8812","largest":[9000,9000,0]}'
    assert read_claim("n1", lease).limit == (13000, (9000, 9000, 0))
    assert read_node({"metadata": o.meta("n1", annotations={"berth.dev/advertised": text})}).advertised == 13000


def test_allocation_format_1():
    notes = {"berth.dev/allocation": '{"v":1,"nic":"ns/eth1","mbps":5,"attributes":{}}', o.MAIN: "renamed"}
    pod = read_pod(o.pod(mbps=5, annotations=notes, nodeName="n"), config_of())
    assert (pod.nic, pod.demand.mbps) == ("ns/eth1", 5)


def test_applied_format_1():
    sample = json.loads((ROOT / "tests" / "stored" / "applied-1.json").read_text())
    assert undone(sample["stored"]) == sample["original"]


def test_departed_format_1():
    text = '{"v":1,"pods":[{"namespace":"ml","name":"w-0","uid":"u","owner":"apps/v1","mode":"Shared","mbps":5,"nic":"eth0","left":1798200000.5,"until":1798200060.5}]}'
    notes = {"berth.dev/claims": '{"v":1,"pods":[]}', "berth.dev/departed": text}
    assert read_claim("n1", {"metadata": o.meta("berth-node-n1", annotations=notes)}).departures == (
        ("ml", "w-0", "u", "apps/v1", 0, Placement.SHARED, 5, "eth0", 1798200000.5, 1798200060.5, 0, False, (), 0),
    )


def test_secret_format_1():
    """Its keys were made for this sample, and protect nothing."""
    files = {key: text.encode() for key, text in json.loads((ROOT / "tests/stored/secret-1.json").read_text()).items()}
    assert renew(files, ["berth.berth-system.svc"], datetime(2026, 2, 1, tzinfo=UTC)) == files
    assert Identity().load(files)


def test_the_nic_affinity_of_stored_pods():
    assert read_pod(o.pod(mbps=8000, affinity=o.stored_nic_affinity(8000)), config_of()).nic_rule.rules_out(
        {"berth.dev/largest-nic": "4500"}, 8000
    )


def test_allowed_format_1():
    text = '{"v":1,"pods":[{"uid":"u","requests":{"cpu":2000,"pods":1},"time":1798200000.5}]}'
    assert read_allowed(text) == (("u", (("cpu", 2000), ("pods", 1)), 1798200000.5),)
    assert write_allowed(read_allowed(text)) == text
    assert read_allowed(text.replace('"v":1', '"v":2')) == read_allowed("{") == ()


def test_marks_format_1():
    theirs, ours = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"
    notes = {theirs: "true", ours: "true", "berth.dev/protected": f'{{"v":1,"annotations":["{ours}"]}}'}
    node = read_node({"metadata": o.meta("n1", annotations=notes)})
    assert marks_to_remove(node) == {ours: None, "berth.dev/protected": None}


REPORT_1 = '{"boot":"b","nics":{"eth0":{"mbps":97.0}},"pods":{"u":{"capped":true,"mbps":60,"nic":"eth0"}},"v":1}'


def test_the_agents_report_format_1():
    assert (
        write_report(read_report({"metadata": o.meta("n1", annotations={"berth.dev/enforcement": REPORT_1})}))
        == REPORT_1
    )


def test_repairs_lock_format_1():
    """Another run only compares its text, so this shows that the two would write the same."""
    lock = Lock(None)
    assert lock._next_value() == '{"v":1,"holder":"HOLDER","renewals":1}'.replace("HOLDER", lock._holder)


def test_usage_format_1():
    text = '{"v":1,"time":1798200000,"idle":false,"shaped":true,"links":[["eth0",100,9.5,1.0,2]],"pods":[["ml/w",60,9.5,null,70.0,null,0]]}'
    traffic = read_traffic({"metadata": o.meta("berth-usage-n1", annotations={"berth.dev/usage": text})})
    assert traffic["pods"][0].peak_sent == 70 and write_traffic(traffic) == text
