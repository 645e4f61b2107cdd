"""Finds what Berth has left and removes it, in passes until one finds nothing. It keeps no state of its own."""

import asyncio
from collections.abc import AsyncIterator, Callable

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.cleanup.installation import Installation, State, read_installation
from webhook.cleanup.removals import Removal, deletion, from_node, from_pending_pod
from webhook.domain import keys
from webhook.domain.errors import BerthError
from webhook.domain.objects import Json

_WRITERS = 8
_MAX_PASSES = 10  # The API server keeps applying a deleted policy for a moment, and a kubelet's write can win a race.
_STOP_SECONDS = 60
_PROGRESS_EVERY = 200
_PENDING = {"fieldSelector": f"spec.nodeName=,{kinds.UNFINISHED}"}
_BERTHS_PODS = {
    "labelSelector": "app.kubernetes.io/name=berth,app.kubernetes.io/component in (server,agent)",
    "fieldSelector": kinds.UNFINISHED,
}


class Cleanup:
    def __init__(self, api: Api, installation: Installation, progress: Callable[[str], None]) -> None:
        self._api, self._installation, self._progress = api, installation, progress
        self._removed: dict[tuple[str, str], list[str]] = {}
        self._failed: dict[tuple[str, str], list[str]] = {}
        self._left: dict[tuple[str, str], list[str]] = {}
        self._writes = 0

    async def run(self, apply: bool) -> Json:
        state = self._installation.state
        if state is not State.INSTALLED and not apply:
            async for removal in self._find(only_what_blocks=state is State.SWITCHED_OFF):
                self._removed.setdefault(removal[:2], []).extend(removal.what)
        elif state is not State.INSTALLED:
            await self._remove(only_what_blocks=True)
            if state is State.UNINSTALLED:
                await self._wait_for_berths_pods()
                await self._remove(only_what_blocks=False)
        found = {"removed" if apply else "wouldRemove": self._removed, "left": self._left, "failed": self._failed}
        return {
            "berth": state,
            "namespace": self._installation.namespace,
            "evidence": self._installation.evidence or None,
            **{
                name: [{"kind": kind, "name": title, "what": what} for (kind, title), what in sorted(table.items())]
                for name, table in found.items()
            },
        }

    async def _find(self, only_what_blocks: bool) -> AsyncIterator[Removal]:
        """Those that have a write. The others are noted as left."""
        self._left.clear()
        for kind, query, removals_from in ((kinds.POD, _PENDING, from_pending_pod), (kinds.NODE, {}, from_node)):
            async for page in self._api.pages(kind.path(), query):
                for removal in (each for obj in page["items"] for each in removals_from(obj, only_what_blocks)):
                    if removal.write:
                        yield removal
                    else:
                        self._left[removal[:2]] = removal.what
        if not only_what_blocks:
            leases = kinds.LEASE.path(self._installation.namespace)
            for label in (keys.CLAIMS, keys.USAGE):
                async for page in self._api.pages(leases, {"labelSelector": label}):
                    for lease in page["items"]:
                        yield deletion(kinds.LEASE, lease)
            for switch in self._installation.switches:
                yield deletion(kinds.ROLE_BINDING, switch)

    async def _remove(self, only_what_blocks: bool) -> None:
        for number in range(_MAX_PASSES):
            await self._check_nothing_has_changed()
            self._failed.clear()
            batch, found = [], 0
            async for removal in self._find(only_what_blocks):
                batch.append(removal)
                found += 1
                if len(batch) == _WRITERS:
                    await asyncio.gather(*map(self._write, batch))
                    batch.clear()
            await asyncio.gather(*map(self._write, batch))
            if not found:
                return
            if self._failed and number:
                await asyncio.sleep(1)
        async for removal in self._find(only_what_blocks):
            self._failed.setdefault(removal[:2], [f"something keeps bringing back {', '.join(removal.what)}"])

    async def _write(self, removal: Removal) -> None:
        assert removal.write
        try:
            await self._api.call(*removal.write)
        except ApiError as error:
            if error.status != 404:
                self._failed[removal[:2]] = [str(error)]
            return
        removed = self._removed.setdefault(removal[:2], [])
        removed += [what for what in removal.what if what not in removed]
        self._writes += 1
        if self._writes % _PROGRESS_EVERY == 1:
            self._progress(f"{self._writes} write(s) done; the last was to {removal.kind} {removal.name}")

    async def _check_nothing_has_changed(self) -> None:
        now = await read_installation(self._api, self._installation.namespace)
        if now.state not in (self._installation.state, State.UNINSTALLED):
            raise BerthError(f"stopped, since Berth has been installed or turned on again ({now.evidence})")
        self._installation = now._replace(state=self._installation.state)

    async def _wait_for_berths_pods(self) -> None:
        """They may still write while they stop. One on a dead node never stops, so the wait has a limit."""
        for second in range(_STOP_SECONDS):
            if not (pods := await self._api.items(kinds.POD.path(self._installation.namespace), _BERTHS_PODS)):
                return
            if second % 10 == 0:
                self._progress(f"waiting for {len(pods)} of Berth's pods to stop")
            await asyncio.sleep(1)
        self._progress("going on, though some have not stopped")
