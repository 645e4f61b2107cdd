"""The output of `berth check` and `berth impact` for a terminal."""

from collections import Counter
from itertools import groupby

from webhook.domain.objects import Json
from webhook.inspection.page import Page
from webhook.workloads.reader import describe_not_expanded


def place(fault: Json) -> str:
    return f"{fault['file']}:{fault['line']}" if fault["line"] else str(fault["file"])


def check(page: Page, result: Json) -> None:
    """Each fault is one line, in the form that editors and CI systems turn into a link."""
    for fault in result["faults"]:
        text = ": ".join(filter(None, [place(fault), fault["severity"], fault["subject"], fault["message"]]))
        page.line(text, "yellow" if fault["severity"] == "warning" else "red")
    page.not_checked([describe_not_expanded(each) for each in result["notExpanded"]])
    counts = Counter(fault["severity"] for fault in result["faults"])
    found = ", ".join(f"{counts[severity]} {severity}(s)" for severity in ("error", "refusal", "warning"))
    page.line(f"Config: {result['config']}", "dim")
    page.line(f"{result['templates']} pod template(s): {found}", "bold")


def impact(page: Page, result: Json) -> None:
    for (effect, stage, rule), grouped in groupby(
        result["rules"], lambda row: (row["effect"], row["stage"], row["rule"])
    ):
        rows = sorted(grouped, key=lambda row: -row["count"])
        page.heading(f"Would {effect} {sum(row['count'] for row in rows)}: {stage}: {rule}")
        for row in page.few(rows):
            page.line(f"  {row['namespace']}: {row['count']}")
            for name in row.get("pods", ()):
                page.line(f"    {name}")
        page.rest(rows)
    page.heading(
        f"Of {result['pods']} pod(s), {result['changed']} would change and {result['refused']} would be refused."
    )
    if result["rules"] and not page.show_all:
        page.line("--all names the pods.", "dim")
