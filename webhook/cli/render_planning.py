"""The output of `berth plan` and `berth repair` for a terminal."""

from collections.abc import Sequence

from webhook.domain.objects import Json
from webhook.inspection.page import Page


def like(nodes: Sequence[Json]) -> str:
    return ", ".join(f"{each['count']} like {each['node']}" for each in nodes)


def plan(page: Page, result: Json) -> None:
    if result["without"]:
        page.line(f"Without {len(result['without'])} node(s): {page.joined(result['without'])}")
    workloads = sorted(result["workloads"], key=lambda each: each["placeable"] == each["replicas"])
    for workload in page.few(workloads, 40):
        _workload(page, workload)
    page.rest(workloads, 40)
    caches_lost(page, result["cachesLost"])
    if result["cannotMove"]:
        page.heading(f"Workers that cannot move: {len(result['cannotMove'])}")
        for each in page.few(result["cannotMove"]):
            page.line(f"  {each['pod']} on {each['node']}: {each['reason']}", "red")
        page.rest(result["cannotMove"])
    page.line()
    for warning in page.few(result["warnings"]):
        page.line(f"warning: {warning}", "yellow")
    page.rest(result["warnings"])
    page.line(*_verdict(page, result))


def _verdict(page: Page, result: Json) -> tuple[str, str]:
    items = list(
        dict.fromkeys([*result["notChecked"], *(text for each in result["workloads"] for text in each["notChecked"])])
    )
    shown = page.few(items)
    left_out = f" Not checked: {'; '.join(shown)}" + f"; and {len(items) - len(shown)} more" * (shown != items) + "."
    if not result["fits"]:
        return "Not everything fits." + left_out * bool(items), "bold red"
    return (f"What was checked fits.{left_out}", "bold yellow") if items else ("Everything fits.", "bold green")


def caches_lost(page: Page, datasets: Sequence[Json]) -> None:
    if datasets:
        page.heading("Caches that are lost")
        for each in page.few(datasets):
            page.line(f"  {each['dataset']}: {each['workers']} of {each['of']} worker(s)")
        page.rest(datasets)


def _workload(page: Page, workload: Json) -> None:
    running = f" ({workload['running']} already run)" * bool(workload["running"])
    which = f", {workload['part']}" * bool(workload["part"]) + f", from its {workload['runtime']}" * bool(
        workload["runtime"]
    )
    page.heading(
        f"{workload['kind']} {workload['name']}{which}: {workload['placeable']} of {workload['replicas']} fit{running}"
    )
    for refusal in workload["refusals"]:
        page.line(f"  refused: {refusal}", "red")
    if workload["placeable"] < workload["replicas"] and not workload["refusals"]:
        page.line("  What stops the rest:")
        for cause in workload["blockedBy"]:
            page.line(f"    {cause}", "red")
        for each in page.few(workload["reasons"]):
            page.line(f"    {each['nodes']} node(s): {each['reason']}", "red")
        page.rest(workload["reasons"])
        if workload["moreNodes"] is None:
            page.line("  More nodes like the existing ones would not make all of them fit.", "cyan")
        elif workload["moreNodes"]:
            page.line(f"  More nodes needed: {like(workload['like'])}", "cyan")
        else:
            page.line("  They would fit on the nodes that the other workloads need.", "cyan")
    page.not_checked(workload["notChecked"], "  ")


def _moves(page: Page, title: str, moves: Sequence[Json]) -> None:
    page.heading(f"{title}: {len(moves)}")
    rows = [(move["pod"], move["mode"] or "-", str(move["mbps"] or "-"), move["from"], move["to"]) for move in moves]
    if rows:
        page.table(("POD", "PLACEMENT", "MBPS", "FROM", "TO"), page.few(rows, 40))
        page.rest(rows, 40)


def repair(page: Page, result: Json) -> None:
    applied = "remaining" in result
    needed = result["remaining" if applied else "moves"]
    if applied:
        page.heading(f"Evicted: {len(result['evicted'])}")
        for each in result["evicted"]:  # Never shortened.
            page.line(f"  {each['pod']} from {each['from']}: {each['detail']}", "" if each["to"] else "red")
    if needed:
        _moves(page, "Moves still needed" if applied else "Moves", needed)
    caches_lost(page, result["cachesLost"])
    if result["unknown"]:
        page.heading(f"Cannot be judged: {len(result['unknown'])}")
        for each in page.few(result["unknown"]):
            page.line(f"  {each['node']}: {each['reason']}. {each['remedy']}", "yellow")
        page.rest(result["unknown"])
    if result["stuck"]:
        page.heading(f"Cannot move: {len(result['stuck'])}")
        for each in page.few(result["stuck"]):
            page.line(f"  {each['pod']} on {each['from']}: {each['reason']}", "red")
            page.line(f"    {each['remedy']}", "cyan")
        page.rest(result["stuck"])
    if result["like"]:
        page.line(f"  More nodes needed: {like(result['like'])}", "cyan")
    page.line()
    page.not_checked(result["notChecked"])
    if result["tainted"]:
        page.line(f"A repair that is running, or was killed, has tainted {page.joined(result['tainted'])}.", "yellow")
    if not result["smallest"]:
        page.line("The search was cut short, so this plan may not be the smallest, or the most complete.", "yellow")
    if result.get("stopped"):
        page.line(f"Stopped: {result['stopped']}", "bold red")
    elif needed:
        page.line("`berth repair --apply` evicts these pods. The scheduler may pick other nodes for them.", "bold")
    elif result["stuck"]:
        page.line("No pod can be moved to any effect.", "bold red")
    elif not all(each["to"] for each in result.get("evicted", ())):
        page.line("Not every evicted pod is bound again.", "bold red")
    elif result["unknown"]:
        page.line("No node is shared, and no NIC is known to be oversold.", "bold yellow")
    elif result["tainted"]:
        page.line("`berth repair --apply` removes the taint.", "bold")
    else:
        page.line("No node is shared, and no NIC is oversold.", "bold green")
