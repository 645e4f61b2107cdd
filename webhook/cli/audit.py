"""Look for shared nodes, oversold NICs and pods that bypassed Berth. Exits with 1 on a finding. Berth need not be
installed."""

from typing import Any

from webhook.cli import render
from webhook.cli.cluster import open_cluster
from webhook.cli.options import Parser, config_source, write
from webhook.cli.reports import add_report_options
from webhook.files.documents import to_json
from webhook.reports.audit import ADVICE, audit, shortfall


def add_arguments(parser: Parser) -> None:
    add_report_options(parser)


def run(
    output: str,
    show_all: bool,
    claims_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    objects: list[str],
    **config: Any,
) -> int:
    with open_cluster(config_source(**config).load(), kubeconfig, context, objects) as cluster:
        cluster.read(claims_namespace, required=True)
    report = cluster.report
    findings, needs = audit(report.cache, report.unrelated), shortfall(report.cache)
    result = {
        "findings": [finding._asdict() | {"advice": ADVICE[finding.kind]} for finding in findings],
        "nodes": len(report.cache.nodes),
        "workersToMove": needs.to_move,
        "freeNodes": needs.free_nodes,
        "moreNodesNeeded": needs.more_nodes,
        **cluster.identity,
    }
    if output == "json":
        write(to_json(result))
    else:
        render.audit(result, show_all)
    return int(bool(findings))
