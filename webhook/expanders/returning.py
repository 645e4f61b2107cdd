"""Stage: a recreated worker prefers its previous node, where its cache is. Templates are not touched."""

from itertools import islice

from webhook.cluster.reader import ClusterReader
from webhook.domain import keys
from webhook.domain.departures import statefulset_version
from webhook.domain.objects import Json, dig
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation
from webhook.returning.departures import previous_node

_MAX_AVOIDED = 64


def _by_name(operator: str, nodes: list[str]) -> Json:
    fields = [{"key": "metadata.name", "operator": operator, "values": [node]} for node in nodes]
    return {"weight": 100, "preference": {"matchFields": fields}}


class ReturningStage:
    name = "returning"

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if mutation.is_template or not (mutation.placement or mutation.mbps) or mutation.spec.get("nodeName"):
            return
        holds, previous = reader.cache.holds, ""
        if mutation.placement and statefulset_version(mutation.subject.owners):
            title = f"{mutation.namespace}/{dig(mutation.pod, 'metadata', 'name')}"
            previous = previous_node(reader.cache, title, dig(mutation.pod, "metadata", "uid") or "")
        if previous:
            why = "the worker's previous node has its cache"
            mutation.add_once(WritableField.NODE_PREFERRED, _by_name("In", [previous]), why)
        elif holds and mutation.labels.get(keys.CLAIM) == keys.CLAIM_PENDING:
            # To a scheduler that does not ask Berth, a kept node looks empty, and so it would be picked each time.
            kept = sorted(islice(holds, _MAX_AVOIDED))
            mutation.add_once(WritableField.NODE_PREFERRED, _by_name("NotIn", kept), "these nodes are kept for others")
