"""Berth's state, and what runs or waits on each node."""

from collections.abc import Hashable, Sequence

from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import why_beyond_cap
from webhook.cluster.pods import Pod
from webhook.cluster.shapes import NodeShapes
from webhook.config.model import PlacementConfig
from webhook.domain.departures import timestamp
from webhook.domain.fit import NO_BANDWIDTH
from webhook.domain.objects import Json
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.findings import ADVICE, NO_SCHEDULER, REMOVED_SCHEDULER, Finding, audit, audited_nodes
from webhook.inspection.health import SWITCHED_OFF, advertises_nothing, dead_nodes, why_nothing_is_advertised
from webhook.inspection.namespaces import namespace_table
from webhook.planning.filters import NOT_ADVERTISED, PodFilter, describe
from webhook.planning.model import ClusterModel
from webhook.planning.placing import place_nominated
from webhook.planning.selectors import LabelSelector
from webhook.returning.holds import Holds
from webhook.returning.waiting import describe_wait

ERRORS = ("shared_node", "oversold_nic", "unreadable_claim", "broken_inventory", REMOVED_SCHEDULER)


def state(conditions: Sequence[str], working: bool, notices: Sequence[str] = ()) -> Json:
    """Opni's three states, with conditions as plain strings. Notices are worth knowing, but are not errors."""
    result = {"state": "Error" if conditions else "Working" if working else "Ready", "conditions": list(conditions)}
    return result | {"notices": list(notices)} if notices else result


def observe_notices(placement: PlacementConfig) -> list[str]:
    if placement.mode == "observe":
        return ["observe mode: Berth changes and refuses nothing, and guarantees nothing"]
    return [f"observe mode in the namespaces {', '.join(placement.observe_namespaces)}"] * bool(
        placement.observe_namespaces
    )


def _conditions_of(findings: Sequence[Finding]) -> list[str]:
    return [f"{finding.kind}: {finding.subject}: {finding.detail}" for finding in findings if finding.kind in ERRORS]


def dataset_name(cache: ClusterCache, namespace: str, dataset_id: str) -> str:
    """An id is not unique, so a Dataset is always shown with its namespace."""
    dataset = cache.datasets_by_id.get((namespace, dataset_id))
    return f"{namespace}/{dataset.name if dataset else dataset_id.removeprefix(f'{namespace}-')}"


def _node(cache: ClusterCache, name: str) -> Json:
    info = cache.node_info(name)
    pods = cache.bound.get(name, {}).values()
    placements = {pod.demand.placement.value for pod in pods if pod.demand.placement}
    usage = info.usage()
    return {
        "name": name,
        "mode": min(placements, default=None),
        "datasets": sorted({dataset_name(cache, pod.namespace, pod.dataset) for pod in pods if pod.demand.placement}),
        "nics": [
            {"name": nic.id, "allocatable": nic.allocatable, "used": sum(usage[nic.id].values())}
            for nic in info.inventory.nics
        ],
        "allocations": [
            {"pod": pod.title, "nic": pod.nic or None, "mbps": pod.demand.mbps, "attributes": dict(pod.attributes)}
            for pod in sorted(pods, key=lambda pod: pod.title)
            if pod.demand.mbps
        ],
        "keptFor": [
            {"pod": hold.title, "until": None if hold.tied else timestamp(hold.until)}
            for hold in cache.index(Holds).by_node.get(name, ())
        ],
    }


def why_not_scheduled(cache: ClusterCache, pod: Pod) -> str | None:
    """What keeps a pending pod from every node, whether or not one has room."""
    return NO_SCHEDULER if pod.lacks_scheduler else describe_wait(cache, pod) or why_beyond_cap(cache, pod)


def _waiting(model: ClusterModel, namespace: str | None) -> list[Json]:
    reasons: dict[Hashable, tuple[int, str]] = {}
    rows = []
    for pod in sorted(model.pending, key=lambda pod: pod.title):
        if not pod.demand or namespace not in (None, pod.namespace):
            continue
        alike = PodFilter(model, pod).shape, pod.priority
        if alike not in reasons:
            with model.trial():
                place_nominated(model, model.pending, before=pod)
                refused = PodFilter(model, pod).reasons()
            fits = len(model.nodes) - refused.total()
            reasons[alike] = fits, f"it fits on {fits} of the nodes" if fits else describe(refused)
        fits, reason = reasons[alike]
        if known := model.cache.pods.get(pod.uid):
            reason = why_not_scheduled(model.cache, known) or reason
        rows.append(
            {"pod": pod.title, "mode": pod.demand.placement, "mbps": pod.demand.mbps, "fits": fits, "reason": reason}
        )
    return rows


def status(report: ClusterReport, namespace: str | None, selector: LabelSelector) -> Json:
    """The state is the whole cluster's; `namespace` and `selector` (on node labels) narrow the map."""
    cache = report.cache
    findings = audit(cache, report.unrelated)
    health = report.health
    conditions = [SWITCHED_OFF] * health.switched_off + [health.down] * bool(health.down)
    conditions += [*_conditions_of(findings), *dead_nodes(cache)]
    notices = observe_notices(cache.config.placement) + report.versions.notices()
    notices += [
        f"{each.kind}: {each.subject}: {each.detail}. {ADVICE[each.kind]}"
        for each in findings
        if each.kind in ("repair_taint", "unknown_speed")
    ]
    waiting = _waiting(report.model, namespace)
    is_expected = health.is_installed and cache.config.advertises and cache.config.placement.mode != "observe"
    is_needed = any(NOT_ADVERTISED.message in row["reason"] for row in waiting)
    if (is_expected or is_needed) and advertises_nothing(cache):
        conditions.append(f"nothing_advertised: no bandwidth pod can be scheduled. {why_nothing_is_advertised(cache)}")
    if (
        cache.nodes
        and not cache.index(NodeShapes).most_mbps
        and (count := sum(bool(pod.demand.mbps) for pod in cache.pending.values()))
    ):
        conditions.append(f"no_bandwidth: {count} bandwidth pod(s) wait, since {NO_BANDWIDTH}")
    if homeless := sum(not row["fits"] for row in waiting):
        notices.append(f"{homeless} pod(s) wait, and no node would take them; `berth explain` says why")
    names = [
        name
        for name in audited_nodes(cache)
        if selector.matches(cache.nodes[name].labels if name in cache.nodes else {})
        and (namespace is None or any(pod.namespace == namespace for pod in cache.bound.get(name, {}).values()))
    ]
    return {
        **state(
            conditions, not all(health.servers) or any(finding.kind == "stale_claim" for finding in findings), notices
        ),
        "nodes": [
            _node(cache, name) | {"enforcement": report.delivery.of_node(name, cache.bound.get(name, {}))}
            for name in names
        ],
        "namespaces": [row for row in namespace_table(cache) if namespace in (None, row["namespace"])],
        "waiting": waiting,
        "versions": report.versions.rows(),
    }
