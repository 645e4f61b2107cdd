"""The manual holds together."""

import re

from tests.harness.processes import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[bc]*/README.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    return [link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    }


def test_every_link_leads_somewhere():
    found = [(page, page.parent / path if path else page, anchor) for page in PAGES for path, _, anchor in links(page)]
    assert len(found) > 100
    assert [each for each in found if not each[1].exists() or (each[2] and each[2] not in anchors(each[1]))] == []


def test_the_index_lists_every_page():
    listed = {path for path, _, _ in links(ROOT / "docs/README.md")}
    assert {page.name for page in ROOT.glob("docs/*.md")} - listed == {"README.md"}
