"""Prints where bandwidth is enforced."""

from collections.abc import Sequence

from webhook.domain.objects import Json
from webhook.inspection.delivery import OFF
from webhook.inspection.page import Page


def of_nodes(page: Page, nodes: Sequence[Json]) -> None:
    groups: dict[str, list[str]] = {}
    relevant = [node for node in nodes if node["nics"] or node["enforcement"]["reason"] != OFF]
    for node in relevant:
        found = node["enforcement"]
        verdict = "enforced" if found["enforced"] else f"not enforced: {found['reason']}"
        groups.setdefault(verdict + (f" ({found['caveat']})" if "caveat" in found else ""), []).append(node["name"])
    if not groups:
        return
    page.heading(
        f"Bandwidth: enforced on {sum(node['enforcement']['enforced'] for node in relevant)} of {len(relevant)} nodes"
    )
    for verdict, names in page.few(list(groups.items())):
        page.line(f"  {page.joined(names, 5)}: {verdict}", "green" if verdict == "enforced" else "yellow")
    page.rest(list(groups))
    pods = [each for node in relevant for each in node["enforcement"]["pods"]]
    for each in page.few(pods):
        page.line(f"  pod {each['pod']}: {each['reason']}", "yellow")
    page.rest(pods)


def of_pod(page: Page, found: Json) -> None:
    if not found["requestedMbps"] and found["reason"] == OFF:
        return
    page.heading("Bandwidth")
    if not found["enforced"]:
        page.line(
            f"  {found['guaranteedMbps']:g} of {found['requestedMbps']} Mbps are guaranteed: {found['reason']}",
            "yellow",
        )
    elif found["requestedMbps"]:
        more = "and it is capped there" if found["capped"] else f"and it borrows what is idle as {found['level']}"
        page.line(f"  {found['requestedMbps']} Mbps are guaranteed on {found['nic']}, {more}", "green")
    else:
        page.line(f"  It requests none, and shares what is unsold or idle as {found['level']}")
    if "caveat" in found:
        page.line(f"  Note: {found['caveat']}", "yellow")
