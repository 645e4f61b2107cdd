"""The taint that keeps other pods off a move's destination, and the replacement off nodes where it would do harm."""

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import retry
from webhook.clock import Clock
from webhook.domain import keys
from webhook.domain.node_selection import read_taints
from webhook.domain.objects import Json, dig, labels_of


async def _set_taint(api: Api, name: str, present: bool) -> None:
    async def attempt(_is_retry: bool) -> None:
        if (node := await api.find(kinds.NODE.path(name=name))) is None:
            return
        taints = [each for each in dig(node, "spec", "taints") or () if each["key"] != keys.REPAIR]
        taints += [{"key": keys.REPAIR, "effect": "NoSchedule"}] * present
        # With the label, `kubectl get nodes -l` finds the node.
        metadata = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": {keys.REPAIR: "" if present else None},
        }
        await api.call("PATCH", kinds.NODE.path(name=name), {"metadata": metadata, "spec": {"taints": taints}})

    await retry(attempt, Clock())


class Taints:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.nodes: set[str] = set()  # Those that have the taint, or may have.

    async def adopt_leftovers(self) -> None:
        """Those of a run that was killed."""
        self.nodes |= {node["metadata"]["name"] for node in await self._api.items(kinds.NODE.path(), keep=_is_marked)}

    async def keep_only(self, wanted: set[str]) -> None:
        """New taints are set before old ones go."""
        for name in sorted(wanted - self.nodes):
            self.nodes.add(name)
            await _set_taint(self._api, name, True)
        for name in sorted(self.nodes - wanted):
            await _set_taint(self._api, name, False)
            self.nodes.remove(name)


def _is_marked(node: Json) -> bool:
    return keys.REPAIR in labels_of(node) or any(taint.key == keys.REPAIR for taint in read_taints(node))
