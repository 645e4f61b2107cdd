"""Stage: sends workers and bandwidth pods to the extender. Pods only, so that a template outlives Berth."""

from webhook.cluster.facts import Facts
from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.containers import containers_of
from webhook.domain.errors import quoted
from webhook.expanders.draft import Draft


class RouteStage:
    name = "route"

    def __init__(self, config: Config) -> None:
        self._route = config.placement.route
        self._scheduler = config.placement.scheduler_name

    def __call__(self, draft: Draft, facts: Facts) -> None:
        if not (draft.mode or draft.mbps) or self._route == "none" or draft.spec.get("nodeName"):
            return
        scheduler = draft.spec.get("schedulerName") or keys.DEFAULT_SCHEDULER
        if scheduler not in (keys.DEFAULT_SCHEDULER, self._scheduler):
            draft.warn(f"schedulerName is {quoted(scheduler)}; unless it calls Berth, nodes and NICs are not guarded")
        if draft.is_template:
            return
        why = "so that Berth's extender places it"
        if self._route == "schedulerName":
            if scheduler == keys.DEFAULT_SCHEDULER:
                draft.set("spec", "schedulerName", self._scheduler, why)
        elif containers := containers_of(draft.pod):
            name = (draft.main or containers[0]).get("name", "")
            draft.main_matters = True
            # The API server would copy the limit to the request, and a second pass must know both as ours.
            for part in ("limits", "requests"):
                draft.set(f"{part}:{name}", keys.ROUTE_RESOURCE, "1", why)
