"""Pod templates that Berth checks but never changes. Only a controller would otherwise see its pods refused."""

from webhook.admission.chain import Chain
from webhook.admission.mutate import mutate_pod
from webhook.admission.priority import with_priority
from webhook.cluster.reader import ClusterReader
from webhook.domain import schemas
from webhook.domain.errors import BadInput
from webhook.domain.json_edits import Path
from webhook.domain.objects import ReadOnlyJson, dig

# By API group and kind: where the template is.
CHECKED_KINDS: dict[tuple[str, str], Path] = {
    ("apps", "Deployment"): ("spec", "template"),
    ("apps", "DaemonSet"): ("spec", "template"),
    ("batch", "Job"): ("spec", "template"),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
}
_POD_OWNERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}


def pod_from(obj: ReadOnlyJson, path: Path, namespace: str) -> schemas.Pod:
    """The pod that the object's controller would create from the template at `path`. With no path, the object."""
    template = schemas.parse(schemas.Pod, dig(obj, *path), schemas.field_name(path))
    metadata = {**(template.get("metadata") or {}), "namespace": namespace}
    if path:
        owner = {"apiVersion": obj.get("apiVersion") or "", "kind": _POD_OWNERS.get(obj["kind"], obj["kind"])}
        metadata |= {"name": dig(obj, "metadata", "name"), "ownerReferences": [owner]}
    return schemas.parse(schemas.Pod, {**template, "apiVersion": "v1", "kind": "Pod", "metadata": metadata})


def warnings_about_pods(
    chain: Chain, reader: ClusterReader, obj: ReadOnlyJson, path: Path, namespace: str
) -> list[str]:
    try:
        pod = pod_from(obj, path, namespace)
    except BadInput as error:
        return [f"its pods were not checked: {error}"]
    verdict = with_priority(
        chain.config, reader, pod, lambda pod: mutate_pod(chain, reader, pod, namespace, from_manifest=True)
    )
    observed = chain.config.placement.observes(namespace)
    refused = "observe mode: its pods would be refused" if observed else "its pods will be refused"
    return [
        *(
            f"{'its pods were not checked' if each.code == 'lookup_failed' else refused}: {each}"
            for each in verdict.refusals
        ),
        *verdict.warnings,
    ]
