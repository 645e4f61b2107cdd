"""Stage: steers Fluid's application pods towards the caches of the Datasets that they mount."""

from typing import NamedTuple

from webhook.cluster.facts import Facts, Unknown
from webhook.config.model import Config
from webhook.domain import affinity, keys
from webhook.domain.datasets import CACHE_PREFIX, Dataset, Runtime, VolumeClaim, node_label
from webhook.domain.errors import Refusal, quoted
from webhook.domain.tree import Json, dig
from webhook.expanders.draft import Draft
from webhook.expanders.terms import MAX_EXPRESSIONS, MAX_TERMS, require_all

MAX_CLAIMS = 256
_NO_CACHE = affinity.node_preference(100, {"key": keys.DATASET_COUNT, "operator": "DoesNotExist"})


class _Mount(NamedTuple):
    dataset: str
    required: bool
    cache_key: str | None
    client_selector: dict[str, str]
    cache_terms: list[Json]


def _is_application(labels: dict[str, str]) -> bool:
    return (
        labels.get("fuse.serverful.fluid.io/inject") == "true"
        and labels.get("fluid.io/enable-injection") != "false"
        and labels.get("done.sidecar.fluid.io/inject") != "true"
        and labels.get("serverless.fluid.io/inject") != "true"
    )


class LocalityStage:
    name = "locality"

    def __init__(self, config: Config) -> None:
        self._settings = config.locality

    def __call__(self, draft: Draft, facts: Facts) -> None:
        if not _is_application(draft.labels) or draft.opted_out or not self._settings.enabled:
            return
        draft.ours = True
        mounts = _mounts(draft, facts)
        if not mounts:
            draft.add_once("nodePreferred", _NO_CACHE, "it mounts no Dataset, so leave cache nodes to others")
            return
        has_own_topology = not affinity.node_keys(draft.spec).isdisjoint(tier.key for tier in self._settings.tiers)
        required: dict[tuple[str, str], None] = {}
        for mount in mounts:
            required |= dict.fromkeys(sorted(mount.client_selector.items()))
            if mount.required and mount.cache_key:
                required[mount.cache_key, "true"] = None
            elif not has_own_topology:
                self._prefer(draft, mount)
        if required:
            require_all(draft, [affinity.is_in(*pair) for pair in required], "required by a mounted Dataset")
        names = {name.strip() for name in (draft.annotations.get(keys.DATASETS_IN_USE) or "").split(",")}
        in_use = ",".join(sorted(names - {""} | {mount.dataset for mount in mounts}))
        draft.set("annotation", keys.DATASETS_IN_USE, in_use, "the Datasets that it mounts")

    def _prefer(self, draft: Draft, mount: _Mount) -> None:
        why = f"near the cache of Dataset {mount.dataset}"
        wishes = [(self._settings.cache_weight, affinity.is_in(mount.cache_key, "true"))] if mount.cache_key else []
        expressions = [item for term in mount.cache_terms for item in term.get("matchExpressions", ())]
        wishes += [(t.weight, item) for t in self._settings.tiers for item in expressions if item.get("key") == t.key]
        if len(wishes) > MAX_EXPRESSIONS or len(draft.items("nodePreferred")) + len(wishes) > MAX_TERMS:
            draft.warn(f"Dataset {quoted(mount.dataset)} would add too many preferences, and adds none")
            return
        for weight, expression in wishes:
            draft.add_once("nodePreferred", affinity.node_preference(weight, expression), why)


def _mounts(draft: Draft, facts: Facts) -> list[_Mount]:
    names = {dig(volume, "persistentVolumeClaim", "claimName") for volume in draft.spec.get("volumes") or ()}
    if len(names := names - {None, ""}) > MAX_CLAIMS:
        raise Refusal("too_many_claims", f"spec.volumes names {len(names)} claims; allowed: {MAX_CLAIMS}")
    mounts: dict[str, _Mount] = {}
    for name in sorted(names):
        label = f"fluid.io/dataset.{name}.sched"
        required = draft.labels.get(label) == "required"
        claim = facts.volume_claim(draft.namespace, name)
        if isinstance(claim, Unknown):
            if required:
                raise Refusal(
                    "locality_unknown", f"label {label} is required, but the claim could not be read; try again"
                )
            draft.warn(f"claim {quoted(name)} could not be read, and counts as no Dataset")
        elif claim and claim.dataset:
            mount = _mount(draft, facts, claim, claim.dataset, required)
            if required and not mount.cache_key:
                raise Refusal(
                    "locality_unknown",
                    f"label {label} is required, but the node label of Dataset {quoted(claim.dataset)} needs its UID; "
                    "create the Dataset first, or drop the label",
                )
            if required or claim.dataset not in mounts:
                mounts[claim.dataset] = mount
        elif required:
            draft.warn(f"label {label} has no effect: the claim {'is no Dataset' if claim else 'does not exist yet'}")
    return [mounts[name] for name in sorted(mounts)]


def _mount(draft: Draft, facts: Facts, claim: VolumeClaim, name: str, required: bool) -> _Mount:
    dataset = facts.dataset(draft.namespace, name)
    if dataset is None or not dataset.bound:
        draft.warn(f"Dataset {quoted(name)} {'is not bound yet' if dataset else 'not found'}; locality may be partial")
    runtime = _runtime(facts, dataset)
    # A reference has no workers: the cache is that of the Dataset to which it refers.
    source = (dataset.refers_to if dataset else None) or claim.refers_to
    owner = facts.dataset(*source) if source else dataset
    owner_runtime = _runtime(facts, owner) if source else runtime
    if required and owner and owner.runtime_kind == "ThinRuntime":
        draft.warn(f"Dataset {quoted(name)} is required, but Fluid labels no node for a ThinRuntime")
    cache = owner_runtime or runtime
    return _Mount(
        dataset=name,
        required=required,
        cache_key=node_label(CACHE_PREFIX, "-".join(source or (draft.namespace, name)), owner.uid if owner else ""),
        client_selector=runtime.client_selector if runtime else {},
        cache_terms=cache.cache_terms if cache else owner.node_terms if owner else [],
    )


def _runtime(facts: Facts, dataset: Dataset | None) -> Runtime | None:
    if dataset is None or dataset.runtime_kind is None:
        return None
    return facts.runtime(dataset.runtime_kind, dataset.namespace, dataset.name)
