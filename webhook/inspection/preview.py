"""What admission would do to a manifest. Every command that previews one uses this."""

from webhook.admission.chain import Chain
from webhook.admission.priority import with_priority
from webhook.admission.review import PodRequest, Request, decide
from webhook.admission.verdict import Verdict
from webhook.cluster.reader import ClusterReader


def preview(chain: Chain, request: Request, reader: ClusterReader) -> Verdict:
    if not isinstance(request, PodRequest):
        return decide(chain, request, reader)
    return with_priority(
        chain.config,
        reader,
        request.obj,
        lambda pod: decide(chain, request._replace(obj=pod, from_manifest=True), reader),
    )
