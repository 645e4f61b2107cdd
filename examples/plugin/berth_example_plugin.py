"""Two plug-ins for Berth, one of each kind."""

from webhook.expanders.api import EnhancementExpander, LevelExpander, PodContext


class Spot(LevelExpander):
    """A pod that tolerates spot nodes can also bear to run on reclaimed cores."""

    def __init__(self, taint: str = "example.com/spot") -> None:
        self._taint = taint

    def override(self, level: str, context: PodContext) -> tuple[str, bool]:
        tolerated = {toleration.get("key") for toleration in context.pod["spec"].get("tolerations") or ()}
        return "reclaimed_cores", level == "shared_cores" and self._taint in tolerated


class TeamPool(EnhancementExpander):
    """Each team's shared pods get a CPU pool of their own, unless they name one."""

    def override(self, family: str, values: dict[str, str], context: PodContext) -> tuple[dict[str, str], bool]:
        team = context.labels.get("team")
        if family != "cpu" or context.level != "shared_cores" or not team or "cpuset_pool" in values:
            return values, False
        return {**values, "cpuset_pool": team}, True
