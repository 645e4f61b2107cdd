"""Checks an update to a pod. It is never patched, and only the labels and annotations that it changes are checked."""

from collections.abc import Callable
from functools import partial

from webhook.admission.bypass import check_node
from webhook.admission.verdict import Verdict
from webhook.cluster.cache import ClusterCache
from webhook.cluster.records import read_pod
from webhook.config.model import Config
from webhook.domain import enhancements, keys, schemas
from webhook.domain.datasets import stated_placement
from webhook.domain.errors import Refusal, quoted
from webhook.domain.objects import annotations_of, labels_of
from webhook.domain.qos import stated_class_id
from webhook.expanders import guards


def _changed(old: dict[str, str], new: dict[str, str]) -> set[str]:
    return {key for key in old.keys() | new.keys() if (key in old, old.get(key)) != (key in new, new.get(key))}


def check_update(config: Config, cache: ClusterCache, stored: schemas.Pod, obj: schemas.Pod, namespace: str) -> Verdict:
    warnings: list[str] = []
    refusals: list[Refusal] = []
    labels, annotations, old = labels_of(obj), annotations_of(obj), annotations_of(stored)
    changed = _changed(old, annotations)
    before, after = read_pod(stored, config), read_pod(obj, config)
    checks: list[Callable[[], object]] = []

    if keys.DATASET in labels and _changed(labels_of(stored), labels) & {keys.DATASET, keys.PLACEMENT}:
        checks.append(partial(stated_placement, labels))
    if after.demand.placement not in (None, before.demand.placement):
        refusals += guards.exclusive(config, namespace, after.demand.placement)
        if after.node:
            check_node(cache, config, obj, warnings, refusals)

    if before.claim_pending and not after.claim_pending and not before.node and after.demand:
        refusals.append(
            Refusal("claim_pending", f"label {keys.CLAIM} must stay {keys.CLAIM_PENDING} until the pod is bound")
        )

    levels, class_key = config.qos.levels, config.network.net_class_annotation_key
    gained = set(levels.matching(annotations)) - set(levels.matching(old))
    refusals += guards.levels(config, namespace, gained)
    if class_key in changed:
        refusals += guards.class_id(config, namespace, annotations)
    if labels.get(keys.INJECT) != "false":
        if changed & levels.keys:
            checks.append(partial(levels.stated, annotations))
        if class_key in changed:
            checks.append(partial(stated_class_id, annotations, class_key))
        for family, aliases in config.qos.aliases.items():
            if (key := enhancements.source(annotations, family, aliases)) and key in changed:
                checks.append(partial(enhancements.parse, key, annotations[key]))

    fixed = set(config.network.result_keys)
    if before.demand.mbps or after.demand.mbps:
        fixed |= {keys.MAIN_CONTAINER, *keys.SHAPING} if config.network.shape else {keys.MAIN_CONTAINER}
    for key in sorted(changed & fixed):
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
