"""Copy-on-write editing of a JSON object."""

from typing import Any

from webhook.domain.errors import BadInput
from webhook.domain.objects import Json, ReadOnlyJson, dig

Path = tuple[str | int, ...]


class JsonEditor:
    """An editable copy of an object. Branches that were not edited are shared with the original.

    The patch builder relies on that: it skips every branch that `is` the original's.
    """

    def __init__(self, original: ReadOnlyJson) -> None:
        self.root: Json = {**original}
        self._copies: dict[int, object] = {}

    def open(self, path: Path, leaf: type = dict) -> tuple[Any, int]:
        """Return the writable map or list at `path`, and the number of parents that had to be created for it.

        The number is negative if the outermost new parent replaced a null.
        """
        node: Any = self.root
        copies = self._copies
        for depth, step in enumerate(path):
            child = node.get(step) if type(node) is dict else node[step]
            if child is None:
                created_parents = len(path) - depth
                child = container = leaf()
                for inner in path[:depth:-1]:
                    copies[id(child)] = child
                    child = {inner: child}
                was_null = step in node
                node[step] = copies[id(child)] = child
                return container, -created_parents if was_null else created_parents
            if id(child) not in copies:
                if type(child) not in (dict, list):
                    raise BadInput(f"{'.'.join(map(str, path[: depth + 1]))}: must be a map or a list")
                child = child.copy()
                node[step] = copies[id(child)] = child
            node = child
        return node, 0

    def remove_empty_parents(self, path: Path, created_parents: int) -> None:
        """Remove the parents that `open` created, stopping at the first one that is not empty."""
        for level in range(1, min(abs(created_parents), len(path)) + 1):
            if isinstance(path[-1], int) or dig(self.root, *path) not in ({}, []):
                return
            parent, _ = self.open(path[:-1])
            if level == -created_parents:
                parent[path[-1]] = None
            else:
                del parent[path[-1]]
            path = path[:-1]
