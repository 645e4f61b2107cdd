"""Why a pod that reads a Dataset may be slow: where the caches are, and whose traffic fills the links to them."""

from collections.abc import Iterator

from webhook.apiserver import kinds
from webhook.domain import keys
from webhook.domain.datasets import Dataset, read_dataset, read_pvc
from webhook.domain.delivery import Direction
from webhook.domain.objects import Json, dig, is_finished
from webhook.domain.traffic import LEASE_PREFIX, PodTraffic
from webhook.inspection.cluster import Cluster
from webhook.inspection.page import Page
from webhook.inspection.session import Session
from webhook.inspection.traffic import Figures, figures_by_node

_FULL = 0.85  # Of the link's speed. Received traffic is shaped at 0.9.
_MOST_USERS, _MOST_NODES = 3, 50
_PURPOSE = "the Datasets that it reads"


def _datasets(cluster: Cluster, pod: Json) -> Iterator[Dataset]:
    """Those that have the caches. A Dataset may only refer to one in another namespace."""
    namespace = pod["metadata"].get("namespace") or "default"
    for volume in dig(pod, "spec", "volumes") or ():
        name = dig(volume, "persistentVolumeClaim", "claimName")
        claim = cluster.find(kinds.PVC, namespace, name, _PURPOSE) if name else None
        if claim is None or (pvc := read_pvc(claim)).dataset is None:
            continue
        if found := cluster.find(kinds.DATASET, *(pvc.refers_to or (namespace, pvc.dataset)), _PURPOSE):
            dataset = read_dataset(found)
            target = cluster.find(kinds.DATASET, *dataset.refers_to, _PURPOSE) if dataset.refers_to else None
            yield read_dataset(target) if target else dataset


def _worker_nodes(cluster: Cluster, dataset: Dataset) -> dict[str, str] | None:
    """Each running worker's node, by the worker's title. None if the user may not see them."""
    purpose, before = f"the workers of {dataset.namespace}/{dataset.name}", len(cluster.not_read)
    pods = cluster.labelled(kinds.POD, dataset.namespace, f"{keys.DATASET}={dataset.id}", purpose)
    running = (each for each in pods if dig(each, "spec", "nodeName") and not is_finished(each))
    found = {f"{dataset.namespace}/{each['metadata']['name']}": each["spec"]["nodeName"] for each in running}
    return None if len(cluster.not_read) > before else found


def _rate(pod: PodTraffic, direction: Direction) -> float:
    return (pod.sent if direction is Direction.SENDING else pod.received) or 0


def _link(node: str, figures: Figures | None, direction: Direction, own: list[str]) -> Json:
    """The node's fullest link. `own` are the pods there that the question is about."""
    links = [each for each in figures.traffic["links"] if each.speed] if figures and not figures.are_outdated else []
    if figures is None or not links:
        return {"node": node, "direction": direction, "full": None}
    rates = {each: each.sent if direction is Direction.SENDING else each.received for each in links}
    link = max(links, key=lambda each: rates[each] / each.speed)
    pods = sorted(figures.traffic["pods"], key=lambda each: -_rate(each, direction))
    shown = [each for n, each in enumerate(pods) if each.pod in own or (n < _MOST_USERS and _rate(each, direction))]
    return {
        "node": node,
        "direction": direction,
        "full": rates[link] >= _FULL * link.speed,
        "mbps": rates[link],
        "linkMbps": link.speed,
        "ageSeconds": figures.age,
        "pods": [{"pod": each.pod, "mbps": _rate(each, direction), "requestedMbps": each.requested} for each in shown],
    }


def explain_reading(session: Session, pod: Json) -> Json | None:
    """None unless the pod is bound, and mounts a Dataset."""
    cluster, node = session.cluster, dig(pod, "spec", "nodeName")
    datasets = {f"{each.namespace}/{each.name}": each for each in _datasets(cluster, pod)} if node else {}
    if not datasets:
        return None
    workers = {title: _worker_nodes(cluster, dataset) for title, dataset in datasets.items()}
    elsewhere: dict[str, list[str]] = {}
    for worker, its_node in (pair for found in workers.values() for pair in (found or {}).items()):
        if its_node != node:
            elsewhere.setdefault(its_node, []).append(worker)

    namespace, purpose = cluster.berth_namespace(session.berth_namespace), "whether links are full"
    if len(elsewhere) > _MOST_NODES:
        leases = cluster.labelled(kinds.LEASE, namespace, keys.USAGE, purpose)
    else:
        found = (cluster.find(kinds.LEASE, namespace, LEASE_PREFIX + name, purpose) for name in (node, *elsewhere))
        leases = list(filter(None, found))
    figures = figures_by_node(leases)
    title = f"{pod['metadata'].get('namespace') or 'default'}/{pod['metadata']['name']}"
    links = [_link(name, figures.get(name), Direction.SENDING, own) for name, own in sorted(elsewhere.items())]
    return {
        "datasets": [
            {
                "dataset": name,
                "workers": None if nodes is None else len(nodes),
                "besideACache": None if nodes is None else node in nodes.values(),
            }
            for name, nodes in workers.items()
        ],
        "links": [
            _link(node, figures.get(node), Direction.RECEIVING, [title]),
            *sorted(links, key=lambda each: not each["full"]),
        ],
    }


def _describe_dataset(row: Json) -> str:
    if not row["workers"]:
        return (
            "its workers cannot be seen" if row["workers"] is None else "it has no running worker, so nothing is cached"
        )
    if not row["besideACache"]:
        return f"none of its {row['workers']} worker(s) is on this node, so every read crosses the network"
    return (
        "its only worker is on this node"
        if row["workers"] == 1
        else f"one of its {row['workers']} workers is on this node"
    )


def _describe_link(link: Json) -> str:
    is_own = link["direction"] is Direction.RECEIVING
    whose = f"{'Its own node' if is_own else 'Worker node'} {link['node']}"
    if link["full"] is None:
        return f"{whose}: no recent figures"
    users = ", ".join(
        f"{each['pod']} {each['mbps']:g} (requests {each['requestedMbps'] or 'none'})" for each in link["pods"]
    )
    rate = (
        f"{'receives' if is_own else 'sends'} {link['mbps']:g} of {link['linkMbps']} Mbps ({link['ageSeconds']} s ago)"
    )
    return f"{whose} is {'full' if link['full'] else 'not full'}: it {rate}" + f". By pod: {users}" * bool(users)


def show_reading(page: Page, result: Json) -> None:
    page.heading("Reading")
    for row in result["datasets"]:
        page.line(f"  Dataset {row['dataset']}: {_describe_dataset(row)}", "" if row["besideACache"] else "yellow")
    for link in page.few(result["links"]):
        page.line(f"  {_describe_link(link)}", "yellow" if link["full"] else "")
    page.rest(result["links"])
