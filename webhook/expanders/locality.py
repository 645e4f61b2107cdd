"""Stage: steers Fluid's application pods towards the caches of the Datasets that they mount."""

from typing import NamedTuple

from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import affinity, keys
from webhook.domain.datasets import CACHE_PREFIX, Dataset, Pvc, Runtime, node_label
from webhook.domain.errors import Refusal, quoted
from webhook.domain.objects import Json, dig
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation
from webhook.expanders.scope import is_fluid_application
from webhook.expanders.terms import MAX_EXPRESSIONS, MAX_TERMS, drop_repeats, require_all

MAX_PVCS = 256
_NO_CACHE = affinity.node_preference(100, {"key": keys.DATASET_COUNT, "operator": "DoesNotExist"})


class _Mount(NamedTuple):
    dataset: str
    required: bool
    cache_key: str | None
    client_selector: dict[str, str]
    cache_terms: list[Json]


class LocalityStage:
    name = "locality"

    def __init__(self, config: Config) -> None:
        self._config, self._settings = config, config.locality

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if mutation.opted_out or not is_fluid_application(self._config, mutation.labels):
            return
        if _fluid_ran_twice(mutation):
            drop_repeats(mutation, "Fluid's webhook ran twice, and added its terms again")
        if reader.cache.fluid_webhook_installed:
            # Fluid's webhook appends its terms again whenever it is reinvoked, and any change of Berth's causes that.
            return
        mounts = _mounts(mutation, reader)
        if not mounts:
            mutation.add_once(
                WritableField.NODE_PREFERRED, _NO_CACHE, "it mounts no Dataset, so leave cache nodes to others"
            )
            return
        has_own_topology = not affinity.node_keys(mutation.spec).isdisjoint(tier.key for tier in self._settings.tiers)
        required: dict[tuple[str, str], None] = {}
        for mount in mounts:
            required |= dict.fromkeys(sorted(mount.client_selector.items()))
            if mount.required and mount.cache_key:
                required[mount.cache_key, "true"] = None
            elif not has_own_topology:
                self._prefer(mutation, mount)
        if required:
            require_all(mutation, [affinity.is_in(*pair) for pair in required], "required by a mounted Dataset")
        names = {name.strip() for name in (mutation.annotations.get(keys.DATASETS_IN_USE) or "").split(",")}
        in_use = ",".join(sorted(names - {""} | {mount.dataset for mount in mounts}))
        mutation.annotate(keys.DATASETS_IN_USE, in_use, "the Datasets that it mounts")

    def _prefer(self, mutation: PodMutation, mount: _Mount) -> None:
        why = f"near the cache of Dataset {mount.dataset}"
        preferences = (
            [(self._settings.cache_weight, affinity.is_in(mount.cache_key, "true"))] if mount.cache_key else []
        )
        expressions = [item for term in mount.cache_terms for item in term.get("matchExpressions", ())]
        preferences += [
            (t.weight, item) for t in self._settings.tiers for item in expressions if item.get("key") == t.key
        ]
        if (
            len(preferences) > MAX_EXPRESSIONS
            or len(mutation.items(WritableField.NODE_PREFERRED)) + len(preferences) > MAX_TERMS
        ):
            mutation.warn(f"Dataset {quoted(mount.dataset)} would add too many preferences, and adds none")
            return
        for weight, expression in preferences:
            mutation.add_once(WritableField.NODE_PREFERRED, affinity.node_preference(weight, expression), why)


def _fluid_ran_twice(mutation: PodMutation) -> bool:
    """One call can repeat a zone, but never a term on one of Fluid's own node labels."""
    preferred = [
        dig(term, "preference", "matchExpressions", 0) for term in mutation.items(WritableField.NODE_PREFERRED)
    ]
    required = (term.get("matchExpressions") or [] for term in mutation.items(WritableField.NODE_REQUIRED))
    for expressions in (preferred, *required):
        names = [str(dig(expression, "key")) for expression in expressions]
        fluids = [name for name in names if name.startswith(CACHE_PREFIX) or name == keys.DATASET_COUNT]
        if len(set(fluids)) < len(fluids):
            return True
    return False


def _mounts(mutation: PodMutation, reader: ClusterReader) -> list[_Mount]:
    sources = (volume.get("persistentVolumeClaim") or {} for volume in mutation.spec.get("volumes") or ())
    names = {name for source in sources if (name := source.get("claimName"))}
    if len(names) > MAX_PVCS:
        raise Refusal("too_many_claims", f"spec.volumes names {len(names)} PVCs; allowed: {MAX_PVCS}")
    mounts: dict[str, _Mount] = {}
    for name in sorted(names):
        label = f"fluid.io/dataset.{name}.sched"
        required = mutation.labels.get(label) == "required"
        try:
            pvc = reader.pvc(mutation.namespace, name)
        except Refusal as failure:
            raise (
                Refusal("locality_unknown", f"label {label} is required; {failure}") if required else failure
            ) from None
        if pvc and pvc.dataset:
            mount = _mount(mutation, reader, pvc, pvc.dataset, required)
            if required and not mount.cache_key:
                raise Refusal(
                    "locality_unknown",
                    f"label {label} is required, but the node label of Dataset {quoted(pvc.dataset)} needs its UID; "
                    "create the Dataset first, or drop the label",
                )
            if required or pvc.dataset not in mounts:
                mounts[pvc.dataset] = mount
        elif required and pvc:
            mutation.warn(f"label {label} has no effect: the PVC does not belong to a Dataset")
        elif required and mutation.is_template:
            mutation.warn(f"label {label} is required, so its pods are refused until PVC {quoted(name)} exists")
        elif required:
            raise Refusal("locality_unknown", f"label {label} is required, but PVC {quoted(name)} does not exist yet")
    return [mounts[name] for name in sorted(mounts)]


def _mount(mutation: PodMutation, reader: ClusterReader, pvc: Pvc, name: str, required: bool) -> _Mount:
    dataset = reader.dataset(mutation.namespace, name)
    if dataset is None or not dataset.bound:
        state = "is not bound yet" if dataset else "not found"
        mutation.warn(f"Dataset {quoted(name)} {state}; some affinity may be missing")
    runtime = _runtime(reader, dataset)
    # A reference has no workers: the cache is that of the Dataset to which it refers.
    source = (dataset.refers_to if dataset else None) or pvc.refers_to
    owner = reader.dataset(*source) if source else dataset
    owner_runtime = _runtime(reader, owner) if source else runtime
    if required and owner and owner.runtime_kind == "ThinRuntime":
        mutation.warn(f"Dataset {quoted(name)} is required, but Fluid labels no node for a ThinRuntime")
    cache = owner_runtime or runtime
    return _Mount(
        dataset=name,
        required=required,
        cache_key=node_label(CACHE_PREFIX, "-".join(source or (mutation.namespace, name)), owner.uid if owner else ""),
        client_selector=runtime.client_selector if runtime else {},
        cache_terms=cache.cache_terms if cache else owner.node_terms if owner else [],
    )


def _runtime(reader: ClusterReader, dataset: Dataset | None) -> Runtime | None:
    if dataset is None or dataset.runtime_kind is None:
        return None
    return reader.runtime(dataset.runtime_kind, dataset.namespace, dataset.name)
