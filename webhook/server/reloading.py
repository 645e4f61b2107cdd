"""Builds a new chain when the config file changes."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from webhook.admission.chain import Chain, load_chain
from webhook.config.load import Source
from webhook.domain.errors import BadInput
from webhook.files.documents import parse

_FALLBACK = "the config that this replica was deployed with"


class ConfigFile:
    def __init__(self, source: Source, fallback: str | None = None) -> None:
        """The fallback must load even if the file does: a replica that could not restart must not become ready."""
        self._source, self._data = source, source.read()
        spare = None if fallback is None else load_chain(source._replace(path=_FALLBACK, warn=None), fallback.encode())
        try:
            empty = self._is_empty(self._data)
            if empty and spare:
                raise BadInput(self._empty)
            # With nothing else to go on, it starts with the defaults, which have no guards.
            self.first, self._fault = load_chain(source, self._data), f"{self._empty}; the defaults are in use" * empty
        except BadInput as error:
            if spare is None:
                raise
            self.first, self._fault = spare, f"{error}; the fallback config is in use"
        # A pipe, such as the shell's <(...), can be read only once.
        self.can_change = source.path is not None and Path(source.path).is_file()

    async def reload(self, use: Callable[[Chain], Awaitable[None]]) -> None:
        """Compares contents, so it does not matter how the file was replaced. Raises BadInput while it is bad."""
        data = self._source.read()
        if data != self._data:
            await asyncio.sleep(0.1)
            if data == self._source.read():  # Otherwise it is still being written.
                self._data, self._fault = data, await self._try(data, use)
        if self._fault:
            raise BadInput(self._fault)

    async def _try(self, data: bytes, use: Callable[[Chain], Awaitable[None]]) -> str:
        try:
            if self._is_empty(data):  # Probably a failed write. Using the defaults would drop every guard.
                raise BadInput(self._empty)
            await use(await asyncio.to_thread(load_chain, self._source, data))
        except BadInput as error:
            return f"{error}; the previous config is still in use"
        return ""

    def _is_empty(self, data: bytes) -> bool:
        return not parse(data, self._source.name)

    @property
    def _empty(self) -> str:
        return f"{self._source.name} is empty (write {{}} for the defaults)"
