"""Stage: a worker's mode, and the affinity that keeps Exclusive datasets apart."""

from webhook.cluster.facts import Facts
from webhook.config.model import Config
from webhook.domain import affinity, keys
from webhook.domain.datasets import FUSE_PREFIX, Dataset, Mode, node_label, stated_mode
from webhook.domain.errors import quoted
from webhook.domain.tree import Json
from webhook.expanders import guards
from webhook.expanders.draft import Draft
from webhook.expanders.terms import require_any


def _rule(slot: str, term: Json, why: str) -> tuple[str, Json, Json, str]:
    return slot, term, affinity.widened(term), why


_RULES = {
    Mode.EXCLUSIVE: [_rule("antiRequired", affinity.AVOID_WORKERS, "Exclusive: apart from every worker")],
    Mode.SHARED: [
        _rule("antiRequired", affinity.AVOID_EXCLUSIVE, "Shared: apart from Exclusive workers"),
        _rule("antiPreferred", affinity.SPREAD_WORKERS, "Shared: spread out where possible"),
    ],
}


class PlacementStage:
    name = "placement"

    def __init__(self, config: Config) -> None:
        self._config = config
        self._cross_namespace = config.placement.cross_namespace
        self._guarded = config.placement.namespaces is not None

    def __call__(self, draft: Draft, facts: Facts) -> None:
        arrived = draft.subject.labels
        if draft.inject is not None:
            draft.set("label", keys.INJECT, draft.inject, "the StatefulSet's label holds for its pods")
        if keys.DATASET not in arrived:
            if arrived.get(keys.PLACEMENT) is not None:
                draft.set("label", keys.PLACEMENT, arrived[keys.PLACEMENT], "a label that is there stays")
            return
        draft.ours = True
        dataset_id = arrived[keys.DATASET] or ""
        dataset = facts.dataset_by_id(draft.namespace, dataset_id)
        mode = draft.mode = self._mode(draft, dataset)
        if self._guarded:
            draft.refusals += guards.exclusive(self._config, draft.namespace, mode)
        if dataset is None:
            if _fluid_will_add_rules(draft):
                draft.warn(f"Dataset {quoted(dataset_id)} not found; the rules go on the pods, not the template")
                return
            draft.warn(f"Dataset {quoted(dataset_id)} not found; its node affinity, if any, is left out")
        self._keep_apart(draft, mode)
        if fuse := node_label(FUSE_PREFIX, dataset_id, dataset.uid if dataset else "") if dataset_id else None:
            preference = affinity.node_preference(100, affinity.is_in(fuse, "true"))
            draft.add_once("nodePreferred", preference, "near the Dataset's FUSE clients")
        if dataset and dataset.node_terms:
            require_any(draft, dataset.node_terms, "the Dataset's node affinity")

    def _mode(self, draft: Draft, dataset: Dataset | None) -> Mode:
        arrived = draft.subject.labels
        stated = stated_mode(arrived)
        mode = stated or (dataset.mode if dataset else Mode.EXCLUSIVE)
        if dataset and dataset.mode is not mode:
            draft.warn(f"label {keys.PLACEMENT} says {mode}, but the Dataset is {dataset.mode}; the label holds")
        if draft.labels.get(keys.PLACEMENT) is None:
            why = "the Dataset's placement" if dataset else "the default placement"
            draft.set("label", keys.PLACEMENT, arrived[keys.PLACEMENT] if stated else mode.value, why)
        return mode

    def _keep_apart(self, draft: Draft, mode: Mode) -> None:
        for slot, term, wide, why in _RULES[mode]:
            present = draft.items(slot)
            if wide in present or (term is affinity.SPREAD_WORKERS and _is_efc(draft)):
                continue
            if not self._cross_namespace:
                draft.add_once(slot, term, why)
            elif term in present:
                draft.widen(slot, term, f"{why}, in any namespace")
            else:
                draft.add(slot, wide, why)


def _is_efc(draft: Draft) -> bool:
    owners = draft.subject.owners
    return draft.labels.get("role") == "efc-worker" or any(owner.get("kind") == "EFCRuntime" for owner in owners)


def _fluid_will_add_rules(draft: Draft) -> bool:
    """Fluid fills in a template that has no affinity at all, so some of the rules would cost it the rest."""
    owners = draft.subject.owners
    return (
        draft.is_template
        and draft.spec.get("affinity") is None
        and any(owner.get("apiVersion", "").startswith(f"{keys.FLUID_GROUP}/") for owner in owners)
    )
