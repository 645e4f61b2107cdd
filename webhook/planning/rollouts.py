"""Makes one change in the model: creates its pods as far as quotas allow, places them, and replaces the old ones."""

from collections import Counter
from collections.abc import Hashable, Iterable

from webhook.cluster.enforcement import enforced_demand
from webhook.planning.accounts import Accounts
from webhook.planning.changes import Change
from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel, ModelNode
from webhook.planning.objects import ModelPod
from webhook.planning.placing import Placer
from webhook.planning.workloads import asks_for_more

_ORDER = "the order in which the rollout replaces pods, and the nodes that they get meanwhile"


class Controllers:
    def __init__(self, model: ClusterModel, outage: str) -> None:
        """`outage` says why no worker or bandwidth pod can be created now, if that is so."""
        self._model, self._outage, self._accounts = model, outage, Accounts(model)
        self._reasons: dict[Hashable, Counter[str]] = {}

    def delete(self, pod: ModelPod) -> None:
        model = self._model
        self._accounts.delete(pod)
        if not pod.node:
            model.remove_pending_pod(pod)
        elif pod.node in model.nodes:
            model.remove_pod(pod)

    def carry_out(self, change: Change, placer: Placer) -> None:
        done = self._roll(change, placer) if change.rolled else 0
        if change.left:
            return
        created = []
        for pod in change.new[done:]:
            if not self._create(change, pod):
                break
            created.append(pod)
        change.needs_room = placer.place(created)
        change.left = change.needs_room + change.new[done + len(created) :]
        if placer.depends_on_first_choice:
            change.not_checked.append("where the scheduler puts the first replica; the count is for its worst choice")
        if placer.depends_on_order and change.left:
            change.not_checked.append("whether another replica takes the node of one that has a volume there")
        if change.needs_room:
            self._note_reasons(change, change.needs_room[0])

    def _create(self, change: Change, pod: ModelPod) -> bool:
        needs_berth = self._outage and enforced_demand(pod, self._model.config.placement)
        if refusal := self._outage if needs_berth else self._accounts.create(pod):
            change.blocked_by.append(refusal)
            change.not_checked += self._accounts.doubts(pod)
            change.is_capped = True
        return not refusal

    def quotas_allow(self, created: Iterable[ModelPod], deleted: Iterable[ModelPod] = ()) -> bool:
        with self._model.trial():
            for pod in deleted:
                self._accounts.delete(pod)
            return not any(map(self._accounts.create, created))

    def _note_reasons(self, change: Change, pod: ModelPod) -> None:
        pod_filter = PodFilter(self._model, pod)
        change.reasons = self._reasons[pod_filter.shape] = self._reasons.get(pod_filter.shape) or pod_filter.reasons()

    def _roll(self, change: Change, placer: Placer) -> int:
        """Delete the old pods, placing new ones only as that requires. Returns how many were placed."""
        assert change.workload
        model, rollout = self._model, change.workload.pod_set.rollout
        if self._order_matters(change, placer):
            change.not_checked.append(_ORDER)
        placed, freed = 0, list[ModelNode]()
        for deleted, old in enumerate(change.rolled):
            still_running = len(change.kept) + len(change.rolled) - deleted - 1
            needed = len(change.new) if rollout.all_first else rollout.pods_to_keep(change.replicas) - still_running
            for pod in change.new[placed : max(needed, 0)]:
                if not self._create(change, pod):
                    change.left = change.new[placed:]
                    change.blocked_by.append("the rollout would stop, since it creates a pod before it deletes one")
                    return placed
                if not placer.place_one(pod, freed[-1:]):
                    self._stop(change, placer, placed, change.rolled[deleted:])
                    return placed
                placed += 1
            self.delete(old)
            freed.append(model.nodes[old.node])
        return placed

    def _stop(self, change: Change, placer: Placer, placed: int, old: list[ModelPod]) -> None:
        change.left = change.new[placed:]
        self._note_reasons(change, change.left[0])
        with self._model.trial():
            for pod in old:
                self._model.remove_pod(pod)
            change.needs_room = placer.place(change.left)
        if not change.needs_room:
            assert change.workload
            change.needs_room = change.left if change.workload.pod_set.rollout.all_first else change.left[:1]
            change.blocked_by.append(
                "the rollout would stop: there is no room for its surge, the new pod that must run before an old one "
                "is deleted. Allow maxUnavailable, or make room"
            )

    def _order_matters(self, change: Change, placer: Placer) -> bool:
        """It does not if each new pod can take an old one's place, or if there is room for all of both."""
        model, new = self._model, change.new[-1]
        pod_filter = PodFilter(model, new)
        if pod_filter.topology_keys or new.constraints.affinity:
            return True
        is_like_for_like = all(
            not asks_for_more(model, new, old)
            and (new.nominated or not pod_filter.rejects_even_if_empty(model.nodes[old.node]))
            for old in change.rolled
        )
        assert change.workload
        if is_like_for_like or change.workload.pod_set.rollout.all_first:
            return False
        with model.trial():
            return bool(placer.place(change.new))
