"""Berth's state, and what runs or waits on each node."""

import re
from collections.abc import Callable, Sequence

from webhook.cluster.cache import ClusterCache
from webhook.cluster.records import Pod
from webhook.config.model import PlacementConfig
from webhook.domain.departures import timestamp
from webhook.domain.errors import BadInput, quoted
from webhook.domain.fit import REASON_PREFIX
from webhook.domain.objects import Json
from webhook.reports.audit import Finding, audit, audited_nodes
from webhook.reports.cluster_report import ClusterReport
from webhook.scheduling.node_index import NodeIndex

_ERRORS = ("shared_node", "oversold_nic", "unreadable_claim", "broken_inventory")
_WORD = r"[\w./-]"
_REQUIREMENT = re.compile(
    rf"\s*(?:(?P<no>!)?\s*(?P<key>{_WORD}+)(?:\s*(?P<sign>==?|!=)\s*(?P<value>{_WORD}*)"
    rf"|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,|$)"
)

Selector = Callable[[dict[str, str]], bool]


SWITCHED_OFF = "switched_off: the emergency switch is on, so the API server does not call Berth"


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


def conditions_of(findings: Sequence[Finding]) -> list[str]:
    return [f"{finding.kind}: {finding.subject}: {finding.detail}" for finding in findings if finding.kind in _ERRORS]


def parse_selector(text: str) -> Selector:
    """A label selector, as kubectl takes it."""
    tests: list[tuple[str, set[str] | None, bool]] = []
    position = 0
    while text[position:].strip():
        found = _REQUIREMENT.match(text, position)
        if found is None or (found["no"] and (found["sign"] or found["set"])):
            raise BadInput(
                f"--selector: cannot read {quoted(text[position:])}; try key=value, key!=value or key in (a,b)"
            )
        listed = found["value"] if found["sign"] else found["values"]
        values = None if listed is None else {value.strip() for value in listed.split(",")}
        tests.append((found["key"], values, bool(found["no"] or found["sign"] == "!=" or found["set"] == "notin")))
        position = found.end()
    return lambda labels: all(
        (key in labels and (values is None or labels[key] in values)) != negated for key, values, negated in tests
    )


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
        "keptFor": [{"pod": hold.title, "until": timestamp(hold.until)} for hold in cache.holds.active.get(name, ())],
    }


def _waiting(cache: ClusterCache, pods: list[Pod]) -> list[Json]:
    index, names = NodeIndex(cache), list(cache.nodes)
    reasons: dict[object, str] = {}
    kept_for = {hold.title for holds in cache.holds.active.values() for hold in holds}
    rows = []
    for pod in sorted(pods, key=lambda pod: pod.title):
        alike = (
            pod.namespace,
            pod.demand,
            pod.priority,
            (pod.uid in cache.reserved_nodes or pod.title in kept_for) and pod.uid,
        )
        if alike not in reasons:
            passed, failed, unresolvable = index.filter(
                pod.enforced_demand(cache.config), pod.uid, names, pod.priority, pod.title
            )
            distinct = sorted({reason.removeprefix(REASON_PREFIX) for reason in (failed | unresolvable).values()})
            reasons[alike] = f"Berth allows {len(passed)} of the nodes" if passed else "; ".join(distinct) or "no nodes"
        rows.append({"pod": pod.title, "mode": pod.demand.placement, "mbps": pod.demand.mbps, "reason": reasons[alike]})
    return rows


def status(report: ClusterReport, namespace: str | None, selector: Selector) -> Json:
    """The state is the whole cluster's; `namespace` and `selector` (on node labels) narrow the map."""
    cache = report.cache
    findings = audit(cache, report.unrelated)
    conditions = conditions_of(findings)
    if report.servers and not any(report.servers):
        conditions.insert(0, f"none of Berth's {len(report.servers)} pods is ready")
    conditions[:0] = [SWITCHED_OFF] * report.switched_off
    notices = observe_notices(report.installed_placement or cache.config.placement)
    names = [
        name
        for name in audited_nodes(cache)
        if selector(cache.nodes[name].labels if name in cache.nodes else {})
        and (namespace is None or any(pod.namespace == namespace for pod in cache.bound.get(name, {}).values()))
    ]
    return {
        **state(
            conditions, not all(report.servers) or any(finding.kind == "stale_claim" for finding in findings), notices
        ),
        "nodes": [_node(cache, name) for name in names],
        "waiting": _waiting(cache, [pod for pod in cache.pending.values() if namespace in (None, pod.namespace)]),
    }
