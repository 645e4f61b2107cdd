"""Writes of Berth's own that keep being denied. A replica records them as Events, where the commands read them.

They are Events because an admission policy or a quota that denies Berth's other writes seldom covers those. They are in
Berth's namespace, so no tenant can forge one.
"""

import secrets
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from webhook.apiserver import kinds
from webhook.clock import Clock
from webhook.domain.departures import timestamp
from webhook.domain.objects import Json, dig
from webhook.returning.missing import event_time

if TYPE_CHECKING:
    from webhook.apiserver.api import Api

COMPONENT = "berth-writes"
_DENIED, _ALLOWED = "WriteDenied", "WritesAllowed"
_REPEAT_SECONDS, _VALID_SECONDS = 30, 120  # A replica that has stopped cannot say that the denials have ended.


class DenialRecorder:
    def __init__(self, api: "Api", namespace: str, service: str, denials: Callable[[], list[str]]) -> None:
        self._api, self._namespace, self._service, self._denials = api, namespace, service, denials
        self._clock, self._replica = Clock(), secrets.token_hex(4)
        self._recorded: float | None = None
        self._count = 0

    async def record(self) -> None:
        denials, now = self._denials(), self._clock.now()
        if denials and (self._recorded is None or now - self._recorded >= _REPEAT_SECONDS):
            await self._create("Warning", _DENIED, "; ".join(denials))
            self._recorded = now
        elif not denials and self._recorded is not None:
            await self._create("Normal", _ALLOWED, "no write is being denied")
            self._recorded = None

    async def _create(self, severity: str, reason: str, message: str) -> None:
        self._count += 1
        about = {"apiVersion": "v1", "kind": "Service", "namespace": self._namespace, "name": self._service}
        event = {
            "metadata": {"name": f"berth-{self._replica}-{self._count:09}"},
            "involvedObject": about,
            "type": severity,
            "reason": reason,
            "message": message[:1000],
            "source": {"component": COMPONENT, "host": self._replica},
            "lastTimestamp": timestamp(self._clock.wall()),
        }
        await self._api.call("POST", kinds.EVENT.path(self._namespace), event)


def current_denials(events: Iterable[Json]) -> list[str]:
    """Conditions for a report, from the Events of Berth's namespace."""
    ours = (each for each in events if dig(each, "source", "component") == COMPONENT)
    in_order = sorted(ours, key=lambda each: str(each["metadata"]["name"]))
    last = {str(dig(each, "source", "host")): each for each in in_order}
    since = timestamp(time.time() - _VALID_SECONDS)
    denied = [each for each in last.values() if each.get("reason") == _DENIED and event_time(each) >= since]
    return [f"write_denied: {max(denied, key=event_time).get('message')}"] if denied else []
