"""berth agent"""

from pathlib import Path
from typing import Annotated

import typer

from webhook.cli.options import Kubeconfig, option, write
from webhook.config.load import Source
from webhook.domain.errors import BadInput
from webhook.domain.inventories import MAX_SPEED, format_interfaces


def agent(
    source: Source,
    node: Annotated[str | None, option("--node", "This node's name.")] = None,
    include: Annotated[list[str] | None, option("--include", "Report only interfaces that match. Repeatable.")] = None,
    exclude: Annotated[list[str] | None, option("--exclude", "Also leave out those that match. Repeatable.")] = None,
    default_speed: Annotated[
        int | None, option("--default-speed", "Mbps of an interface that reports no speed.", min=0, max=MAX_SPEED)
    ] = None,
    netns_dir: Annotated[
        Path | None, option("--netns-dir", "Also read the network namespaces named here. Needs privilege.")
    ] = None,
    interval: Annotated[float, option("--interval", "Seconds between readings.", min=0.1)] = 60,
    once: Annotated[bool, typer.Option("--once", help="Read once, and stop.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the annotation's value, and stop.")] = False,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Report this node's NICs in its annotation berth.dev/nics."""
    from webhook.agent.interfaces import Choice, read_interfaces

    configured = source.load().network.default_speed
    choice = Choice(include or (), exclude or (), configured if default_speed is None else default_speed)

    def read() -> str:
        return format_interfaces(read_interfaces(choice, netns_dir))

    if dry_run:
        write(read() + "\n")
        return
    if not node:
        raise BadInput("--node is needed, unless with --dry-run")

    import asyncio

    from webhook.agent.publish import run_agent
    from webhook.server.logs import configure_logs

    configure_logs("info")
    asyncio.run(run_agent(kubeconfig, node, read, None if once else interval))
