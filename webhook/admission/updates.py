"""An update to a pod. Only the labels and annotations that it changes are checked, and Berth adds nothing new."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from webhook.admission.bypass import check_node
from webhook.admission.chain import Chain
from webhook.admission.mutate import run_chain
from webhook.admission.record import undo_edits
from webhook.admission.verdict import Verdict
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import Caps
from webhook.cluster.enforcement import is_routed, route_for, scheduler_of
from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import enhancements, keys, schemas
from webhook.domain.datasets import stated_placement, worker_placement
from webhook.domain.errors import Refusal, quoted
from webhook.domain.objects import annotations_of, dig, labels_of
from webhook.domain.qos import stated_class_id
from webhook.expanders.guards import Guards, stray_placement
from webhook.expanders.policy import guards_of


def _changed(old: dict[str, str], new: dict[str, str]) -> set[str]:
    return {key for key in old.keys() | new.keys() if (key in old, old.get(key)) != (key in new, new.get(key))}


def _class_ids_from_template(
    chain: Chain, reader: ClusterReader, obj: schemas.Pod, namespace: str, guards: Guards
) -> tuple[set[str], set[str]]:
    """The class annotations that the pod's record says Berth wrote, and those of them that the pod may not have.

    An in-place update copies them and the record from the template, which may date from an older config.
    """
    config, annotations = chain.config, annotations_of(obj)
    class_keys = {config.network.net_class_annotation_key, config.network.class_id_allocation_anno_key}
    as_written = annotations_of(undo_edits(obj).pod)
    recorded = {key for key in class_keys if annotations.get(key) not in (None, as_written.get(key))}
    if guards.allows_own_class:  # The record can be forged, but this pod may state any class.
        return recorded, set()
    computed = run_chain(chain, reader, obj, namespace).annotations
    return recorded, {key for key in recorded if annotations[key] != computed.get(key)}


def _with_stored(obj: schemas.Pod, old: dict[str, str], names: set[str]) -> schemas.Pod:
    annotations = {key: value for key, value in annotations_of(obj).items() if key not in names}
    annotations |= {key: old[key] for key in names if key in old}
    return cast("schemas.Pod", {**obj, "metadata": {**dig(obj, "metadata"), "annotations": annotations}})


def _without_placement(obj: schemas.Pod) -> schemas.Pod:
    labels = {key: value for key, value in labels_of(obj).items() if key != keys.PLACEMENT}
    return cast("schemas.Pod", {**obj, "metadata": {**dig(obj, "metadata"), "labels": labels}})


def check_update(chain: Chain, reader: ClusterReader, stored: schemas.Pod, obj: schemas.Pod, namespace: str) -> Verdict:
    config, cache = chain.config, reader.cache
    warnings: list[str] = []
    refusals: list[Refusal] = []
    if keys.DATASET in labels_of(stored) and any(stray_placement(labels_of(obj))):
        obj = _without_placement(obj)  # It is no longer a worker.
    labels, annotations, old = labels_of(obj), annotations_of(obj), annotations_of(stored)
    changed = _changed(old, annotations)
    try:
        guards = guards_of(config, reader, namespace).for_an_update()
    except Refusal as refusal:
        return Verdict.denied(obj, [refusal])
    if keys.APPLIED in changed:
        recorded, outdated = _class_ids_from_template(chain, reader, obj, namespace, guards)
        changed -= recorded
        if outdated:  # A refusal would block the rollout.
            obj = _with_stored(obj, old, outdated)
    before, after = cache.read_pod(stored), cache.read_pod(obj)
    checks: list[Callable[[], object]] = []

    if keys.DATASET in labels and _changed(labels_of(stored), labels) & {keys.DATASET, keys.PLACEMENT}:
        checks.append(partial(stated_placement, labels))
    # Without its label, a worker is Exclusive as soon as its Dataset is deleted.
    by_labels = worker_placement(labels)
    if by_labels not in (worker_placement(labels_of(stored)), after.demand.placement):
        refusals += guards.placement(by_labels)
    if not any(stray_placement(labels_of(stored))):
        refusals += stray_placement(labels)
    if before.node and after.unlabelled and before.demand.placement and not before.unlabelled:
        refusals.append(Refusal("placement_fixed", f"label {keys.PLACEMENT} may not be removed from a bound worker"))
    if after.demand.placement not in (None, before.demand.placement):
        refusals += guards.placement(after.demand.placement)
        if before.demand.placement is None:
            refusals += _becoming_a_worker(cache, guards, obj, namespace)
        if after.node:
            check_node(cache, obj, warnings, refusals)
    if before.claim_pending and not after.claim_pending and not before.node and after.demand:
        refusals.append(
            Refusal("claim_pending", f"label {keys.CLAIM} must stay {keys.CLAIM_PENDING} until the pod is bound")
        )

    levels, class_key = config.qos.levels, config.network.net_class_annotation_key
    refusals += guards.levels(set(guards.possible_levels(annotations)) - set(guards.possible_levels(old)))
    if not any(guards.oom_priority(old)):
        refusals += guards.oom_priority(annotations)
    if class_key in changed:
        refusals += guards.class_id(annotations)
    if labels.get(keys.INJECT) != "false":
        if changed & levels.keys:
            checks.append(partial(levels.stated, annotations))
        if class_key in changed:
            checks.append(partial(stated_class_id, annotations, class_key))
        for family, aliases in config.qos.aliases.items():
            if (key := enhancements.source(annotations, family, aliases)) and key in changed:
                checks.append(partial(enhancements.parse, key, annotations[key]))

    for key in sorted(changed & _allocation_keys(config, bool(before.demand.mbps or after.demand.mbps))):
        was = f"must stay {quoted(old[key])}" if key in old else "may not be added"
        refusals.append(
            Refusal("allocation_fixed", f"annotation {key} belongs to the pod's network allocation, and {was}")
        )

    for check in checks:
        try:
            check()
        except Refusal as refusal:
            refusals.append(refusal)
    return Verdict.denied(obj, refusals, warnings) if refusals else Verdict.allowed(obj, warnings)


def _becoming_a_worker(cache: ClusterCache, guards: Guards, obj: schemas.Pod, namespace: str) -> Iterator[Refusal]:
    """Such a pod has none of what admission gives a worker, and its spec can no longer be changed."""
    placement = cache.config.placement
    if guards.policy_name is not None or cache.index(Caps).has_one_on_workers(namespace):
        cause = "the namespace's cap would not count it" if guards.policy_name is None else "its namespace has a policy"
    elif not dig(obj, "spec", "nodeName") and route_for(scheduler_of(obj), placement) and not is_routed(obj):
        cause = "it could be bound without Berth"
    else:
        return
    yield Refusal("late_worker", f"label {keys.DATASET} may not be added, since {cause}; create the pod with it")


def _allocation_keys(config: Config, requests_bandwidth: bool) -> set[str]:
    fixed = set(config.network.result_keys)
    if requests_bandwidth:
        fixed |= {
            keys.MAIN_CONTAINER,
            keys.QRM_DECLARATION,
            *((*keys.SHAPING, *keys.CNI_SHAPING) if config.network.shape else ()),
        }
    return fixed
