"""What a namespace's LimitRanges do to a new pod."""

from collections.abc import Iterator, Sequence

from webhook.domain import schemas
from webhook.domain.defaults import with_defaults
from webhook.domain.errors import quoted
from webhook.domain.objects import Json, ReadOnlyJson, dig
from webhook.domain.quantity import parse_quantity
from webhook.workloads.fields import amount, paths, section, text

_AMOUNTS = ("default", "defaultRequest", "min", "max")


class LimitRanges:
    def __init__(self, objects: Sequence[Json]) -> None:
        """Raises BadInput."""
        self._rules: list[dict[str, Json]] = []
        self.not_checked: list[str] = []
        for obj in objects:
            for path in paths(obj, "spec", "limits"):
                kind = text(obj, *path, "type")
                if kind != "Container" or section(obj, *path, "maxLimitRequestRatio"):
                    self.not_checked.append(f"some bounds of the LimitRange {quoted(dig(obj, 'metadata', 'name'))}")
                if kind == "Container":
                    self._rules.append(rule := {field: section(obj, *path, field) for field in _AMOUNTS})
                    for field, stated in rule.items():
                        for name, quantity in stated.items():
                            amount(quantity, (*path, field, name))

    def with_defaults(self, pod: schemas.Pod) -> schemas.Pod:
        if not self._rules:
            return pod
        spec: Json = dict(pod.get("spec") or {})
        for field in spec.keys() & {"containers", "initContainers"}:
            spec[field] = [
                each | {"resources": self._filled(each.get("resources") or {})} for each in spec[field] or ()
            ]
        return schemas.parse(schemas.Pod, {**pod, "spec": spec})

    def _filled(self, resources: Json) -> Json:
        limits = resources.get("limits") or {}
        requests = limits | (resources.get("requests") or {})
        for rule in self._rules:
            default = rule["max"] | rule["default"]
            limits, requests = default | limits, rule["min"] | default | rule["defaultRequest"] | requests
        return resources | {"limits": limits, "requests": requests}

    def faults(self, pod: ReadOnlyJson) -> Iterator[str]:
        """The pod's quantities must be valid."""
        spec = with_defaults(pod)["spec"] if self._rules else {}
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
            for rule in self._rules:
                for bound, side, sign in (("min", "requests", -1), ("max", "limits", 1)):
                    for name, allowed in rule[bound].items():
                        stated = dig(container, "resources", side, name)
                        if sign * (parse_quantity(stated, 1000) - parse_quantity(allowed or 0, 1000)) > 0:
                            title = quoted(container.get("name"))
                            yield f"container {title} has {name} {stated}, and a LimitRange's {bound} is {allowed}"
