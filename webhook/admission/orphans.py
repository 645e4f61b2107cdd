"""Finds the template that a new StatefulSet's pods already run, as after `kubectl delete --cascade=orphan`."""

from typing import cast

from webhook.admission.mutate import is_written_alike
from webhook.admission.review import WorkloadRequest
from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.domain import schemas
from webhook.domain.objects import controller_of, dig


async def with_adopted_template(api: Api, request: WorkloadRequest) -> WorkloadRequest:
    """If the StatefulSet will adopt a revision with its template, that stands in for the stored StatefulSet.

    Its pods would restart if Berth changed that template in any way.
    """
    name, template = dig(request.obj, "metadata", "name"), dig(request.obj, "spec", "template")
    labels = dig(request.obj, "spec", "selector", "matchLabels")
    if request.stored or not name or not template:
        return request
    query = (
        {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
        if isinstance(labels, dict)
        else {}
    )
    try:
        revisions = await api.call("GET", kinds.REVISION.path(request.namespace), query=query)
    except ApiError as error:
        if error.retryable:
            raise
        return request  # The selector is not valid, or the role is not the chart's.
    orphans = [
        each
        for each in revisions.get("items") or ()
        if not controller_of(each) and each["metadata"]["name"].rpartition("-")[0] == name
    ]
    latest = dig(max(orphans, key=lambda each: each.get("revision") or 0, default={}), "data", "spec", "template")
    if not isinstance(latest, dict):
        return request
    stored = schemas.parse(schemas.Pod, {key: value for key, value in latest.items() if key != "$patch"})
    if not is_written_alike(template, stored):
        return request
    return request._replace(stored=cast("schemas.Workload", {"spec": {"template": stored}}))
