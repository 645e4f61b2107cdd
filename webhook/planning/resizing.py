"""A running pod may have been resized in place. Its replacement has its template's size again."""

import orjson

from webhook.domain import schemas
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json, ReadOnlyJson, dig
from webhook.domain.resources import CPU, MEMORY, pod_limits, pod_requests
from webhook.planning.objects import ModelPod


def _resized(own: Json | None, template: ReadOnlyJson | None) -> Json:
    """Only CPU and memory can be resized. What the template does not state came from admission, and will again."""
    limits = dig(template, "limits") or {}
    stated = {"limits": limits, "requests": limits | (dig(template, "requests") or {})}
    return {
        side: (dig(own, side) or {}) | {name: values[name] for name in (CPU, MEMORY) if name in values}
        for side, values in stated.items()
    }


def as_created(pod: ModelPod, controller: Json | None) -> ModelPod:
    """The pod with the size that its controller would give it. Containers that webhooks added stay as they are."""
    spec, template = orjson.loads(pod.constraints.sizes), dig(controller, "spec", "template") or {}
    try:
        wanted = schemas.parse(schemas.Pod, template).get("spec") or {}
        for field in ("containers", "initContainers"):
            by_name = {each.get("name"): each.get("resources") for each in dig(wanted, field) or ()}
            for container in spec[field]:
                container["resources"] = _resized(container["resources"], by_name.get(container["name"]))
        spec["resources"] = dig(wanted, "resources") or spec["resources"]
        requests, limits = (tuple(sorted(each({"spec": spec}).items())) for each in (pod_requests, pod_limits))
    except (BadInput, TypeError):  # A custom resource's template may hold anything.
        return pod
    usage = pod.constraints.usage._replace(limits=limits)
    return pod._replace(constraints=pod.constraints._replace(requests=requests, usage=usage))
