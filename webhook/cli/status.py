"""Show Berth's state, and the nodes, NICs and pending pods. Exits with 1 if the state is Error."""

from typing import Any

from webhook.cli import render
from webhook.cli.cluster import open_cluster
from webhook.cli.options import Parser, config_source, write
from webhook.cli.reports import add_report_options
from webhook.files.documents import to_json
from webhook.reports.status import parse_selector, status


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-n", "--namespace", help="Show only this namespace's nodes and pods.")
    parser.add_argument("-l", "--selector", default="", help="Show only nodes with these labels.")
    add_report_options(parser)


def run(
    namespace: str | None,
    selector: str,
    output: str,
    show_all: bool,
    claims_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    objects: list[str],
    **config: Any,
) -> int:
    wanted = parse_selector(selector)
    with open_cluster(config_source(**config).load(), kubeconfig, context, objects) as cluster:
        cluster.read(claims_namespace, required=True)
        cluster.read_installation()
    result = status(cluster.report, namespace, wanted) | cluster.identity
    if output == "json":
        write(to_json(result))
    else:
        render.status(result, show_all)
    return int(result["state"] == "Error")
