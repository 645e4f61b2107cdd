"""Berth's state, and what runs or waits on each node."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import why_beyond_cap
from webhook.cluster.pods import Pod
from webhook.cluster.shapes import NodeShapes
from webhook.domain import keys
from webhook.domain.departures import timestamp
from webhook.domain.errors import printable
from webhook.domain.fit import NO_BANDWIDTH
from webhook.domain.objects import Json
from webhook.domain.selectors import LabelSelector
from webhook.inspection.caches import dataset_name
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.delivery import OFF
from webhook.inspection.findings import (
    ADVICE,
    ERRORS,
    NO_INVENTORY,
    NO_SCHEDULER,
    REMOVED_SCHEDULER,
    Finding,
    audit,
    audited_nodes,
)
from webhook.inspection.health import (
    NOT_INSTALLED,
    advertises_nothing,
    dead_nodes,
    observe_notices,
    state,
    why_nothing_is_advertised,
)
from webhook.inspection.namespaces import namespace_table
from webhook.inspection.page import Page
from webhook.inspection.session import Session
from webhook.planning.filters import NOT_ADVERTISED, describe
from webhook.planning.model import ClusterModel
from webhook.planning.pending import Rejections
from webhook.returning.holds import Holds
from webhook.returning.waiting import describe_wait

_MOST_NODES = 40
_BAR = 10
_COLOURS = {"Ready": "green", "Working": "yellow", "Error": "red", "Exclusive": "magenta", "Shared": "cyan"}


def _conditions_of(findings: Sequence[Finding]) -> list[str]:
    return [f"{finding.kind}: {finding.subject}: {finding.detail}" for finding in findings if finding.kind in ERRORS]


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
            if name in cache.nodes
        ],
    }


def why_not_scheduled(cache: ClusterCache, pod: Pod) -> str | None:
    """What keeps a pending pod from every node, whether or not one has room."""
    return NO_SCHEDULER if pod.lacks_scheduler else describe_wait(cache, pod) or why_beyond_cap(cache, pod)


def _waiting(model: ClusterModel, namespace: str | None) -> list[Json]:
    rejections, rows = Rejections(model), []
    for pod in sorted(model.pending, key=lambda pod: pod.title):
        if not pod.demand or namespace not in (None, pod.namespace):
            continue
        refused = rejections.of(pod)
        fits = len(model.nodes) - refused.total()
        reason = f"it fits on {fits} of the nodes" if fits else describe(refused)
        if known := model.cache.pods.get(pod.uid):
            reason = why_not_scheduled(model.cache, known) or reason
        rows.append(
            {"pod": pod.title, "mode": pod.demand.placement, "mbps": pod.demand.mbps, "fits": fits, "reason": reason}
        )
    return rows


def read_for_status(session: Session) -> list[Json]:
    """Returns the StatefulSets that lack workers."""
    session.read()
    session.read_health()
    session.read_denials()
    session.cluster.read_optional(session.report, kinds.QUOTA, "the namespaces' caps")
    return [
        {
            "namespace": each.namespace,
            "name": each.name,
            "wanted": each.wanted,
            "missing": each.missing,
            "reason": cause,
        }
        for _, each, cause in session.missing_workers()
    ]


def _concerns(cache: ClusterCache, finding: Finding, namespace: str | None) -> bool:
    """What one namespace's pods do among themselves does not change the state that another is shown."""
    if namespace and finding.kind in ("shared_node", "oversold_nic"):
        return any(pod.namespace == namespace for pod in cache.bound.get(finding.subject, {}).values())
    pod = {REMOVED_SCHEDULER: finding.subject, "stale_claim": finding.detail}.get(finding.kind)
    return pod is None or namespace in (None, pod.partition("/")[0])


def status(report: ClusterReport, missing: list[Json], namespace: str | None, selector: LabelSelector) -> Json:
    """`namespace` narrows the pods and their faults, and it and `selector` (on node labels) the map."""
    cache = report.cache
    findings = [each for each in audit(cache, report.unrelated) if _concerns(cache, each, namespace)]
    missing = [row for row in missing if namespace in (None, row["namespace"])]
    health = report.health
    conditions = [*filter(None, [health.switched_off, health.down]), *health.denials]
    conditions += [*_conditions_of(findings), *dead_nodes(cache)]
    is_whole = ("", keys.KUBE_SYSTEM) in cache.records(kinds.NAMESPACE)  # Not a snapshot that was written by hand.
    notices = [NOT_INSTALLED] * (is_whole and not health.is_installed and not health.is_called)
    notices += observe_notices(cache.config.placement) + report.versions.notices()
    notices += [
        f"{each.kind}: {each.subject}: {each.detail}. {ADVICE[each.kind]}"
        for each in findings
        if each.kind in ("repair_taint", "unknown_speed", NO_INVENTORY)
    ]
    waiting = _waiting(report.model, namespace)
    is_expected = health.is_installed and cache.config.advertises and cache.config.placement.mode != "observe"
    is_needed = any(NOT_ADVERTISED.message in row["reason"] for row in waiting)
    if (is_expected or is_needed) and advertises_nothing(cache):
        conditions.append(f"nothing_advertised: no bandwidth pod can be scheduled. {why_nothing_is_advertised(cache)}")
    if cache.nodes and not cache.index(NodeShapes).most_mbps and (count := sum(bool(row["mbps"]) for row in waiting)):
        conditions.append(f"no_bandwidth: {count} bandwidth pod(s) wait, since {NO_BANDWIDTH}")
    if homeless := sum(not row["fits"] for row in waiting):
        notices.append(f"{homeless} pod(s) wait, and no node would take them; `berth explain` says why")
    if missing:
        notices.append(f"{sum(row['missing'] for row in missing)} worker(s) should exist and do not")
    is_working = bool(missing) or not all(health.servers) or any(each.kind == "stale_claim" for each in findings)
    names = [
        name
        for name in audited_nodes(cache)
        if (name in cache.nodes or cache.node_info(name).occupants or cache.node_info(name).unreadable)
        and selector.matches(cache.nodes[name].labels if name in cache.nodes else {})
        and (namespace is None or any(pod.namespace == namespace for pod in cache.bound.get(name, {}).values()))
    ]
    return {
        **state(conditions, is_working, notices),
        "nodes": [
            _node(cache, name) | {"enforcement": report.delivery.of_node(name, cache.bound.get(name, {}))}
            for name in names
        ],
        "namespaces": [row for row in namespace_table(cache) if namespace in (None, row["namespace"])],
        "waiting": waiting,
        "notCreated": missing,
        "versions": report.versions.rows(),
    }


def _bar(page: Page, name: str, used: int, total: int) -> Text:
    filled = min(_BAR, -(-used * _BAR // total)) if total else 0
    full, empty = "#." if page.console.options.ascii_only else "█░"
    bar = full * filled + empty * (_BAR - filled), "red" if used > total else "green"
    return Text.assemble(bar, f" {used}/{total} {printable(name)}")


def _show_node_rows(page: Page, nodes: Sequence[Json]) -> None:
    rows = [
        (
            node["name"],
            Text(node["mode"] or "-", _COLOURS.get(node["mode"], "")),
            page.joined(node["datasets"], 3) or "-",
            Text("\n").join(_bar(page, nic["name"], nic["used"], nic["allocatable"]) for nic in node["nics"]),
        )
        for node in nodes
    ]
    page.table(("NODE", "PLACEMENT", "DATASETS", "NICS (Mbps)"), rows)


def _load(node: Json) -> float:
    return float(max((nic["used"] / max(nic["allocatable"], 1) for nic in node["nics"]), default=0))


def _show_summary(page: Page, nodes: list[Json]) -> None:
    held = Counter((dataset, node["mode"]) for node in nodes for dataset in node["datasets"]).most_common()
    page.table(
        ("DATASET", "PLACEMENT", "NODES"),
        [(name, placement, str(count)) for (name, placement), count in page.few(held)],
    )
    page.rest(held)
    if busiest := sorted(filter(_load, nodes), key=_load, reverse=True):
        page.heading("Busiest NICs")
        _show_node_rows(page, page.few(busiest))
    page.line("Narrow the map with --namespace or --selector, or give --all.", "dim")


def _show_namespaces(page: Page, namespaces: list[Json]) -> None:
    largest = page.few(sorted(namespaces, key=lambda row: (-sum(row["nodes"].values()) - row["kept"], -row["mbps"])))
    rows = [
        (
            row["namespace"],
            row["policy"] or "-",
            *map(str, (*row["nodes"].values(), row["kept"])),
            "-" if row["cap"] is None else str(row["cap"]),
            str(row["mbps"]),
        )
        for row in sorted(largest, key=lambda row: row["namespace"])
    ]
    if rows:
        page.heading("Nodes and bandwidth by namespace")
        page.table(("NAMESPACE", "POLICY", "EXCLUSIVE", "SHARED", "KEPT", "CAP", "MBPS"), rows)
        page.rest(namespaces)


def show_status(page: Page, result: Json) -> None:
    page.line(f"State: {result['state']}", f"bold {_COLOURS[result['state']]}")
    for condition in page.few(result["conditions"]):
        page.line(f"  {condition}", "red")
    page.rest(result["conditions"])
    for notice in result.get("notices", ()):
        page.line(f"  {notice}", "yellow")
    if versions := sorted({row["version"] for row in result["versions"]}):
        page.line(f"Version: {', '.join(versions)}")
    nodes, waiting = result["nodes"], result["waiting"]
    placements = Counter(node["mode"] for node in nodes)
    page.heading(
        f"Nodes: {placements['Exclusive']} Exclusive, {placements['Shared']} Shared, {placements[None]} without workers"
    )
    if len(nodes) > _MOST_NODES and not page.show_all:
        _show_summary(page, nodes)
    elif nodes:
        _show_node_rows(page, nodes)
    _show_enforcement(page, nodes)
    _show_namespaces(page, result["namespaces"])
    tied = "it is bound, since its volume is there"
    kept = [
        f"{node['name']}: {hold['pod']}, until {hold['until'] or tied}" for node in nodes for hold in node["keptFor"]
    ]
    page.section(f"Kept for returning workers: {len(kept)}", kept)
    page.section(f"Waiting: {len(waiting)}", [f"{row['pod']} ({_asks(row)}): {row['reason']}" for row in waiting])
    lacking = [
        f"StatefulSet {row['namespace']}/{row['name']} lacks {row['missing']} of {row['wanted']}: {row['reason']}"
        for row in result["notCreated"]
    ]
    page.section("Workers that were not created", lacking)


def _asks(row: Json) -> str:
    return ", ".join(filter(None, [row["mode"], row["mbps"] and f"{row['mbps']} Mbps"]))


def _verdict(found: Json) -> str:
    if not found["enforced"]:
        return f"not enforced: {found['reason']}"
    if not found["receiving"]["enforced"]:
        return f"enforced for sending, but not for receiving: {found['receiving']['reason']}"
    sources = ", ".join(sorted({link["source"] for link in found["links"]}))
    return (
        "enforced"
        + f", at the speed from {sources}" * bool(sources)
        + "; no pod asks for anything yet" * bool(found["idle"])
    )


def _show_enforcement(page: Page, nodes: Sequence[Json]) -> None:
    groups: dict[tuple[str, bool], list[str]] = {}
    relevant = [node for node in nodes if node["nics"] or node["enforcement"]["reason"] != OFF]
    lines = []
    for node in relevant:
        found = node["enforcement"]
        groups.setdefault((_verdict(found), found["enforced"] and found["receiving"]["enforced"]), []).append(
            node["name"]
        )
        lines += [f"pod {each['pod']}: {each['reason']}" for each in found["pods"]]
        receiving = (each for each in found["receiving"]["pods"] if each not in found["pods"])
        lines += [f"pod {each['pod']}, for receiving: {each['reason']}" for each in receiving]
    if not groups:
        return
    page.heading(
        f"Bandwidth: enforced on {sum(node['enforcement']['enforced'] for node in relevant)} of {len(relevant)} nodes"
    )
    for (verdict, is_whole), names in page.few(list(groups.items())):
        page.line(f"  {page.joined(names, 5)}: {verdict}", "green" if is_whole else "yellow")
    page.rest(list(groups))
    for line in page.few(lines):
        page.line(f"  {line}", "yellow")
    page.rest(lines)
