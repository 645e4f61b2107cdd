"""Writes a run's figures into the manual and benchmarks/README.md, draws its charts, and updates the README's."""

import os
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.common import HERE, Row
from tests.harness.shapes import LINK, REQUEST

_DOCS = HERE.parent / "docs"
_BETWEEN = re.compile(r"(<!-- Written by `make bench`. -->\n).*(<!-- End. -->\n)", re.DOTALL)
# The manual has the rows that start so. benchmarks/README.md has the rest.
_FOR_USERS = (
    "Sending ÷ a request of 60 Mbps, beside 16 streams: routed",
    "Receiving ÷ a request of 60 Mbps, beside 16 or 100 streams, at 0 or 20 ms: routed",
    "Sending with 110 pods",
    "Receiving with 110 pods",
    "The agent's peak memory",
    "Reviews: Berth |",
    "600 Exclusive workers",
    "600 ordinary pods",
    "API server CPU for an ordinary Binding, beside 500 of Berth's pods that are bound",
    "API server CPU to create an ordinary pod |",
    "Memory, idle",
    "Peak memory, 5,000 nodes and",
    "`berth plan`, ten",
)
# The parts of the README's text that hold figures.
_HEADLINE = (
    "binds Exclusive workers at {binding:.2f} of its",
    "and at {extender:.2f} through the extender",
    "{ordinary:.2f} of theirs",
    "answers {reviews:,.0f} reviews a second, {opa:.1f} times as many",
    "peaks at {mib:.0f} MiB",
)


def table(rows: Sequence[Row]) -> str:
    verdicts = {True: "met", False: "**missed**", None: ""}
    lines = (f"| {row.work} | {row.figure} | {row.target} | {verdicts[row.met]} |\n" for row in rows)
    return "| Work | Measured | Target | |\n|---|---|---|---|\n" + "".join(lines)


def _chart(title: str, bars: Mapping[str, float], is_ours: Callable[[str], bool]) -> str:
    parts = [f'<text x="12" y="24" font-weight="bold">{title}</text>']
    for index, (name, rate) in enumerate(bars.items()):
        y, width = 40 + 28 * index, 370 * rate / max(bars.values())
        colour = "#1f6feb" if is_ours(name) else "#9aa4af"
        parts += [
            f'<text x="250" y="{y + 15}" text-anchor="end">{name}</text>',
            f'<rect x="258" y="{y}" width="{width:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{264 + width:.0f}" y="{y + 15}">{rate:,.0f}</text>',
        ]
    size = f'width="680" height="{48 + 28 * len(bars)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _merged(old: str, new: str) -> str:
    """The old table, with the rows that were measured again replaced. A new row goes after the one before it."""
    lines = [line for line in old.splitlines(keepends=True) if line.startswith("|")]
    place = 2
    for line in new.splitlines(keepends=True)[2:]:
        works = [each.split(" | ")[0] for each in lines]
        if (work := line.split(" | ")[0]) in works:
            lines[place := works.index(work)] = line
        else:
            lines.insert(place, line)
        place += 1
    return "".join(lines)


def _is_for_users(work: str) -> bool:
    return f"{work} |".startswith(_FOR_USERS)


def publish(
    rows: Sequence[Row], rates: Mapping[str, float], delivered: Mapping[str, tuple[float, float]], *, complete: bool
) -> None:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = (
        f"{os.cpu_count()} cores of {found[1] if found else platform.machine()}, Python {platform.python_version()}"
    )

    for page, for_users in ((_DOCS / "performance.md", True), (HERE / "README.md", False)):
        new, text = table([row for row in rows if _is_for_users(row.work) == for_users]), page.read_text()
        old = _BETWEEN.search(text)
        assert old
        section = f"{old[1]}\nOn {machine}.\n\n{new if complete else _merged(old[0], new)}\n{old[2]}"
        page.write_text(text.replace(old[0], section))
    readme, values = _DOCS.parent / "README.md", {key: value for row in rows for key, value in row.values.items()}
    sentences = [each for each in _HEADLINE if set(re.findall(r"{(\w+)", each)) <= values.keys()]
    text = readme.read_text()
    for sentence in sentences:
        pattern = "[0-9.,]+".join(map(re.escape, re.split(r"{.*?}", sentence)))
        text = re.sub(pattern, sentence.format(**values), text)
    readme.write_text(text)
    if rates:
        title = "Reviews a second on one core, over HTTPS"
        (HERE / "reviews.svg").write_text(_chart(title, rates, lambda name: name.startswith("Berth")))
    if delivered:
        bars = {
            f"{sort}, {how}": mbps
            for sort, pair in delivered.items()
            for how, mbps in zip(("without", "enforced"), pair, strict=True)
        }
        title = f"Mbps of a pod that requests {REQUEST} of {LINK}, beside 16 streams from a pod that requests nothing"
        (_DOCS / "bandwidth.svg").write_text(_chart(title, bars, lambda name: name.endswith("enforced")))
