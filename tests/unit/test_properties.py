"""Guarantees 4, 5 and 6, over generated pods, workloads and configs."""

import copy
import json
import re

import pytest
from hypothesis import Phase, assume, example, given, settings
from hypothesis import strategies as st

from tests.harness import objects as o
from tests.harness.objects import APPLIED, PLACEMENT, REQUIRED
from tests.harness.offline import admit, annotations, template, undone
from tests.unit.strategies import CLUSTER, configs, damaged, pods, workloads
from webhook.admission import mutate
from webhook.admission.record import Undone

TEMPLATE_PATHS = r"/metadata/(annotations|labels)(/[^/]+)?|/spec/affinity(/(nodeAffinity|podAntiAffinity).*)?"
POD_PATHS = (
    rf"{TEMPLATE_PATHS}|/spec/(nodeSelector|tolerations|imagePullSecrets)(/[^/]+)?"
    r"|/spec/containers/\d/(image|imagePullPolicy|resources(/(limits|requests)(/berth.dev~1placement)?)?)"
)


def admitted(obj, config, stored=None):
    verdict = admit(obj, CLUSTER, config, stored)
    assume(not verdict.refusals)
    return verdict


@given(pods | workloads, configs)
def test_a_patch_touches_only_what_berth_owns(obj, config):
    verdict = admitted(obj, config)
    allowed = POD_PATHS if obj["kind"] == "Pod" else f"/spec/template({TEMPLATE_PATHS})"
    for operation in verdict.patch:
        assert re.fullmatch(allowed, operation["path"]), operation
    before, after = template(obj)["metadata"]["labels"], template(verdict.result)["metadata"]["labels"]
    assert before.items() <= after.items()
    assert after.keys() - before.keys() <= {
        PLACEMENT,
        "berth.dev/inject",
        *["berth.dev/claim"] * (obj["kind"] == "Pod"),
    }
    assert annotations(verdict.result).get("a/b~c") == annotations(obj).get("a/b~c")


@given(pods | workloads, configs)
def test_a_second_pass_changes_nothing(obj, config):
    again = admit(admitted(obj, config).result, CLUSTER, config)
    assert (again.patch, again.refusals) == ([], ())


@given(pods | workloads, configs)
def test_undo_gives_the_original(obj, config):
    assert undone(admitted(obj, config).result) == obj


OPTED_OUT = o.statefulset(o.pod())
OPTED_OUT["metadata"]["labels"] = {"berth.dev/inject": "false"}


def check_reconfiguring(obj, first, second):
    direct, later = admit(obj, CLUSTER, second), admit(admitted(obj, first).result, CLUSTER, second)
    assert later.message == direct.message
    assert direct.refusals or later.result == direct.result


@given(pods | workloads, configs, configs)
@example(OPTED_OUT, {"qos": {"rules": [{}]}}, {})
def test_a_new_config_starts_from_the_original(obj, first, second):
    check_reconfiguring(obj, first, second)


def check_scaling(workload, first, second, resend):
    stored = admitted(workload, first).result
    update = copy.deepcopy(workload if resend else stored)
    update["spec"]["replicas"] = 7
    verdict = admit(update, CLUSTER, second, stored)
    assert not verdict.refusals
    assert verdict.result["spec"] == {"replicas": 7, "template": stored["spec"]["template"]}


@given(workloads, configs, configs, st.booleans())
def test_an_update_that_leaves_the_template_as_written_keeps_the_stored_one(workload, first, second, resend):
    check_scaling(workload, first, second, resend)


@given(workloads, configs)
def test_a_template_from_before_berth_is_left_alone(workload, config):
    verdict = admit({**workload, "spec": {**workload["spec"], "replicas": 3}}, CLUSTER, config, workload)
    assert not verdict.patch and not verdict.refusals


@pytest.mark.parametrize("check", [check_reconfiguring, lambda *arguments: check_scaling(*arguments, resend=True)])
def test_without_the_record_those_properties_fail(check, monkeypatch):
    monkeypatch.setattr(mutate, "undo_edits", Undone)
    with pytest.raises(AssertionError):
        settings(phases=[Phase.generate], report_multiple_bugs=False)(
            given(workloads, configs, configs)(lambda a, b, c: check(a, b, c))
        )()


@given(pods, configs, st.data())
def test_a_forged_record_gains_nothing_and_loses_nothing(pod, config, data):
    genuine = admitted(pod, config).result
    assume(APPLIED in annotations(genuine))
    forged = copy.deepcopy(genuine)
    record = data.draw(damaged(st.just(json.loads(annotations(genuine)[APPLIED]))))
    forged["metadata"]["annotations"][APPLIED] = json.dumps(record)
    result = admitted(forged, config).result
    assert result["metadata"]["labels"] == genuine["metadata"]["labels"]
    assert [c["name"] for c in result["spec"]["containers"]] == [c["name"] for c in pod["spec"]["containers"]]
    assert result["spec"].get("fromTheFuture") == pod["spec"].get("fromTheFuture")
    assert annotations(result).get("qrm.katalyst.kubewharf.io/nic_name") is None
    if "fluid.io/dataset" in pod["metadata"]["labels"]:
        assert result["spec"]["affinity"]["podAntiAffinity"][REQUIRED]
