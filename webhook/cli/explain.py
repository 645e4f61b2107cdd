"""Say what Berth changes in a pod and why, and which nodes it allows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from webhook.cli import render
from webhook.cli.mutate import companions
from webhook.cli.options import Parser, config_source, warn, write
from webhook.cli.reports import add_report_options, read_cluster
from webhook.cluster.reader import ClusterReader
from webhook.cluster.snapshot import load_snapshot
from webhook.domain.errors import BadInput, quoted
from webhook.domain.objects import Json
from webhook.expanders.chain import load_chain
from webhook.files.documents import display_name, one_or_list, to_json
from webhook.files.objects import read_objects
from webhook.reports.cluster_report import ClusterReport
from webhook.reports.explain import explain, pod_of


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] POD | -f FILE"
    parser.add_argument("pod", metavar="POD", nargs="?", help="NAME, or NAMESPACE/NAME.")
    parser.add_argument("-f", "--filename", dest="file", help="Pods, or workloads with a pod template.")
    parser.add_argument("-n", "--namespace", default="default", help="The pod's namespace.")
    add_report_options(parser)


def run(
    pod: str | None,
    file: str | None,
    namespace: str,
    output: str,
    show_all: bool,
    claims_namespace: str | None,
    kubeconfig: str | None,
    objects: list[str],
    **config: Any,
) -> int:
    if (pod is None) == (file is None):
        raise BadInput("give a pod's name, or -f FILE")
    chain = load_chain(config_source(**config))
    scope, _, name = (pod or "").rpartition("/")
    wanted = namespace if scope in ("", "pod", "pods") else scope, name
    report = ClusterReport(chain.config, wanted if pod else None)
    documents = read_objects([file], warn) if file else []
    pods: list[Json] = []
    for where, obj in documents:
        try:
            pods += filter(None, [pod_of(obj, namespace)])
        except BadInput as error:
            raise BadInput(f"{where}: {error}") from None
    if file and not pods:
        raise BadInput(f"{display_name(file)}: no pod, and no workload with a pod template")
    load_snapshot(report.cache, companions(documents, namespace))

    def jobs() -> list[Callable[[ClusterReader], Json]]:
        if pod and report.pod is None:
            raise BadInput(f"no pod {quoted(name)} in namespace {quoted(wanted[0])}")
        return [partial(explain, chain, obj, pod is not None) for obj in ([report.pod] if report.pod else pods)]

    results = read_cluster(report, kubeconfig, objects, claims_namespace, jobs)
    if output == "json":
        write(to_json(one_or_list(results)))
    else:
        render.explanations(results, show_all)
    return int(any(result["refusals"] for result in results if not result["exists"]))
