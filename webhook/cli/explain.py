"""Say what Berth changes in a pod and why, and which nodes it allows."""

from functools import partial
from typing import Any

from webhook.admission.review import read_manifest
from webhook.cli import render
from webhook.cli.cluster import open_cluster
from webhook.cli.options import Parser, config_source, warn, write
from webhook.cli.reports import add_report_options
from webhook.domain.errors import BadInput, quoted
from webhook.expanders.chain import load_chain
from webhook.files.documents import Document, display_name, one_or_list, to_json
from webhook.files.objects import read_objects
from webhook.reports.explain import explain_existing, explain_manifest, template_path


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] POD | -f FILE"
    parser.add_argument("pod", metavar="POD", nargs="?", help="NAME, or NAMESPACE/NAME.")
    parser.add_argument("-f", "--filename", dest="file", help="Pods, or workloads with a pod template.")
    parser.add_argument("-n", "--namespace", help="The pod's namespace. Default: the context's, or default.")
    add_report_options(parser)


def run(
    pod: str | None,
    file: str | None,
    namespace: str | None,
    output: str,
    show_all: bool,
    claims_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    objects: list[str],
    **config: Any,
) -> int:
    if (pod is None) == (file is None):
        raise BadInput("give a pod's name, or -f FILE")
    chain = load_chain(config_source(**config))
    documents = read_objects([file], warn) if file else []
    manifests = [document.value for document in documents if _has_a_pod(document)]
    if file and not manifests:
        raise BadInput(f"{display_name(file)}: no pod, and no workload with a pod template")
    with open_cluster(chain.config, kubeconfig, context, objects) as cluster:
        report, namespace = cluster.report, namespace or cluster.default_namespace
        scope, _, name = (pod or "").rpartition("/")
        wanted = namespace if scope in ("", "pod", "pods") else scope, name
        report.wanted = wanted if pod else None
        cluster.read(claims_namespace)
        if pod and report.pod is None:
            raise BadInput(f"no pod {quoted(name)} in namespace {quoted(wanted[0])}")
        cluster.prepare_admission([Document("", report.pod)] if report.pod else documents, namespace)
        jobs = [partial(explain_manifest, chain, obj, namespace) for obj in manifests]
        explained = cluster.run([partial(explain_existing, chain, report.pod)] if report.pod else jobs)
        results = [result | cluster.identity for result in explained]
    if output == "json":
        write(to_json(one_or_list(results)))
    else:
        render.explanations(results, show_all)
    return int(any(result["refusals"] for result in results if not result["exists"]))


def _has_a_pod(document: Document) -> bool:
    try:
        read_manifest(document.value, "default")
        return template_path(document.value) is not None
    except BadInput as error:
        raise BadInput(f"{document.where}: {error}") from None
