"""The output of `berth explain`, `status` and `audit` for a terminal."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rich.text import Text

from webhook.cli import render_delivery
from webhook.cli.render_planning import like
from webhook.domain.errors import printable
from webhook.domain.objects import Json
from webhook.expanders.fields import BY_STORED_NAME, MapField
from webhook.expanders.mutation import Action
from webhook.inspection.page import Page

_MOST_NODES = 40
_BAR = 10
_COLOURS = {"Ready": "green", "Working": "yellow", "Error": "red", "Exclusive": "magenta", "Shared": "cyan"}


def _brief(value: Any) -> str:
    """An affinity term in a few words; anything else as it is."""
    match value:
        case {"key": key, "operator": operator} if "effect" not in value and "value" not in value:
            return " ".join([key, operator, ",".join(value.get("values") or ())]).strip()
        case {"weight": weight}:
            return f"{_brief(value.get('preference') or value.get('podAffinityTerm'))} (weight {weight})"
        case {"name": str(name)}:
            return name
        case {"labelSelector": selector}:
            return _brief(selector) + ", in any namespace" * ("namespaceSelector" in value)
        case {"matchExpressions": _} | {"matchFields": _}:
            return " and ".join(_brief(item) for part in value.values() for item in part)
    return value if isinstance(value, str) else json.dumps(value)


def _change(change: Json) -> str:
    field = BY_STORED_NAME[change["field"].partition(":")[0]]
    if isinstance(field.layout, MapField):
        return f"{field} {change['key']} " + (f"= {change['value']}" if change["action"] == Action.SET else "removed")
    verb = {Action.ADD: "", Action.WIDEN: " widened", Action.DROP: " dropped"}[change["action"]]
    return f"{field.layout.title or field}{verb}: {_brief(change['value'])}"


def explanations(page: Page, results: list[Json]) -> None:
    for result in results:
        page.heading(f"Pod {result['pod']}" + f" ({result.get('part')})" * bool(result.get("part")))
        missed = result["exists"] and not result["mutated"] and result["changes"]
        page.heading("Changes (not made: the pod did not go through the webhook)" if missed else "Changes")
        for (stage, why), changes in groupby(result["changes"], lambda change: (change["stage"], change["why"])):
            page.line(f"  {stage}: {why}", "cyan")
            for change in changes:
                page.line(f"    {_change(change)}")
        if not result["changes"]:
            page.line("  none")
        for warning in result["warnings"]:
            page.line(f"  warning: {warning}", "yellow")
        for refusal in result["refusals"]:
            page.line(f"  refused: {refusal}", "red")
        if result["allocation"]:
            page.heading("Network allocation")
            for key, value in result["allocation"].items():
                page.line(f"  {key}: {'unknown until bind' if value is None else value or '-'}")
        if "bandwidth" in result:
            render_delivery.of_pod(page, result["bandwidth"])
        _nodes(page, result)
        page.not_checked(result["notChecked"], "  ")
        page.heading(result["conclusion"])


def _nodes(page: Page, result: Json) -> None:
    if result["allowed"] or result["refused"]:
        page.heading("Nodes")
        page.line(f"  {len(result['allowed'])} allowed: {page.joined(result['allowed']) or '-'}", "green")
    for group in result["refused"]:
        page.line(
            f"  {len(group['nodes'])} refused by {'Berth' if group['byBerth'] else 'the scheduler'}: {group['reason']}",
            "red",
        )
        if not any(node["heldBy"] for node in group["nodes"]):
            page.line(f"    {page.joined([node['name'] for node in group['nodes']])}")
            continue
        for node in page.few(group["nodes"]):
            page.line(f"    {node['name']}  {page.joined(node['heldBy'], 3)}".rstrip())
        page.rest(group["nodes"])


def _bar(page: Page, name: str, used: int, total: int) -> Text:
    filled = min(_BAR, -(-used * _BAR // total)) if total else 0
    full, empty = "#." if page.console.options.ascii_only else "█░"
    bar = full * filled + empty * (_BAR - filled), "red" if used > total else "green"
    return Text.assemble(bar, f" {used}/{total} {printable(name)}")


def _node_rows(page: Page, nodes: Sequence[Json]) -> None:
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


def _summary(page: Page, nodes: list[Json]) -> None:
    held = Counter((dataset, node["mode"]) for node in nodes for dataset in node["datasets"]).most_common()
    page.table(
        ("DATASET", "PLACEMENT", "NODES"),
        [(name, placement, str(count)) for (name, placement), count in page.few(held)],
    )
    page.rest(held)
    if busiest := sorted(filter(_load, nodes), key=_load, reverse=True):
        page.heading("Busiest NICs")
        _node_rows(page, page.few(busiest))
    page.line("Narrow the map with --namespace or --selector, or give --all.", "dim")


def _namespaces(page: Page, namespaces: list[Json]) -> None:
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


def status(page: Page, result: Json) -> None:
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
        _summary(page, nodes)
    elif nodes:
        _node_rows(page, nodes)
    render_delivery.of_nodes(page, nodes)
    _namespaces(page, result["namespaces"])
    if kept := [(node["name"], hold) for node in nodes for hold in node["keptFor"]]:
        page.heading(f"Kept for returning workers: {len(kept)}")
        for name, hold in page.few(kept):
            page.line(f"  {name}: {hold['pod']}, until {hold['until'] or 'it is bound, since its volume is there'}")
        page.rest(kept)
    if waiting:
        page.heading(f"Waiting: {len(waiting)}")
        for row in page.few(waiting):
            asks = ", ".join(filter(None, [row["mode"], row["mbps"] and f"{row['mbps']} Mbps"]))
            page.line(f"  {row['pod']} ({asks}): {row['reason']}")
        page.rest(waiting)


def audit(page: Page, result: Json) -> None:
    findings = result["findings"]
    page.line(
        f"Findings: {len(findings) or 'none'} (nodes: {result['nodes']})",
        "bold red" if any(finding["needsAction"] for finding in findings) else "bold green",
    )
    for kind, grouped in groupby(findings, lambda finding: finding["kind"]):
        group = list(grouped)
        page.heading(f"{kind}: {len(group)}")
        for finding in page.few(group):
            page.line(f"  {finding['subject']}: {finding['detail']}")
        page.rest(group)
        page.line(f"  What to do: {group[0]['advice']}", "cyan")
    which = f": {like(result['like'])}" * bool(result["like"])
    page.heading(f"Exclusivity would take {result['moreNodesNeeded']} more node(s){which}")
    page.line(f"  workers to move: {result['workersToMove']}; free nodes that they may use: {result['freeNodes']}")
    if result["podsNoNewNodeHelps"]:
        page.line(
            f"  {result['podsNoNewNodeHelps']} pod(s) must move, and no new node would take them; see `berth repair`",
            "red",
        )
