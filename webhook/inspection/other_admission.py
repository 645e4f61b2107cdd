"""What else admits a pod, and so could change or refuse it in ways that Berth cannot foresee."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from webhook.domain.objects import Json, includes, labels_of
from webhook.domain.selectors import LabelSelector, read_selector
from webhook.inspection.installation import SERVER_LABELS
from webhook.planning.schemas import Selector
from webhook.workloads.fields import paths, read, text

_POD_SECURITY = "pod-security.kubernetes.io/enforce"
_POD_CREATION = {"apiGroups": "", "resources": "pods", "operations": "CREATE"}


class _Webhook(NamedTuple):
    name: str
    namespaces: LabelSelector
    pods: LabelSelector


class OtherAdmission:
    def __init__(self) -> None:
        self._webhooks: dict[str, _Webhook] = {}

    def note_configuration(self, obj: Json) -> None:
        """Raises BadInput."""
        for path in () if includes(labels_of(obj), SERVER_LABELS) else paths(obj, "webhooks"):
            if any(_covers_pods(obj, rule) for rule in paths(obj, *path, "rules")):
                selectors = (
                    read(obj, (*path, field), Selector, Json()) for field in ("namespaceSelector", "objectSelector")
                )
                name = text(obj, *path, "name")
                self._webhooks[name] = _Webhook(name, *(read_selector(each) or LabelSelector() for each in selectors))

    def not_checked(self, namespace_labels: Mapping[str, str], labels: Mapping[str, str]) -> Iterator[str]:
        for webhook in self._webhooks.values():
            if webhook.namespaces.matches(namespace_labels) and webhook.pods.matches(labels):
                yield f"what the webhook {webhook.name} does to the pods"
        if (level := namespace_labels.get(_POD_SECURITY, "privileged")) != "privileged":
            yield f"whether the pods meet the namespace's Pod Security level, {level}"


def _covers_pods(obj: Json, rule: tuple[str | int, ...]) -> bool:
    listed = {field: read(obj, (*rule, field), list[str], list[str]()) for field in _POD_CREATION}
    return all({wanted, "*", "*/*"}.intersection(listed[field]) for field, wanted in _POD_CREATION.items())
