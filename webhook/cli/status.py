"""Show Berth's state, and the nodes, NICs and pending pods. Exits with 1 if the state is Error."""

from typing import Any

from webhook.cli import render
from webhook.cli.options import Parser, config_source, write
from webhook.cli.reports import add_report_options, read_cluster
from webhook.files.documents import to_json
from webhook.reports.cluster_report import ClusterReport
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
    objects: list[str],
    **config: Any,
) -> int:
    wanted = parse_selector(selector)
    report = ClusterReport(config_source(**config).load())
    read_cluster(report, kubeconfig, objects, claims_namespace)
    result = status(report, namespace, wanted)
    if output == "json":
        write(to_json(result))
    else:
        render.status(result, show_all)
    return int(result["state"] == "Error")
