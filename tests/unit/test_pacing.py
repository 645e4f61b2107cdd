"""Background work and the requests that share its thread."""

import asyncio
import gc

import pytest

from webhook import clock
from webhook.apiserver.decoding import parse_page
from webhook.apiserver.errors import ApiError


def test_garbage_is_still_collected_after_a_broken_page():
    with pytest.raises(ApiError):
        parse_page(b"{")
    assert gc.isenabled()


@pytest.mark.parametrize(("slice_seconds", "turns"), [(-1, 5), (float("inf"), 0)])
async def test_a_long_run_lets_others_in_once_its_slice_is_spent(monkeypatch, slice_seconds, turns):
    monkeypatch.setattr(clock, "SLICE_SECONDS", slice_seconds)
    pacer, served = clock.Pacer(), []
    for n in range(5):
        asyncio.get_running_loop().call_soon(served.append, n)
        await pacer.yield_if_due()
    assert len(served) == turns
