"""Stage: routes workers and bandwidth pods to the extender. Templates are not routed, so they work without Berth."""

from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.containers import containers_of
from webhook.domain.errors import quoted
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation


class RouteStage:
    name = "route"

    def __init__(self, config: Config) -> None:
        self._route = config.placement.route
        self._scheduler = config.placement.scheduler_name

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if not (mutation.placement or mutation.mbps) or self._route == "none" or mutation.spec.get("nodeName"):
            return
        scheduler = mutation.spec.get("schedulerName") or keys.DEFAULT_SCHEDULER
        if scheduler not in (keys.DEFAULT_SCHEDULER, self._scheduler):
            mutation.warn(
                f"schedulerName is {quoted(scheduler)}; unless it calls Berth, nodes and NICs are not guarded"
            )
        if mutation.is_template:
            return
        why = "so that Berth's extender places it"
        if self._route == "schedulerName":
            if scheduler == keys.DEFAULT_SCHEDULER:
                mutation.set(WritableField.SPEC, "schedulerName", self._scheduler, why)
        elif containers := containers_of(mutation.pod):
            name = (mutation.main or containers[0]).get("name", "")
            mutation.depends_on_main = True
            # Set the request too. If the API server copied it from the limit, a second pass could not undo it.
            for field in (WritableField.LIMITS, WritableField.REQUESTS):
                mutation.set(field, keys.ROUTE_RESOURCE, "1", why, name)
