"""Prints what a cleanup found."""

from webhook.cleanup.installation import State
from webhook.domain.objects import Json
from webhook.inspection.page import Page

_TITLES = {"wouldRemove": "Would remove", "removed": "Removed", "left": "Left, and still waiting", "failed": "Failed"}


def show_cleanup(page: Page, result: Json) -> None:
    if result["berth"] is State.INSTALLED:
        page.line(f"Berth is installed ({result['evidence']}), so nothing is removed.", "bold")
        page.line("Uninstall it first. To release only what waits, turn the emergency switch on.")
        return
    if result["berth"] is State.SWITCHED_OFF:
        page.line("The emergency switch is on, so only scheduling gates and startup taints are removed.", "bold")
    else:
        page.line(f"Berth is not installed. Its claims are looked for in the namespace {result['namespace']}.", "bold")
    for key, title in _TITLES.items():
        lines = [f"{row['kind']} {row['name']}: {', '.join(row['what'])}" for row in result.get(key, ())]
        page.section(f"{title}: {len(lines)}", lines, "red" if key == "failed" else "")
    if result.get("wouldRemove"):
        page.heading("Give --apply to remove these.")
    elif not result.get("removed") and not result["failed"]:
        page.heading("There is nothing to remove.")
