"""Stage: makes sure that the bind of a worker or a bandwidth pod reaches Berth.

Templates are not routed, so they work without Berth, and a change of route starts no rollout.
"""

from webhook.cluster.enforcement import Route, route_for, scheduler_of
from webhook.cluster.reader import ClusterReader
from webhook.cluster.shapes import NodeShapes
from webhook.config.model import Config
from webhook.domain import affinity, enhancements, keys, nic_labels
from webhook.domain.containers import containers_of
from webhook.domain.datasets import Placement
from webhook.domain.errors import quoted
from webhook.domain.nics import restriction_of
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation
from webhook.expanders.neighbours import in_plain_pod_group
from webhook.expanders.terms import require_any


class RouteStage:
    name = "route"

    def __init__(self, config: Config) -> None:
        self._config, self._placement = config, config.placement

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if not (mutation.placement or mutation.mbps) or mutation.spec.get("nodeName"):
            return
        scheduler = scheduler_of(mutation.pod)
        route = route_for(scheduler, self._placement)
        if route is Route.OTHER_SCHEDULER:
            mutation.warn(
                f"schedulerName is {quoted(scheduler)}; unless it calls Berth, nodes and NICs are not guarded"
            )
        if route is None or mutation.is_template:
            return
        if route is Route.BINDING_WEBHOOK:
            self._to_binding_webhook(mutation, reader)
        else:
            self._to_extender(mutation)

    def _to_extender(self, mutation: PodMutation) -> None:
        if containers := containers_of(mutation.pod):
            name = (mutation.main or containers[0]).get("name", "")
            mutation.depends_on_main = True
            # Set the request too. If the API server copied it from the limit, a second pass could not undo it.
            for field in (WritableField.LIMITS, WritableField.REQUESTS):
                mutation.set(field, keys.ROUTE_RESOURCE, "1", "so that Berth's extender places it", name)

    def _to_binding_webhook(self, mutation: PodMutation, reader: ClusterReader) -> None:
        """The scheduler does not ask Berth before it picks a node, so affinity must keep it from bad picks."""
        mutation.set(WritableField.LABEL, keys.CLAIM, keys.CLAIM_PENDING, "so that it is not bound while Berth is down")
        if mutation.placement is Placement.SHARED and self._placement.cross_namespace:
            term = affinity.avoid_all_but_shared(mutation.labels[keys.PLACEMENT])
            mutation.add_once(WritableField.ANTI_REQUIRED, term, "apart from workers that are not labelled Shared")
        if mutation.mbps and self._config.advertises:
            wanted = enhancements.namespace_type(mutation.annotations, self._config.qos.aliases)
            key = keys.LARGEST_NIC[restriction_of(wanted)]
            why = "only nodes with a NIC that is large enough"
            if in_plain_pod_group(mutation):
                require_any(mutation, nic_labels.terms_at_least(key, mutation.mbps), why)
            elif values := reader.cache.index(NodeShapes).misleading_values(key, mutation.mbps):
                require_any(mutation, nic_labels.terms_excluding(key, values), why)
