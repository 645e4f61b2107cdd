"""Which Datasets lose caches when pods leave their nodes."""

from collections import Counter
from collections.abc import Callable, Sequence

from webhook.cluster.cache import ClusterCache
from webhook.domain import keys
from webhook.domain.objects import Json
from webhook.inspection.page import Page
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod


def dataset_name(cache: ClusterCache, namespace: str, dataset_id: str) -> str:
    """An id is not unique, so a Dataset is always shown with its namespace."""
    dataset = cache.datasets_by_id.get((namespace, dataset_id))
    return f"{namespace}/{dataset.name if dataset else dataset_id.removeprefix(f'{namespace}-')}"


def caches_lost(model: ClusterModel, leaving: list[ModelPod], waiting: Sequence[ModelPod] = ()) -> list[Json]:
    """`waiting` has those of them that will wait for their nodes."""

    def dataset_of(pod: ModelPod) -> str:
        return dataset_name(model.cache, pod.namespace, pod.labels.get(keys.DATASET, ""))

    lost = Counter(dataset_of(pod) for pod in leaving if pod.demand.placement)
    total = Counter(dataset_of(pod) for node in model.nodes.values() for pod in node.workers) if lost else lost
    kept = {name: {"keptIfNodeReturns": count} for name, count in Counter(map(dataset_of, waiting)).items()}
    return [{"dataset": name, "workers": lost[name], "of": total[name], **kept.get(name, {})} for name in sorted(lost)]


def show_caches_lost(page: Page, datasets: Sequence[Json]) -> None:
    def lines(count: Callable[[Json], int]) -> list[str]:
        return [f"{each['dataset']}: {count(each)} of {each['of']} worker(s)" for each in datasets if count(each)]

    page.section("Caches that are lost", lines(lambda each: each["workers"] - each.get("keptIfNodeReturns", 0)))
    title = "Caches that are kept if the node returns within placement.waitForNodeSeconds"
    page.section(title, lines(lambda each: each.get("keptIfNodeReturns", 0)))
