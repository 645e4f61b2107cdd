"""Report this node's NICs, and its pods' traffic. With --enforce, also deliver what pods request."""

import asyncio
from pathlib import Path
from typing import Any

from webhook.agent import shaper
from webhook.agent.interfaces import Selection, read_named_namespaces
from webhook.agent.links import Listing, read_listing
from webhook.agent.publish import publish
from webhook.agent.run import Agent, Settings
from webhook.apiserver.api import Api
from webhook.cli.options import (
    Parser,
    add_config_options,
    add_kubeconfig_options,
    add_list_option,
    add_option,
    config_source,
    in_range,
)
from webhook.domain import keys
from webhook.domain.errors import BadInput, BerthError
from webhook.domain.inventories import MAX_SPEED, format_interfaces
from webhook.server.logs import configure_logs
from webhook.terminal import warn, write


def add_arguments(parser: Parser) -> None:
    add_option(parser, "--node", "This node's name.")
    add_list_option(parser, "--include", "Report only the interfaces that match.", "PATTERN")
    add_list_option(parser, "--exclude", "Also leave out the interfaces that match.", "PATTERN")
    speed = in_range(int, 0, MAX_SPEED)
    add_option(parser, "--default-speed", "Speed of an interface that reports none.", type=speed, metavar="MBPS")
    add_option(
        parser, "--netns-dir", "Also read the network namespaces here. Needs privilege.", type=Path, metavar="DIR"
    )
    add_option(
        parser, "--interval", "Time between readings of the Node.", 60, type=in_range(float, 0.1), metavar="SECONDS"
    )
    parser.add_argument("--once", action="store_true", help="Read once, and stop.")
    parser.add_argument("--dry-run", action="store_true", help="Print the annotation's value, and stop.")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--enforce", action="store_true", help="Keep traffic classes on the NICs. Needs NET_ADMIN.")
    action.add_argument("--clear", action="store_true", help="Remove all that --enforce has set up, and stop.")
    help_text = "Berth's namespace, where usage is stored. Its pods and kube-system's count as the node itself."
    add_option(parser, "--namespace", help_text, "berth-system")
    group = parser.add_argument_group("With --enforce")
    help_text = "The agent's DaemonSet. If that no longer enforces when the agent stops, the agent clears."
    add_option(group, "--daemonset", help_text, metavar="NAME")
    add_option(
        group,
        "--metrics-port",
        "Serve /metrics on this port. 0 serves none.",
        0,
        type=in_range(int, 0, 65535),
        metavar="PORT",
    )
    add_option(group, "--address", "The address for that port.", "0.0.0.0")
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
    enforce: bool,
    clear: bool,
    namespace: str,
    daemonset: str | None,
    metrics_port: int,
    address: str,
    kubeconfig: str | None,
    context: str | None,
    **config: Any,
) -> int:
    if clear:
        if dry_run:
            raise BadInput("give --clear or --dry-run, not both")
        return _clear(node, kubeconfig, context)
    source = config_source(**config)
    data = source.read()
    configured = source.load(data).network.default_speed
    selection = Selection(include, exclude, configured if default_speed is None else default_speed)
    if dry_run:
        elsewhere = read_named_namespaces(selection, netns_dir)
        write(format_interfaces(read_listing(selection, None, elsewhere, Listing(), enforcing=enforce).listed) + "\n")
        return 0
    if not node:
        raise BadInput("--node is needed, unless with --dry-run")
    configure_logs("info")
    settings = Settings(node, selection, netns_dir, interval, namespace, daemonset, enforce)
    agent = Agent(Api(kubeconfig, context), settings, source, data)
    if once:
        return int(bool(asyncio.run(agent.run_once())))
    if enforce and metrics_port:
        agent.serve_metrics(address, metrics_port)
    asyncio.run(agent.run())
    return 0


def _clear(node: str | None, kubeconfig: str | None, context: str | None) -> int:
    """The kernel comes first, since that needs no API server."""

    async def remove_report(node: str) -> None:
        async with Api(kubeconfig, context) as api:
            await publish(api, node, {keys.ENFORCEMENT: None})

    shaper.clear()
    if node:
        configure_logs("warning")
        try:
            asyncio.run(remove_report(node))
        except BerthError as error:
            warn(f"the classes are removed, but node {node} may still have the annotation {keys.ENFORCEMENT}: {error}")
    return 0
