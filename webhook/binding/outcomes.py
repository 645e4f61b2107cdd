"""How the extender and the Binding webhook report a bind that did not happen."""

import structlog

from webhook.apiserver.events import EventRecorder
from webhook.binding.steps import BeyondCap, SentBack, Unbindable
from webhook.claims.store import DoesNotFit
from webhook.domain.fit import REASON_PREFIX

log = structlog.get_logger()

BIND_SECONDS = 4.5  # By default, the scheduler and the API server both give up after 5.
CHANGES_TOO_OFTEN = (
    "the pod is modified again each time between Berth's reservation and its Binding; "
    "whatever keeps updating it must pause for the time of three API calls"
)


def report_failure(
    error: Exception, namespace: str, name: str, uid: str, node: str, events: EventRecorder | None
) -> tuple[str, str]:
    """Log it and record an Event. Returns the message for the scheduler, and the outcome label for the metrics."""
    cause = str(error) or "the API server did not answer in time"
    message = f"{REASON_PREFIX}not bound to {node}: {cause}"
    if isinstance(error, SentBack):
        return message, "sent_back"
    log.warning("not bound", pod=f"{namespace}/{name}", node=node, cause=cause)
    refused = isinstance(error, DoesNotFit | BeyondCap)
    if isinstance(error, Unbindable) and not refused:
        return message, "obsolete"
    if events:
        events.record(namespace, name, uid, "BindRefused" if refused else "BindFailed", message)
    return message, "refused" if refused else "error"
