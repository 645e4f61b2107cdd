"""The extender's bind: reserve room, then post a Binding that is valid only for the reserved version of the pod."""

from contextlib import suppress
from typing import NamedTuple

from webhook.apiserver.errors import ApiError, retry
from webhook.binding.outcomes import CHANGES_TOO_OFTEN
from webhook.binding.pending import PendingPods
from webhook.binding.steps import Binder
from webhook.claims.release import is_obsolete, release
from webhook.cluster.pods import Pod
from webhook.domain import keys
from webhook.domain.errors import BerthError
from webhook.domain.fit import Occupant

MAX_CONFLICTS = 6


class BindRequest(NamedTuple):
    namespace: str
    name: str
    uid: str
    node: str


async def bind(binder: Binder, request: BindRequest, cached: Pod | None) -> None:
    """Raises DoesNotFit, Unbindable or BerthError."""
    store, node, pod, conflicts = binder.store, request.node, cached, 0
    entry: Occupant | None = None
    claim = store.cache.claims.get(node)
    if earlier := [other for other in (claim.entries if claim else ()) if other.uid == request.uid]:
        await release(store, node, earlier)

    async def reserve_and_post(is_retry: bool) -> None:
        nonlocal pod, entry, conflicts
        if is_retry or earlier or pod is None:
            pod = await store.read_pod(request.namespace, request.name, request.uid)
            if entry and is_obsolete(entry, node, pod):
                await store.remove_entries(node, [entry])
        if pod and pod.node == node:
            return  # The scheduler repeated its call, or the response to Berth's own Binding was lost.
        attempt = binder.begin(pod, node)
        await binder.check_cap(attempt)
        await binder.leave_kept_room(*request)
        if not is_retry:
            binder.returns.expect(attempt.pod, node, attempt.previous_node)
        entry, annotations = await binder.reserve(attempt)
        # Where the admission policy is installed, the label lets this Binding skip it.
        labels = {keys.CLAIM: keys.CLAIM_GRANTED} if store.cache.index(PendingPods).labelled[request.namespace] else {}
        try:
            await store.client.bind(entry, node, annotations, labels)
        except ApiError as error:
            if error.status in (400, 403, 422):  # Another admission rule denies it, perhaps each time.
                with suppress(ApiError):
                    await release(store, node, [entry], overdue=[entry])
            conflicts += error.status == 409
            if conflicts == MAX_CONFLICTS:
                raise BerthError(CHANGES_TOO_OFTEN) from None
            raise

    def should_retry(error: ApiError) -> bool:
        # After a 404 for a cached pod, the live read shows that the pod is gone, and its entry is removed.
        return error.retryable or (error.status == 404 and pod is cached)

    await retry(reserve_and_post, store.cache.clock, should_retry)
