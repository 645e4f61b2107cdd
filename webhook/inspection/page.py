"""Prints to a terminal. Users' text is never read as markup, and colour is left out of pipes."""

import io
import sys
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from webhook.domain.errors import printable

_MOST = 10


class Page:
    def __init__(self, show_all: bool) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        terminal = Console()
        self.console = terminal if terminal.is_terminal else Console(width=400)
        self.show_all = show_all

    def line(self, text: str = "", style: str = "") -> None:
        self.console.print(Text(printable(text), style), soft_wrap=True)

    def not_checked(self, rules: Sequence[str], indent: str = "") -> None:
        if rules:
            self.line(f"{indent}Not checked: {'; '.join(rules)}.", "dim")

    def heading(self, text: str) -> None:
        self.line()
        self.line(text, "bold")

    def few(self, items: Sequence[Any], most: int = _MOST) -> Sequence[Any]:
        return items if self.show_all else items[:most]

    def rest(self, items: Sequence[Any], most: int = _MOST) -> None:
        if hidden := len(items) - len(self.few(items, most)):
            self.line(f"    and {hidden} more (--all shows them)", "dim")

    def joined(self, names: Sequence[str], most: int = _MOST) -> str:
        shown = self.few(names, most)
        return ", ".join(shown) + f" and {len(names) - len(shown)} more" * (len(shown) < len(names))

    def section(self, title: str, lines: Sequence[str], style: str = "") -> None:
        """A heading and its lines, shortened. Nothing if there are none."""
        if lines:
            self.heading(title)
            for line in self.few(lines):
                self.line(f"  {line}", style)
            self.rest(lines)

    def table(self, headers: Sequence[str], rows: Sequence[Sequence[str | Text]]) -> None:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for header in headers:
            table.add_column(header, overflow="fold")
        for row in rows:
            table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
        for line in self.console.render_lines(table, pad=False):
            text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            text.rstrip()
            self.console.print(text)
