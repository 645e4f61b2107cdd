"""Which versions of Berth the replicas and the agents run."""

from collections import Counter

from webhook.domain.objects import Json, dig, labels_of

_COMPONENTS = {"server": "replica", "agent": "agent"}


class Versions:
    """A pod's version label is its chart's, and a value can name another image. So both are compared."""

    def __init__(self) -> None:
        self._pods: Counter[tuple[str, str, str]] = Counter()

    def note_pod(self, obj: Json) -> None:
        labels = labels_of(obj)
        if labels.get("app.kubernetes.io/name") != "berth":
            return
        component = labels.get("app.kubernetes.io/component", "")
        if component in _COMPONENTS and not obj["metadata"].get("deletionTimestamp"):
            containers = dig(obj, "spec", "containers") or [{}]
            own = next((each for each in containers if each.get("name") in ("berth", "agent")), containers[0])
            self._pods[component, labels.get("app.kubernetes.io/version", "unknown"), str(own.get("image"))] += 1

    def rows(self) -> list[Json]:
        return [
            {"component": component, "version": version, "image": image, "pods": count}
            for (component, version, image), count in sorted(self._pods.items())
        ]

    def notices(self) -> list[str]:
        if len({(version, image) for _, version, image in self._pods}) < 2:
            return []
        parts = (
            f"{row['pods']} {_COMPONENTS[row['component']]}(s) of chart {row['version']} with image {row['image']}"
            for row in self.rows()
        )
        return [f"versions differ: {'; '.join(parts)}. Unless an upgrade is under way, look for a stuck rollout"]
