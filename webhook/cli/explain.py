"""Say what Berth changes in a pod and why, which nodes would take it, and why it waits."""

from functools import partial
from typing import Any

from webhook.apiserver import kinds
from webhook.cli import render
from webhook.cli.options import Parser, write
from webhook.domain.errors import BadInput, quoted
from webhook.domain.objects import Json, annotations_of
from webhook.files.documents import Document, one_or_list, to_json
from webhook.inspection.admitted import admit_existing
from webhook.inspection.cluster import LiveCluster
from webhook.inspection.cluster_report import NotAllowedToList
from webhook.inspection.manifests import Workloads, read_sources
from webhook.inspection.session import Session, add_report_options, open_session
from webhook.reports.explain import explain
from webhook.reports.explain_own_pod import explain_from_the_pod_alone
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
            results = [_explain_existing(session, namespace if scope in ("", "pod", "pods") else scope, name)]
    if session.prints_json:
        output = one_or_list([session.labelled(result) for result in results])
        write(to_json({**output, "notExpanded": not_expanded} if not_expanded else output))
    else:
        render.explanations(page := session.page(), results)
        page.not_checked([describe_not_expanded(each) for each in not_expanded])
    return int(any(result["refusals"] for result in results if not result["exists"]))


def _explain_existing(session: Session, namespace: str, name: str) -> Json:
    found: list[Json] = []

    def keep(obj: Json) -> None:
        if (obj["metadata"].get("namespace") or "default", obj["metadata"]["name"]) == (namespace, name):
            found.append({**obj, "apiVersion": "v1", "kind": "Pod"})

    report, cluster = session.report, session.cluster
    report.on_read(kinds.POD, keep)
    try:
        session.read(required=False)
    except NotAllowedToList:
        assert isinstance(cluster, LiveCluster)
        if own := cluster.wait(cluster.api.find(kinds.POD.path(namespace, name))):
            session.config_title = "none; the changes are those in the pod's own record"
            return explain_from_the_pod_alone(own, session.config)
    if not found:
        raise BadInput(f"no pod {quoted(name)} in namespace {quoted(namespace)}")
    session.read_health()
    cluster.read_optional(report, kinds.QUOTA, "the namespaces' caps")
    cluster.prepare_admission(report, [Document("", found[-1])], namespace)
    (admitted,) = cluster.run(report, [partial(admit_existing, session.chain, found[-1])])
    result, pod = explain(admitted, report), report.cache.read_pod(admitted.final)
    if pod.node:
        level = session.config.qos.levels.effective(annotations_of(admitted.final))
        result["bandwidth"] = report.delivery.of_pod(pod, level)
    return result
