"""Pod templates inside other objects."""

from webhook.domain import schemas
from webhook.domain.json_edits import Path
from webhook.domain.objects import ReadOnlyJson, dig

_POD_OWNERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}


def pod_from(obj: ReadOnlyJson, path: Path, namespace: str) -> schemas.Pod:
    """The pod that the object's controller would create from the template at `path`. With no path, the object."""
    template = dig(obj, *path)
    metadata = {**(template.get("metadata") or {}), "namespace": namespace}
    if path:
        owner = {"apiVersion": obj["apiVersion"], "kind": _POD_OWNERS.get(obj["kind"], obj["kind"])}
        metadata |= {"name": dig(obj, "metadata", "name"), "ownerReferences": [owner]}
    return schemas.parse(schemas.Pod, {**template, "apiVersion": "v1", "kind": "Pod", "metadata": metadata})
