"""Say what Berth changes in a pod and why, which nodes would take it, and why it waits."""

from typing import Any

from webhook.cli.options import Parser
from webhook.cli.session import add_report_options, open_session
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json
from webhook.files.documents import one_or_list, to_json
from webhook.inspection.manifests import Workloads, read_sources
from webhook.reports.explain import explain, show_explanations
from webhook.reports.explain_existing import explain_existing
from webhook.terminal import write
from webhook.workloads.reader import describe_not_expanded


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] POD | -f FILE"
    parser.add_argument("pod", metavar="POD", nargs="?", help="NAME, or NAMESPACE/NAME.")
    parser.add_argument("-f", "--filename", dest="file", help="Pods, workloads, or Datasets with their runtimes.")
    parser.add_argument("-n", "--namespace", help="The pod's namespace. Default: the context's, or default.")
    add_report_options(parser)


def run(pod: str | None, file: str | None, namespace: str | None, **options: Any) -> int:
    if (pod is None) == (file is None):
        raise BadInput("give a pod's name, or -f FILE")
    files = [file] if file else []
    sources, not_expanded = read_sources(files), list[Json]()
    with open_session(**options) as session:
        namespace = namespace or session.cluster.default_namespace
        if pod is None:
            workloads = Workloads(files, sources, session, namespace)
            results = [explain(each, session.report) for each in workloads.admit(required=False)]
            not_expanded = workloads.not_expanded
            for result in results:
                result["notChecked"] += workloads.not_read + session.cluster.not_read
        else:
            scope, _, name = pod.rpartition("/")
            results = [explain_existing(session, namespace if scope in ("", "pod", "pods") else scope, name)]
    if session.prints_json:
        output = one_or_list([session.labelled(result) for result in results])
        write(to_json({**output, "notExpanded": not_expanded} if not_expanded else output))
    else:
        show_explanations(page := session.page(), results)
        page.not_checked([describe_not_expanded(each) for each in not_expanded])
    return int(any(result["refusals"] for result in results if not result["exists"]))
