"""Writes a whole run into docs/performance.md, draws its charts, and gives the README its headline figures."""

import os
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.bandwidth import LINK, REQUEST
from benchmarks.common import HERE, Row

_DOCS = HERE.parent / "docs"
_BETWEEN = re.compile(r"(<!-- Written by `make bench`. -->\n).*(<!-- End. -->\n)", re.DOTALL)
_HEADLINE = """
With the whole control plane on the same cores, the real scheduler binds Exclusive workers at {binding:.2f} of its
usual rate on the route `binding`, and at {extender:.2f} through the extender. On `binding`, other pods are bound at
{ordinary:.2f} of theirs. On one core Berth answers {reviews:,.0f} reviews a second, {opa:.1f} times as many as OPA.
With 5,000 nodes and 15,000 workers it peaks at {mib:.0f} MiB.

"""


def table(rows: Sequence[Row]) -> str:
    verdicts = {True: "met", False: "**missed**", None: ""}
    lines = (f"| {row.work} | {row.figure} | {row.target} | {verdicts[row.met]} |\n" for row in rows)
    return "| Work | Measured | Target | |\n|---|---|---|---|\n" + "".join(lines)


def _chart(title: str, bars: Mapping[str, float], is_ours: Callable[[str], bool]) -> str:
    parts = [f'<text x="12" y="24" font-weight="bold">{title}</text>']
    for index, (name, rate) in enumerate(bars.items()):
        y, width = 40 + 28 * index, 380 * rate / max(bars.values())
        colour = "#1f6feb" if is_ours(name) else "#9aa4af"
        parts += [
            f'<text x="220" y="{y + 15}" text-anchor="end">{name}</text>',
            f'<rect x="228" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{234 + width:.0f}" y="{y + 15}">{rate:,.0f}</text>',
        ]
    size = f'width="680" height="{48 + 28 * len(bars)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def publish(rows: Sequence[Row], rates: Mapping[str, float], delivered: Mapping[str, tuple[float, float]]) -> None:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = (
        f"{os.cpu_count()} cores of {found[1] if found else platform.machine()}, Python {platform.python_version()}"
    )
    page = _DOCS / "performance.md"
    page.write_text(_BETWEEN.sub(lambda old: f"{old[1]}\nOn {machine}.\n\n{table(rows)}\n{old[2]}", page.read_text()))
    readme, values = _DOCS.parent / "README.md", {key: value for row in rows for key, value in row.values.items()}
    readme.write_text(_BETWEEN.sub(lambda old: f"{old[1]}{_HEADLINE.format(**values)}{old[2]}", readme.read_text()))
    title = "Reviews a second on one core, over HTTPS"
    (_DOCS / "performance.svg").write_text(_chart(title, rates, lambda name: name.startswith("Berth")))
    bars = {
        f"{sort}, {how}": mbps
        for sort, pair in delivered.items()
        for how, mbps in zip(("before", "enforced"), pair, strict=True)
    }
    title = f"Mbps of a pod that requests {REQUEST} of {LINK}, beside 16 streams from a pod that requests nothing"
    (_DOCS / "bandwidth.svg").write_text(_chart(title, bars, lambda name: name.endswith("enforced")))
