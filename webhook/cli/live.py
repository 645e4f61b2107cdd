"""Runs a command's work against a live cluster. Imported only then: the HTTP client is slow to load."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from webhook.cluster.api import Api
from webhook.cluster.errors import ApiError
from webhook.cluster.facts import Facts
from webhook.cluster.lookups import Lookups
from webhook.domain.errors import BadInput
from webhook.reports.survey import Survey

T = TypeVar("T")


def _progress(plural: str, count: int) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[Kreading {plural}: {count:,}", end="", file=sys.stderr, flush=True)


def on_cluster(
    kubeconfig: str | None,
    survey: Survey,
    work: Callable[[], Sequence[Callable[[Facts], T]]],
    *,
    read_all: bool = True,
    claims_namespace: str | None = None,
) -> list[T]:
    """Read the cluster, then run each job that `work` gives, fetching what it asks for."""

    async def run() -> list[T]:
        async with Api(kubeconfig) as api:
            if read_all:
                await survey.read_cluster(api, claims_namespace, _progress)
            else:
                await api.call("GET", "/version")  # So that a cluster that is down is not taken for an empty one.
            lookups = Lookups(api, survey.view)
            return [await lookups.settle(job) for job in work()]

    try:
        return asyncio.run(run())
    except ApiError as error:
        raise BadInput(str(error)) from None
    finally:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
