"""Reading and copy-on-write editing of JSON objects."""

from typing import Any

Json = dict[str, Any]
Path = tuple[str | int, ...]


def dig(node: Any, *path: str | int) -> Any:
    """The value at `path`, or None if any step is missing or of another type."""
    try:
        for step in path:
            node = node[step]
    except (LookupError, TypeError):
        return None
    return node


def labels_of(obj: Json) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("labels") or {}


def annotations_of(obj: Json) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("annotations") or {}


def includes(have: dict[str, str], want: dict[str, str]) -> bool:
    return want.items() <= have.items()


class Tree:
    """An editable copy of an object that shares every untouched branch with the original.

    Sharing is what lets a patch be built from what changed: `is` tells the two apart.
    """

    def __init__(self, original: Json) -> None:
        self.root = original.copy()
        self._copies: dict[int, object] = {}

    def open(self, path: Path, leaf: type = dict) -> tuple[Any, int]:
        """The writable container at `path`, and how many levels had to be made for it.

        The count is negative if the first level made took the place of a null.
        """
        node: Any = self.root
        copies = self._copies
        for depth, step in enumerate(path):
            child = node.get(step) if type(node) is dict else node[step]
            if child is None:
                made = len(path) - depth
                child = container = leaf()
                for inner in path[:depth:-1]:
                    copies[id(child)] = child
                    child = {inner: child}
                was_null = step in node
                node[step] = copies[id(child)] = child
                return container, -made if was_null else made
            if id(child) not in copies:
                child = child.copy()
                node[step] = copies[id(child)] = child
            node = child
        return node, 0

    def prune(self, path: Path, made: int) -> None:
        """Take away the levels that `open` made, as far as they are empty again."""
        for level in range(1, min(abs(made), len(path)) + 1):
            if isinstance(path[-1], int) or dig(self.root, *path) not in ({}, []):
                return
            parent, _ = self.open(path[:-1])
            if level == -made:
                parent[path[-1]] = None
            else:
                del parent[path[-1]]
            path = path[:-1]
