"""Show what pods and nodes request, send and receive, the busiest first. It needs Berth's agent on the nodes."""

from webhook.cli import options
from webhook.cli.cluster import open_cluster
from webhook.cli.session import add_common_options
from webhook.domain.selectors import parse_selector
from webhook.files.documents import to_json
from webhook.inspection.page import Page
from webhook.reports.top import read_for_top, show_top, top
from webhook.terminal import write


def add_arguments(parser: options.Parser) -> None:
    parser.add_argument("-n", "--namespace", help="Show only this namespace's pods, and their nodes.")
    parser.add_argument("-l", "--selector", default="", help="Show only pods with these labels, and their nodes.")
    add_common_options(parser)
    options.add_cluster_options(parser)


def run(
    namespace: str | None,
    selector: str,
    output: str,
    show_all: bool,
    berth_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    objects: list[str],
) -> int:
    parse_selector(selector)  # For the same error as in other commands.
    with open_cluster(kubeconfig, context, objects) as cluster:
        by_node, titles = read_for_top(cluster, cluster.berth_namespace(berth_namespace), namespace, selector)
    result = top(by_node, namespace, titles)
    if output == "json":
        write(to_json(result | cluster.identity))
    else:
        (page := Page(show_all)).line(f"Cluster: {cluster.title}", "dim")
        show_top(page, result)
    return 0
