"""Runs a command's work against a live cluster. It is imported only then, because aiohttp loads slowly."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from webhook.cluster.api import Api
from webhook.cluster.lookups import Lookups
from webhook.cluster.reader import ClusterReader
from webhook.reports.cluster_report import ClusterReport

T = TypeVar("T")


def _progress(plural: str, count: int) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[Kreading {plural}: {count:,}", end="", file=sys.stderr, flush=True)


def on_cluster(
    kubeconfig: str | None,
    report: ClusterReport,
    work: Callable[[], Sequence[Callable[[ClusterReader], T]]],
    *,
    read_all: bool = True,
    claims_namespace: str | None = None,
) -> list[T]:
    """Read the cluster, then run each job that `work` gives, fetching what it asks for."""

    async def run() -> list[T]:
        async with Api(kubeconfig) as api:
            if read_all:
                await report.read_cluster(api, claims_namespace, _progress)
            else:
                await api.call("GET", "/version")  # Fail now if the cluster is down; look-ups would hide that.
            lookups = Lookups(api, report.cache)
            return [await lookups.run_with_lookups(job) for job in work()]

    try:
        return asyncio.run(run())
    finally:
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
