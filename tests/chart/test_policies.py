"""What the chart's CEL lets through, on the real API server. Berth itself is not running."""

import json

import pytest

from tests.harness import objects as o
from tests.harness.offline import admit, mutated
from tests.harness.plane import Failure, address
from tests.harness.processes import until
from tests.harness.site import CHART, NAMESPACE, policies_apply

CONFIG = {
    "placement": {"observeNamespaces": ["watched"]},
    "qos": {
        "allowedNamespaces": {"system_cores": ["infra"]},
        "classIdNamespaces": ["infra"],
        "levelSelectors": {"system_cores": {"example.com/infra": 'y"es'}},
        "enhancementAliases": {"memory": ["example.com/mem"]},
        "rules": [
            {"match": {"namespaces": ["batch"], "labels": {"tier": "offline"}}, "level": "reclaimed_cores"},
            {"match": {"namespaceLabels": {"class": "cheap"}}, "level": "reclaimed_cores"},
            {"match": {"ownerKinds": ["StatefulSet"], "annotations": {"note": "a"}}, "classId": 1},
            {"match": {"services": ["kibana"], "when": "true"}, "classId": 1},
        ],
    },
    "services": {"profiles": {"drain": {"level": "reclaimed_cores"}, "web": {"match": {"labels": {"is": "web"}}}}},
}
NAMESPACES = [
    {"apiVersion": "v1", "kind": "Namespace", "metadata": o.meta(name, labels=labels)}
    for name, labels in {"opted-in": {"berth.dev/inject": "true"}, "cheap": {"class": "cheap"}}.items()
]
WITH_NULLS = {**o.statefulset(o.pod()), "apiVersion": "apps.kruise.io/v1beta1"}
WITH_NULLS["spec"]["template"]["metadata"] = {"labels": None, "annotations": None}
WITH_NULLS["spec"]["template"]["spec"]["initContainers"] = None
CREATIONS = [
    (None, o.pod()),
    (
        None,
        o.pod(labels={"tier": "offline", "opni.io/service": "metrics", "role": "kibana"}, annotations={"note": "a"}),
    ),
    (None, o.statefulset(o.pod())),
    (None, {**o.statefulset(o.pod()), "metadata": o.meta("app", "default", {"berth.dev/inject": "false"})}),
    (None, WITH_NULLS),
    ("required", o.worker()),
    ("required", o.statefulset(o.worker())),
    ("required", {**o.statefulset(o.worker()), "apiVersion": "apps.kruise.io/v1beta1"}),
    ("required", o.pod(mbps=100)),
    ("guard", o.pod(annotations={o.LEVEL: "system_cores"})),
    ("guard", o.pod(annotations={"example.com/infra": 'y"es'})),
    ("required", o.pod(annotations={o.K + "net_class_id": "1"})),
    ("optional", o.worker(namespace="watched")),
    ("optional", o.pod(namespace="infra", annotations={o.LEVEL: "system_cores"})),
    ("optional", o.pod(annotations={o.Q + "nic_name": "forged"})),
    ("optional", o.pod(annotations={"example.com/mem": "{}"})),
    ("required", o.pod(initContainers=[o.container("init", 5)])),
    ("optional", o.application()),
    ("optional", o.pod(labels={"berth.dev/inject": "true"})),
    ("optional", {**o.statefulset(o.pod()), "metadata": o.meta("app", "default", {"berth.dev/inject": "true"})}),
    ("optional", o.pod(namespace="batch", labels={"tier": "offline"})),
    ("optional", o.statefulset(o.pod(annotations={"note": "a"}))),
    ("optional", o.pod(labels={"app": "opensearch", "role": "kibana"})),
    ("optional", o.pod(labels={"opni.io/service": "drain"})),
    ("optional", o.pod(labels={"is": "web"})),
    ("namespace", o.pod(namespace="opted-in")),
    ("rule-1", o.pod(namespace="cheap")),
]


def test_the_webhook_gets_all_that_is_ours_and_little_else(bare_site):
    site, plane = bare_site, bare_site.plane
    plane.install_crd(o.crd("StatefulSet", "apps.kruise.io", "v1beta1"))
    plane.create_all(NAMESPACES)
    worker, workers = plane.create(o.worker("stored")), plane.create(o.statefulset(o.worker("stored"), 0))
    plain = plane.create(o.pod("plain"))
    as_written = o.statefulset(o.pod("qos-only", annotations={o.LEVEL: "reclaimed_cores"}), 0)
    plane.create(mutated(as_written))
    site.helm("install", "berth", CHART, "--no-hooks", values={"replicas": 0, "config": CONFIG})

    def called(action):
        """The webhook that the API server tried to call, or "guard" if an admission policy refused."""
        metric = "apiserver_admission_webhook_fail_open_count"
        before = site.webhook_calls(metric)
        try:
            action()
        except Failure as failure:
            if "level_forbidden" in str(failure):
                return "guard"
            assert 'failed calling webhook \\"required.berth.dev' in str(failure)
            return "required"
        return (
            ",".join(name for name, count in site.webhook_calls(metric).items() if count > before.get(name, 0)) or None
        )

    until(lambda: called(lambda: plane.create(o.worker(), dry_run=True)))
    until(lambda: policies_apply(plane))
    for hook, obj in CREATIONS:
        assert called(lambda obj=obj: plane.create(obj, dry_run=True)) == hook, obj
        assert (admit(obj, NAMESPACES, CONFIG).outcome != "unchanged") == (hook is not None), obj
    mirror = o.worker(annotations={"kubernetes.io/config.mirror": "hash"}, nodeName="n")
    assert called(lambda: plane.create(mirror, dry_run=True)) == "required"
    as_a_node = "--as=system:node:n", "--as-group=system:nodes", "--as-group=system:masters"
    creation = "kubectl", "create", "--dry-run=server", "-f", "-", *as_a_node
    assert called(lambda: plane.tool(*creation, stdin=json.dumps(mirror))) is None
    for namespace in (NAMESPACE, "kube-system"):
        assert called(lambda n=namespace: plane.create(o.statefulset(o.worker(namespace=n)), dry_run=True)) is None
    for hook, obj, change in [
        (
            None,
            worker,
            {"metadata": {"labels": {"x": "y"}, "annotations": {"x": "y"}, "finalizers": ["example.com/x"]}},
        ),
        (None, workers, {"spec": {"replicas": 3}, "metadata": {"labels": {"x": "y"}}}),
        ("required", workers, {"spec": {"template": {"metadata": {"labels": {"x": "y"}}}}}),
        ("required", worker, {"metadata": {"labels": {o.DATASET: None}}}),
        ("required", worker, {"metadata": {"annotations": {o.Q + "nic_name": "x"}}}),
        ("required", plain, {"metadata": {"labels": {o.DATASET: "x"}}}),
        ("guard", plain, {"metadata": {"annotations": {o.LEVEL: "system_cores"}}}),
        ("optional", plain, {"metadata": {"annotations": {o.LEVEL: "reclaimed_cores"}}}),
    ]:
        assert called(lambda obj=obj, change=change: plane.patch(obj, change, "?dryRun=All")) == hook, change
    # Letting this through would drop Berth's edits, and so restart the pods.
    assert called(lambda: plane.call("PUT", address(as_written) + "?dryRun=All", as_written)) == "required"
    assert not any(site.webhook_calls("apiserver_admission_match_condition_evaluation_errors_total").values())


def test_the_agent_may_change_only_its_own_nodes_annotation_and_usage(bare_site):
    site, plane = bare_site, bare_site.plane
    site.nodes(2)
    site.allow_privileged_pods()
    values = {"replicas": 0, "agent": {"enabled": True, "namedNamespaces": True}, "networkPolicy": {"enabled": True}}
    site.helm("install", "berth", CHART, values=values)
    plane.scheduler()
    agents = f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component=agent&fieldSelector=spec.nodeName=node-0"
    (pod,) = until(lambda: plane.items(agents))
    bound_to = {"kind": "Pod", "apiVersion": "v1", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    token = plane.token_for(NAMESPACE, "berth-agent", boundObjectRef=bound_to)
    nics = {"metadata": {"annotations": {"berth.dev/nics": "[]"}}}

    until(
        lambda: b"only its own node" in plane.open("PATCH", address(o.node("node-1")) + "?dryRun=All", nics, token).data
    )
    owner = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}
    changes = [
        {"labels": {"a": "b"}},
        {"annotations": {"a": "b"}},
        {"finalizers": ["example.com/x"]},
        {"ownerReferences": [owner]},
    ]
    for change in [{"spec": {"unschedulable": True}}, *({"metadata": each} for each in changes)]:
        with pytest.raises(Failure, match="only the annotation"):
            plane.call("PATCH", address(o.node("node-0")), change, token)
    leases, usage = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases", {"berth.dev/usage": "true"}
    for name in ("berth-usage-node-1", "berth-node-node-0"):
        plane.call("POST", leases, {"metadata": {"name": name}})
        with pytest.raises(Failure, match="only its own node's usage"):
            plane.call("PATCH", f"{leases}/{name}", {"metadata": {"labels": usage}}, token)
    own = {"name": "berth-usage-node-0", "labels": usage}
    for change in ({"labels": usage | {"berth.dev/claims": "true"}}, {"finalizers": ["example.com/x"]}, {"name": "x"}):
        with pytest.raises(Failure, match="only its own node's usage"):
            plane.call("POST", leases, {"metadata": own | change}, token)
    plane.call("POST", leases, {"metadata": own}, token)
    plane.call("PATCH", f"{leases}/{own['name']}", {"metadata": {"annotations": {"berth.dev/usage": "{}"}}}, token)
    kubeconfig = plane.write_kubeconfig("agent", {"token": token})
    arguments = [
        argument
        for argument in pod["spec"]["containers"][0]["args"]
        if not any(word in argument for word in ("netns", "config"))
    ]
    site.run(*arguments, "--once", "--node=node-0", f"--kubeconfig={kubeconfig}")
    assert "berth.dev/nics" in plane.get(o.node("node-0"))["metadata"]["annotations"]
