"""The work queue, on an event loop whose time jumps to the next timer."""

import asyncio
import itertools
import selectors
from contextlib import suppress

import pytest

from webhook.apiserver.errors import ApiError
from webhook.apiserver.queue import MAX_RETRY_SECONDS, TIMEOUT_SECONDS, WORKERS, WorkQueue
from webhook.clock import Clock


class JumpingSelector(selectors.DefaultSelector):
    time = 0.0

    def select(self, timeout=None):
        self.time += timeout
        return []


class Bench(Clock):
    def __init__(self, work=None):
        self.selector, self.calls, self.work = JumpingSelector(), [], work
        self.loop = asyncio.SelectorEventLoop(self.selector)
        self.loop.time = self.now
        self.queue = WorkQueue("test", self.reconcile, self)

    def now(self):
        return self.selector.time

    async def reconcile(self, key):
        self.calls.append((key, round(self.now(), 6)))
        if self.work:
            await self.work(key)

    def run(self, seconds):
        with suppress(TimeoutError):
            self.loop.run_until_complete(asyncio.wait_for(self.queue.run(), seconds))
        return self.calls


def failing(error):
    async def work(_):
        raise error

    return work


def test_a_key_waits_once_until_its_earliest_time_and_an_urgent_one_goes_first():
    bench = Bench()
    for key, after in (("late", 9), ("twice", 5), ("twice", 2), ("twice", 7), ("now", 0), ("dropped", 1)):
        bench.queue.add(key, after)
    bench.queue.discard("dropped")
    bench.queue.add_first("urgent")
    bench.loop.call_later(3, bench.queue.add, "meanwhile")
    assert bench.run(60) == [("urgent", 0), ("now", 0), ("twice", 2), ("meanwhile", 3), ("late", 9)]


def test_a_key_that_is_added_during_its_work_follows_it_and_delays_no_other():
    bench = Bench(lambda key: asyncio.sleep(4))
    for when, key in ((0, "a"), (1, "a"), (2, "a"), (3, "b")):
        bench.loop.call_later(when, bench.queue.add, key)
    assert bench.run(60) == [("a", 0), ("b", 3), ("a", 4)]


@pytest.mark.parametrize(
    ("status", "error"), [*((n, f"a call keeps failing (HTTP {n}); see the log") for n in (500, 403)), (409, "")]
)
def test_a_failure_is_retried_with_backoff_and_reported_until_it_ends(status, error):
    bench = Bench(failing(ApiError(status, "no")))
    bench.queue.add("a")
    gaps = [later - earlier for (_, earlier), (_, later) in itertools.pairwise(bench.run(60))]
    assert gaps[0] <= 0.11 and MAX_RETRY_SECONDS / 2 <= gaps[-1] <= max(gaps) <= MAX_RETRY_SECONDS
    assert bench.queue.error == error
    bench.work = None
    bench.run(MAX_RETRY_SECONDS + 1)
    assert not bench.queue.error and not bench.queue.waiting


def test_retry_after_is_obeyed_by_all_workers_together():
    bench = Bench(failing(ApiError(429, "busy", retry_after=3)))
    for key in range(1000):
        bench.queue.add(key)
    assert len(bench.run(5)) == 2 * WORKERS and not bench.queue.error


def test_work_that_hangs_is_given_up_and_retried():
    bench = Bench(lambda key: asyncio.sleep(1000))
    bench.queue.add("a")
    assert [int(when) for _, when in bench.run(TIMEOUT_SECONDS + 2)] == [0, TIMEOUT_SECONDS]


def test_a_crash_ends_the_run_and_loses_no_key():
    bench = Bench(failing(RuntimeError("a bug")))
    for key in range(20):
        bench.queue.add(key)
    with pytest.raises(ExceptionGroup):
        bench.run(60)
    bench.work, bench.calls = None, []
    assert sorted(key for key, _ in bench.run(60)) == list(range(20))
