"""Finds pods that a volume ties to the one node that Berth refuses."""

from webhook.inspection.findings import PINNED, Finding
from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod


def pinned_volume(model: ClusterModel, pod: ModelPod) -> Finding | None:
    for pvc in pod.claims if pod.demand else ():
        volume = model.objects.storage.volume_of((pod.namespace, pvc))
        if volume is None or volume.selection is None:
            continue
        nodes = [node for node in model.nodes.values() if not volume.selection.mismatch(node.name, node.labels)]
        if len(nodes) == 1 and (rejection := PodFilter(model, pod).berth_rejects(nodes[0])):
            tie = f"PVC {pvc} is bound to volume {model.objects.storage.volume_name((pod.namespace, pvc))}"
            return Finding(PINNED, pod.title, f"{tie}, which is only on {nodes[0].name}: {rejection.message}")
    return None
