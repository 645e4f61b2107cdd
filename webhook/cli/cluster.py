"""Opens the cluster or the snapshot that a command's options name."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from webhook.cli.options import check_one_cluster
from webhook.inspection.cluster import Cluster, LiveCluster


@contextmanager
def open_cluster(
    kubeconfig: str | None, context: str | None, objects: list[str], *, live_by_default: bool = True
) -> Iterator[Cluster]:
    check_one_cluster(kubeconfig, context, objects)
    if objects or not (kubeconfig or context or live_by_default):
        yield Cluster(objects)
        return
    from webhook.apiserver.api import Api  # Only now, because aiohttp loads slowly.

    with asyncio.Runner() as runner:
        api = runner.run(Api(kubeconfig, context).__aenter__())
        try:
            yield LiveCluster(api, runner)
        finally:
            runner.run(api.__aexit__())
