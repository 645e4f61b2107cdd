"""Stage: a worker's placement, and the affinity that keeps Exclusive datasets apart."""

from collections.abc import Iterable

from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import affinity, keys, schemas
from webhook.domain.datasets import FUSE_PREFIX, Dataset, Placement, node_label, stated_placement
from webhook.domain.errors import quoted
from webhook.domain.objects import dig
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation
from webhook.expanders.scope import is_worker
from webhook.expanders.terms import require_any, satisfies_any

_REQUIRED, _PREFERRED = WritableField.ANTI_REQUIRED, WritableField.ANTI_PREFERRED
_ANTI_AFFINITY = {
    Placement.EXCLUSIVE: [(_REQUIRED, affinity.AVOID_WORKERS, "Exclusive: apart from every worker")],
    Placement.SHARED: [
        (_REQUIRED, affinity.AVOID_EXCLUSIVE, "Shared: apart from Exclusive workers"),
        (_PREFERRED, affinity.SPREAD_WORKERS, "Shared: spread out where possible"),
    ],
}


class PlacementStage:
    name = "placement"

    def __init__(self, config: Config) -> None:
        self._config = config

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        arrived = mutation.subject.labels
        if not is_worker(arrived):
            if arrived.get(keys.PLACEMENT) is not None:
                mutation.set(
                    WritableField.LABEL, keys.PLACEMENT, arrived[keys.PLACEMENT], "an existing label is never removed"
                )
            return
        dataset_id = arrived[keys.DATASET] or ""
        dataset = reader.dataset_by_id(mutation.namespace, dataset_id)
        if dataset is None and mutation.is_template and keys.PLACEMENT not in arrived:
            # Any placement would be a guess, and a template would keep it.
            mutation.warn(f"Dataset {quoted(dataset_id)} not found; its pods get their placement when they are created")
            return
        placement = mutation.placement = self._placement(mutation, dataset)
        mutation.refusals += mutation.guards.placement(placement)
        if dataset is None:
            if _fluid_will_add_rules(mutation):
                mutation.warn(f"Dataset {quoted(dataset_id)} not found; the rules go on the pods, not the template")
                return
            mutation.warn(f"Dataset {quoted(dataset_id)} not found; its node affinity, if any, is left out")
        is_copied = dataset and dataset.node_terms and _has_a_workers_affinity(mutation)
        self._keep_apart(mutation, placement)
        if fuse := node_label(FUSE_PREFIX, dataset_id, dataset.uid if dataset else "") if dataset_id else None:
            preference = affinity.node_preference(100, affinity.is_in(fuse, "true"))
            mutation.add_once(WritableField.NODE_PREFERRED, preference, "near the Dataset's FUSE clients")
        if dataset and dataset.node_terms:
            if not is_copied:
                require_any(mutation, dataset.node_terms, "the Dataset's node affinity")
            elif not (mutation.items(WritableField.NODE_REQUIRED) and satisfies_any(mutation, dataset.node_terms)):
                mutation.warn("the Dataset's node affinity has changed since Fluid copied it; the old one is used")
        if dataset and mutation.subject.copied_terms is not None:
            mutation.dataset_has_changed = mutation.subject.copied_terms != mutation.items(WritableField.NODE_REQUIRED)

    def _placement(self, mutation: PodMutation, dataset: Dataset | None) -> Placement:
        arrived = mutation.subject.labels
        stated = stated_placement(arrived)
        placement = stated or (dataset.placement if dataset else Placement.EXCLUSIVE)
        if dataset and dataset.placement is not placement:
            mutation.warn(
                f"label {keys.PLACEMENT} says {placement}, but the Dataset is {dataset.placement}; the label is used"
            )
        if mutation.labels.get(keys.PLACEMENT) is None:
            why = "the Dataset's placement" if dataset else "the default placement"
            mutation.set(
                WritableField.LABEL, keys.PLACEMENT, arrived[keys.PLACEMENT] if stated else placement.value, why
            )
        return placement

    def _keep_apart(self, mutation: PodMutation, placement: Placement) -> None:
        for field, term, why in _ANTI_AFFINITY[placement]:
            present, wide = mutation.items(field), affinity.widened(term)
            if wide in present or (term is affinity.SPREAD_WORKERS and _is_efc(mutation)):
                continue
            if not self._config.placement.cross_namespace:
                mutation.add_once(field, term, why)
            elif term in present:
                mutation.widen(field, term, f"{why}, in any namespace")
            else:
                mutation.add(field, wide, why)


def _has_a_workers_affinity(mutation: PodMutation) -> bool:
    """Whether Fluid has written its affinity, or Berth has in its place. Fluid never updates the node terms, and adding
    the Dataset's current ones could leave no node that matches both."""
    if not (preferences := mutation.items(WritableField.NODE_PREFERRED)):
        return False
    preferred = (dig(each, "preference", "matchExpressions", 0, "key") for each in preferences)
    fluids = affinity.AVOID_WORKERS, affinity.AVOID_EXCLUSIVE
    apart = any(affinity.narrowed(term) in fluids for term in mutation.items(_REQUIRED))
    return apart and any(str(key).startswith(FUSE_PREFIX) for key in preferred)


def _is_efc(mutation: PodMutation) -> bool:
    owners = mutation.subject.owners
    return mutation.labels.get("role") == "efc-worker" or any(owner.get("kind") == "EFCRuntime" for owner in owners)


def _fluid_will_add_rules(mutation: PodMutation) -> bool:
    """Fluid skips a template that has any affinity, so add none: Fluid will add all of it, the Dataset's included."""
    return mutation.is_template and mutation.spec.get("affinity") is None and is_fluids(mutation.subject.owners)


def is_fluids(owners: Iterable[schemas.Owner]) -> bool:
    return any(owner.get("apiVersion", "").startswith(f"{keys.FLUID_GROUP}/") for owner in owners)
