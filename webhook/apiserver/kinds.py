"""The kinds of object that Berth reads, and where the API server keeps them."""

import re
from typing import NamedTuple
from urllib.parse import quote

from webhook.domain import keys
from webhook.domain.datasets import RUNTIME_KINDS
from webhook.domain.objects import Json

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Kind(NamedTuple):
    name: str
    api_version: str
    plural: str
    custom: bool = False  # A cluster may not have this API.

    @property
    def resource(self) -> str:
        """Its name in logs and metrics."""
        return f"{self.plural}.apps.kruise.io" if self.api_version.startswith("apps.kruise.io/") else self.plural

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = "/apis/" if "/" in self.api_version else "/api/"
        scope = f"/namespaces/{_segment(namespace)}" if namespace else ""
        return f"{root}{self.api_version}{scope}/{self.plural}" + ("" if name is None else f"/{_segment(name)}")


def _segment(text: str) -> str:
    """Names come from users' labels, and must stay one step of the path."""
    return quote(text, safe="") if text.strip(".") else "-"


POD = Kind("Pod", "v1", "pods")
NODE = Kind("Node", "v1", "nodes")
NAMESPACE = Kind("Namespace", "v1", "namespaces")
PVC = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims")
VOLUME = Kind("PersistentVolume", "v1", "persistentvolumes")
BUDGET = Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets")
EVENT = Kind("Event", "v1", "events")
SECRET = Kind("Secret", "v1", "secrets")
LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases")
WEBHOOK = Kind("MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")
PRIORITY_CLASS = Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses")
CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps")
ROLE_BINDING = Kind("ClusterRoleBinding", "rbac.authorization.k8s.io/v1", "clusterrolebindings")
QUOTA = Kind("ResourceQuota", "v1", "resourcequotas")
LIMIT_RANGE = Kind("LimitRange", "v1", "limitranges")
STORAGE_CLASS = Kind("StorageClass", "storage.k8s.io/v1", "storageclasses")
DEVICE_CLASS = Kind("DeviceClass", "resource.k8s.io/v1", "deviceclasses", custom=True)
VALIDATING_WEBHOOK = Kind("ValidatingWebhookConfiguration", WEBHOOK.api_version, "validatingwebhookconfigurations")
DATASET = Kind("Dataset", f"{keys.FLUID_GROUP}/v1alpha1", "datasets", custom=True)
NIC_REPORT = Kind("CustomNodeResource", "node.katalyst.kubewharf.io/v1alpha1", "customnoderesources", custom=True)
RUNTIMES = {name: Kind(name, DATASET.api_version, f"{name.lower()}s", custom=True) for name in RUNTIME_KINDS.values()}
CACHE_CLASS = Kind("CacheRuntimeClass", DATASET.api_version, "cacheruntimeclasses", custom=True)
THIN_PROFILE = Kind("ThinRuntimeProfile", DATASET.api_version, "thinruntimeprofiles", custom=True)
REVISION = Kind("ControllerRevision", "apps/v1", "controllerrevisions")
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments")
STATEFULSETS = (
    Kind("StatefulSet", "apps/v1", "statefulsets"),
    Kind("StatefulSet", "apps.kruise.io/v1beta1", "statefulsets", custom=True),
    Kind("AdvancedStatefulSet", "workload.fluid.io/v1alpha1", "advancedstatefulsets", custom=True),
)

WATCHED = (NODE, NIC_REPORT, NAMESPACE, DATASET, LEASE, POD)
CLUSTER_SCOPED = (NAMESPACE, PRIORITY_CLASS, WEBHOOK)
LOOKED_UP = (NAMESPACE, DATASET, PVC, PRIORITY_CLASS, *RUNTIMES.values())
_KNOWN = {(kind.api_version, kind.name): kind for kind in (*WATCHED, *LOOKED_UP, WEBHOOK, QUOTA)}


def on_node(name: str) -> str:
    """The field selector for a node's pods."""
    return "spec.nodeName=" + name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")


def kind_of(obj: Json) -> Kind | None:
    return _KNOWN.get((obj["apiVersion"], obj["kind"]))


def kind_named(api_version: str, name: str) -> Kind:
    """Any kind, such as an owner's. Its plural is formed as Kubernetes' code generators form it."""
    plural = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|ch|sh)$", r"\1e", name.lower())) + "s"
    return Kind(name, "/".join(map(_segment, api_version.split("/", 1))), _segment(plural), custom=True)
