"""Report this node's NICs in its annotation berth.dev/nics."""

import asyncio
from pathlib import Path
from typing import Any

from webhook.agent.interfaces import Selection, read_interfaces
from webhook.agent.publish import run_agent
from webhook.apiserver.api import Api
from webhook.cli.options import (
    Parser,
    add_config_options,
    add_kubeconfig_options,
    add_list_option,
    add_option,
    config_source,
    in_range,
    write,
)
from webhook.domain.errors import BadInput
from webhook.domain.inventories import MAX_SPEED, format_interfaces
from webhook.server.logs import configure_logs


def add_arguments(parser: Parser) -> None:
    add_option(parser, "--node", "This node's name.")
    add_list_option(parser, "--include", "Report only the interfaces that match.", "PATTERN")
    add_list_option(parser, "--exclude", "Also leave out the interfaces that match.", "PATTERN")
    speed = in_range(int, 0, MAX_SPEED)
    add_option(parser, "--default-speed", "Speed of an interface that reports none.", type=speed, metavar="MBPS")
    add_option(
        parser, "--netns-dir", "Also read the network namespaces here. Needs privilege.", type=Path, metavar="DIR"
    )
    add_option(parser, "--interval", "Time between readings.", 60, type=in_range(float, 0.1), metavar="SECONDS")
    parser.add_argument("--once", action="store_true", help="Read once, and stop.")
    parser.add_argument("--dry-run", action="store_true", help="Print the annotation's value, and stop.")
    add_kubeconfig_options(parser)
    add_config_options(parser)


def run(
    node: str | None,
    include: list[str],
    exclude: list[str],
    default_speed: int | None,
    netns_dir: Path | None,
    interval: float,
    once: bool,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
    **config: Any,
) -> int:
    configured = config_source(**config).load().network.default_speed
    selection = Selection(include, exclude, configured if default_speed is None else default_speed)

    def read() -> str:
        return format_interfaces(read_interfaces(selection, netns_dir))

    if dry_run:
        write(read() + "\n")
        return 0
    if not node:
        raise BadInput("--node is needed, unless with --dry-run")
    configure_logs("info")
    asyncio.run(run_agent(Api(kubeconfig, context), node, read, None if once else interval))
    return 0
