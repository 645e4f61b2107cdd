"""Why each pending pod is rejected, at a cost that does not grow with the pods times the nodes."""

from collections import Counter
from collections.abc import Hashable

from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod
from webhook.planning.placing import place_nominated


class Rejections:
    """Pods of one shape get the same answers, except from the few nodes that keep room for one of them."""

    def __init__(self, model: ClusterModel) -> None:
        self._model = model
        self._by_shape: dict[Hashable, Counter[str]] = {}
        self._nominated: dict[str, list[ModelPod]] = {}  # By node.
        for pod in model.pending:
            self._nominated.setdefault(pod.nominated, []).append(pod)

    def of(self, pod: ModelPod) -> Counter[str]:
        """How many nodes give each reason."""
        model, stranger = self._model, pod._replace(uid="", name="", nominated="")
        alike = PodFilter(model, stranger).shape, pod.priority
        if alike not in self._by_shape:
            with model.trial():
                place_nominated(model, model.pending, before=stranger)
                self._by_shape[alike] = PodFilter(model, stranger).reasons()
        reasons = self._by_shape[alike].copy()
        for node in model.nodes_with_its_room(pod) & model.nodes.keys():
            reasons.update(self._on(node, pod))
            reasons.subtract(self._on(node, stranger))
        return +reasons

    def _on(self, node: str, pod: ModelPod) -> list[str]:
        with self._model.trial():
            place_nominated(self._model, self._nominated.get(node, ()), before=pod)
            found = PodFilter(self._model, pod).rejects(self._model.nodes[node])
        return [found.message] if found else []
