"""Made-up Kubernetes objects. Keys are spelled out, so that a typo in Berth's own cannot hide."""

import json
import time

DATASET = "fluid.io/dataset"
PLACEMENT = "fluid.io/dataset-placement"
BANDWIDTH = "resource.katalyst.kubewharf.io/net_bandwidth"
K = "katalyst.kubewharf.io/"
Q = "qrm.katalyst.kubewharf.io/"
LEVEL = K + "qos_level"
APPLIED = "berth.dev/applied"
MAIN = "kubernetes.io/main-container-name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
FLUID_TERM = {
    "labelSelector": {"matchExpressions": [{"key": DATASET, "operator": "Exists"}]},
    "topologyKey": "kubernetes.io/hostname",
}
OPEN_GUARDS = {"allowedNamespaces": {"system_cores": ["*"]}, "classIdNamespaces": ["*"]}  # For the section qos.
WIDE_TERM = {**FLUID_TERM, "namespaceSelector": {}}


def meta(name, namespace=None, labels=None, annotations=None):
    fields = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {key: value for key, value in fields.items() if value}


def is_in(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


def nic(name="eth0", speed=10000, address="192.0.2.1", **more):
    return {"name": name, "speed": speed, "ipv4": [address], **more}


def node(name, nics=None, labels=None, cpu="64"):
    room = {"cpu": cpu, "memory": "256Gi", "pods": "250"}
    annotations = None if nics is None else {"berth.dev/nics": json.dumps(nics)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": meta(name, None, {"kubernetes.io/hostname": name, **(labels or {})}, annotations),
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def container(name="main", mbps=None, image="example.com/app:1"):
    return {"name": name, "image": image} | ({"resources": {"limits": {BANDWIDTH: str(mbps)}}} if mbps else {})


def pod(name="app", namespace="default", labels=None, annotations=None, mbps=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": meta(name, namespace, labels, annotations),
        "spec": {"containers": [container(mbps=mbps)], **spec},
    }


def worker(name="worker", namespace="default", mode="Exclusive", dataset="data", labels=None, **more):
    own = {DATASET: f"{namespace}-{dataset}"} | ({PLACEMENT: mode} if mode is not None else {})
    return pod(name, namespace, own | (labels or {}), **more)


def statefulset(of, replicas=1):
    name, labels = of["metadata"]["name"], of["metadata"].get("labels", {})
    template = {"metadata": meta(None, None, {**labels, "app": name}, of["metadata"].get("annotations"))}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": meta(name, of["metadata"]["namespace"]),
        "spec": {
            "replicas": replicas,
            "serviceName": name,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": name}},
            "template": {**template, "spec": of["spec"]},
        },
    }


def dataset(name="data", namespace="default", mode="Exclusive", terms=None, runtime=None):
    spec = {"placement": mode} | ({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} if terms else {})
    status = {"status": {"phase": "Bound", "runtimes": [{"type": runtime}]}} if runtime else {}
    return {
        "apiVersion": "data.fluid.io/v1alpha1",
        "kind": "Dataset",
        "metadata": meta(name, namespace),
        "spec": spec,
    } | status


def pvc(name="data", namespace="default"):
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": meta(name, namespace, {f"fluid.io/s-{namespace}-{name}": "true"}),
        "spec": {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}},
    }


def application(*claims, required=(), name="app", namespace="default", **more):
    labels = {"fuse.serverful.fluid.io/inject": "true"} | {f"fluid.io/dataset.{c}.sched": "required" for c in required}
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    return pod(name, namespace, labels, volumes=volumes, **more)


def crd(kind, group="data.fluid.io", version="v1alpha1", scope="Namespaced"):
    """One that takes anything, so that tests need no other project's files."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def review(obj, stored=None):
    group, _, version = obj["apiVersion"].rpartition("/")
    request = {
        "uid": "a-request",
        "kind": {"group": group, "version": version, "kind": obj["kind"]},
        "namespace": obj["metadata"].get("namespace", "default"),
        "operation": "UPDATE" if stored else "CREATE",
        "object": obj,
        "oldObject": stored,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def binding(of, node_name, **metadata):
    own = {key: of["metadata"][key] for key in ("name", "namespace", "uid") if key in of["metadata"]}
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": own | metadata,
        "target": {"kind": "Node", "name": node_name},
    }


def routed(of):
    """The pod, with the limit for which a scheduler calls the extender."""
    of["spec"]["containers"][0].setdefault("resources", {}).setdefault("limits", {})["berth.dev/placement"] = "1"
    return of


def with_cpu(of, cpu):
    of["spec"]["containers"][0].setdefault("resources", {})["requests"] = {"cpu": cpu}
    return of


def owned(of, kind="StatefulSet", name=None):
    """The pod, with a controller. It is for snapshots, where that need not exist."""
    name = name or of["metadata"]["name"].rpartition("-")[0] or "owner"
    of["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": True}]
    return of


def workload(kind, of, replicas=None):
    """A Deployment, DaemonSet, Job or CronJob."""
    result = statefulset(of, replicas)
    spec = {key: result["spec"][key] for key in ("selector", "template")}
    if kind in ("Job", "CronJob"):
        template = {**spec["template"], "spec": {**of["spec"], "restartPolicy": "Never"}}
        spec = {"template": template} | ({"parallelism": replicas} if replicas is not None else {})
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    elif replicas is not None:
        spec["replicas"] = replicas
    return {**result, "apiVersion": "batch/v1" if "Job" in kind else "apps/v1", "kind": kind, "spec": spec}


def budget(app, namespace="default", max_unavailable=0):
    spec = {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": meta(app, namespace), "spec": spec}


def spread(app, key="zone", **more):
    selector = {"matchLabels": {"app": app}}
    return {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector, **more}


def quota(hard, namespace="default", name="cap", **spec):
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": meta(name, namespace),
        "spec": {"hard": hard, **spec},
    }


def runtime(kind="AlluxioRuntime", name="data", namespace="default", **spec):
    return {"apiVersion": "data.fluid.io/v1alpha1", "kind": kind, "metadata": meta(name, namespace), "spec": spec}


def bound_claim(name, namespace, terms):
    """A PersistentVolume with this node affinity, and a claim for it."""
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = {
        **common,
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    claim = {**common, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": f"{namespace}-{name}"}
    return [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": meta(f"{namespace}-{name}"), "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": meta(name, namespace), "spec": claim},
    ]


LOCAL_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "local"},
    "provisioner": "kubernetes.io/no-provisioner",
    "volumeBindingMode": "WaitForFirstConsumer",
}
_LOCAL = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}


def local_volumes(nodes, each=2):
    def volume(node, number):
        here = {"required": {"nodeSelectorTerms": [{"matchExpressions": [is_in("kubernetes.io/hostname", node)]}]}}
        spec = {**_LOCAL, "capacity": {"storage": "1Gi"}, "local": {"path": "/data"}, "nodeAffinity": here}
        return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"{node}-{number}"}, "spec": spec}

    return [volume(node, number) for node in nodes for number in range(each)]


def with_local_volume(workers):
    claim = {"metadata": {"name": "data"}, "spec": {**_LOCAL, "resources": {"requests": {"storage": "1Gi"}}}}
    workers["spec"]["volumeClaimTemplates"] = [claim]
    return workers


def stored_nic_affinity(mbps, key="berth.dev/largest-nic"):
    """What release 0.2.0 gave every bandwidth pod. Such pods may still be running."""
    expressions = [{"key": key, "operator": "Gt", "values": [str(mbps - 1)]}, {"key": key, "operator": "DoesNotExist"}]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [each]} for each in expressions]}}}


TWO_NICS = [nic("eth0"), nic("eth1", address="198.51.100.1")]  # 9,000 Mbps each, at the default rates.


def usage(node, pods, sent=0, received=0, age=5, namespace="berth-system"):
    """What an agent stores for `berth top`. Each pod is its title, its request, and the Mbps each way."""
    rows = [[name, requested, out, into, out, into, 0] for name, requested, out, into in pods]
    traffic = {"v": 1, "time": int(time.time()) - age, "idle": False, "shaped": True, "pods": rows}
    text = json.dumps(traffic | {"links": [["eth0", 1000, sent, received, 7]]})
    notes = {"labels": {"berth.dev/usage": "true"}, "annotations": {"berth.dev/usage": text}}
    metadata = meta(f"berth-usage-{node}", namespace) | notes
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
