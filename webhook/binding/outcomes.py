"""Why a bind did not happen, and how that is reported."""

import structlog

from webhook.admission.verdict import Verdict
from webhook.apiserver.events import EventRecorder
from webhook.claims.store import DoesNotFit
from webhook.domain.errors import Refusal
from webhook.domain.fit import REASON_PREFIX
from webhook.domain.objects import ReadOnlyJson

log = structlog.get_logger()

BIND_SECONDS = 4.5  # By default, the scheduler and the API server both give up after 5.
CHANGES_TOO_OFTEN = (
    "the pod is modified again each time between Berth's reservation and its Binding; "
    "whatever keeps updating it must pause for the time of three API calls"
)


class Unbindable(Exception):
    """The pod can no longer be bound: it is deleted, terminating, finished or bound already."""


class StaleVersion(Unbindable):
    """The Binding's own precondition fails. As from the API server, the answer is a conflict, which callers retry."""


class SentBack(Unbindable):
    """The Binding is denied, so that the scheduler tries the worker's previous node."""


class RoomIsKept(Unbindable):
    """The pod would take CPU, memory or another resource that a returning worker needs."""


class BeyondCap(Unbindable):
    """No other node would help, so the scheduler is left to try again after its backoff."""


def report_failure(
    error: Exception, namespace: str, name: str, uid: str, node: str, events: EventRecorder | None
) -> tuple[str, str]:
    """Log it and record an Event. Returns the message for the scheduler, and the outcome label for the metrics."""
    cause = str(error) or "the API server did not answer in time"
    message = f"{REASON_PREFIX}not bound to {node}: {cause}"
    if isinstance(error, SentBack):
        return message, "sent_back"
    if isinstance(error, RoomIsKept):  # A backlog causes many of these, and the scheduler records each.
        return message, "kept"
    log.warning("not bound", pod=f"{namespace}/{name}", node=node, cause=cause)
    refused = isinstance(error, DoesNotFit | BeyondCap)
    if isinstance(error, Unbindable) and not refused:
        return message, "obsolete"
    if events:
        events.record(namespace, name, uid, "BindRefused" if refused else "BindFailed", message)
    return message, "refused" if refused else "error"


def denial(obj: ReadOnlyJson, message: str) -> Verdict:
    """A webhook's verdict with a message from `report_failure`."""
    return Verdict.denied(obj, [Refusal("berth", message.removeprefix(REASON_PREFIX))])
