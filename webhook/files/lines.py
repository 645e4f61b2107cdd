"""The line on which a field is written."""

from contextlib import suppress
from typing import Any

import yaml

from webhook.domain.json_edits import Path


class Lines:
    """It parses the file again, so make one only when there is something to report, and after `parse` has passed."""

    def __init__(self, data: bytes) -> None:
        self._roots: dict[int, Any] = {}
        with suppress(yaml.YAMLError):  # JSON documents that follow each other are not YAML.
            for root in yaml.compose_all(data, yaml.CSafeLoader):
                self._roots[root.start_mark.line + 1] = root

    def find(self, document_line: int, path: Path) -> int:
        """The line of as much of the path as exists, in the document that starts on this line."""
        node, line = self._roots.get(document_line), document_line
        for step in path:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                marker = node = node.value[step]
            elif isinstance(node, yaml.MappingNode) and (
                pairs := [each for each in node.value if each[0].value == step]
            ):
                marker, node = pairs[-1]
            else:
                break
            line = marker.start_mark.line + 1
        return line
