"""Fluid's Datasets, their runtimes and PVCs, and the names that Fluid derives from them."""

from enum import StrEnum
from typing import NamedTuple

from webhook.domain import keys
from webhook.domain.affinity import clean_terms
from webhook.domain.errors import Refusal, not_one_of
from webhook.domain.objects import Json, dig, labels_of

RUNTIME_KINDS = {
    "alluxio": "AlluxioRuntime",
    "jindo": "JindoRuntime",
    "juicefs": "JuiceFSRuntime",
    "thin": "ThinRuntime",
    "efc": "EFCRuntime",
    "vineyard": "VineyardRuntime",
    "cache": "CacheRuntime",
}
CACHE_PREFIX = "fluid.io/s-"
FUSE_PREFIX = "fluid.io/f-"
# From these lengths of "<namespace>-<name>" on, Fluid uses the Dataset's UID instead.
_ID_LIMIT = 63
_KEY_LIMIT = 52

Name = tuple[str, str]


class Placement(StrEnum):
    EXCLUSIVE = "Exclusive"
    SHARED = "Shared"


_PLACEMENTS = {placement.lower(): placement for placement in Placement}


def stated_placement(labels: dict[str, str]) -> Placement | None:
    value = labels.get(keys.PLACEMENT)
    if value is None:
        return None
    if value.lower() not in _PLACEMENTS:
        raise Refusal("invalid_placement", f"label {keys.PLACEMENT} is {not_one_of(value, Placement)}")
    return _PLACEMENTS[value.lower()]


def worker_placement(labels: dict[str, str]) -> Placement | None:
    """None unless the pod is a worker. Going by the labels alone, it is Exclusive unless it is labelled Shared."""
    if keys.DATASET not in labels:
        return None
    return _PLACEMENTS.get((labels.get(keys.PLACEMENT) or "").lower(), Placement.EXCLUSIVE)


def node_label(prefix: str, dataset_id: str, uid: str = "") -> str | None:
    """A Dataset's cache or FUSE label, or None if the label needs the Dataset's UID and `uid` is empty."""
    stem = dataset_id if len(dataset_id) < _KEY_LIMIT else uid
    return prefix + stem if stem else None


class Dataset(NamedTuple):
    namespace: str
    name: str
    uid: str
    placement: Placement
    node_terms: list[Json]
    refers_to: Name | None
    bound: bool
    runtime_kind: str | None

    @property
    def id(self) -> str:
        joined = f"{self.namespace}-{self.name}"
        return joined if len(joined) < _ID_LIMIT else self.uid


def read_dataset(obj: Json) -> Dataset:
    meta = obj["metadata"]
    return Dataset(
        namespace=meta.get("namespace") or "default",
        name=meta["name"],
        uid=meta.get("uid") or "",
        placement=_PLACEMENTS.get(str(dig(obj, "spec", "placement")).lower(), Placement.EXCLUSIVE),
        node_terms=clean_terms(dig(obj, "spec", "nodeAffinity", "required"), "spec.nodeAffinity.required"),
        refers_to=_reference(dig(obj, "spec", "mounts")),
        bound=dig(obj, "status", "phase") not in (None, "", "NotBound"),
        runtime_kind=RUNTIME_KINDS.get(str(dig(obj, "status", "runtimes", 0, "type"))),
    )


def _reference(mounts: object) -> Name | None:
    for mount in mounts if isinstance(mounts, list) else ():
        scheme, _, rest = str(dig(mount, "mountPoint")).partition("://")
        parts = rest.split("/")
        if scheme == "dataset" and len(parts) >= 2:
            return parts[0], parts[1]
    return None


def has_fluid_webhook(configuration: Json) -> bool:
    """Whether a MutatingWebhookConfiguration has Fluid's webhook for application pods."""
    return any(
        hook.get("name") == "fuse.serverful.fluid.io"
        or dig(hook, "objectSelector", "matchLabels", keys.FLUID_APPLICATION)
        for hook in configuration.get("webhooks") or ()
        if isinstance(hook, dict)
    )


class Runtime(NamedTuple):
    client_selector: dict[str, str]
    cache_terms: list[Json]


def read_runtime(obj: Json) -> Runtime:
    selector = dig(obj, "spec", "fuse", "nodeSelector") or dig(obj, "spec", "client", "nodeSelector")
    required = dig(obj, "status", "cacheAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return Runtime(
        client_selector={key: str(value) for key, value in selector.items()} if isinstance(selector, dict) else {},
        cache_terms=clean_terms(required, "status.cacheAffinity"),
    )


class Pvc(NamedTuple):
    """A PersistentVolumeClaim. `dataset` is None if it does not belong to a Dataset."""

    dataset: str | None
    refers_to: Name | None


def read_pvc(obj: Json) -> Pvc:
    labels = labels_of(obj)
    dataset = labels.get("fluid.io/managed-by") or labels.get("fluid.io/wrapped-by")
    if not dataset and any(key.startswith(CACHE_PREFIX) for key in labels):
        dataset = obj["metadata"]["name"]
    namespace = labels.get("fluid.io/dataset.referring-namespace")
    name = labels.get("fluid.io/dataset.referring-name")
    return Pvc(dataset or None, (namespace, name) if namespace and name else None)
