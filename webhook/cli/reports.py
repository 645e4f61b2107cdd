"""berth explain, status and audit"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from typing import Annotated, TypeVar

import typer

from webhook.cli.mutate import companions
from webhook.cli.options import Kubeconfig, Objects, one_cluster, option, warn, write
from webhook.cluster.facts import Facts
from webhook.cluster.snapshot import load_snapshot
from webhook.config.load import Source
from webhook.domain.errors import BadInput, quoted
from webhook.domain.tree import Json
from webhook.expanders.chain import load_chain
from webhook.files.documents import display_name, one_or_list, to_json
from webhook.files.objects import read_objects
from webhook.reports.survey import Survey

T = TypeVar("T")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="What to print.")]
All = Annotated[bool, typer.Option("--all", help="Shorten no list.")]
ClaimsNamespace = Annotated[
    str | None, option("--berth-namespace", "Read claims only from this namespace. Default: from all.")
]


def _read(
    survey: Survey,
    kubeconfig: str | None,
    objects: list[str] | None,
    claims_namespace: str | None,
    work: Callable[[], Sequence[Callable[[Facts], T]]],
) -> list[T]:
    one_cluster(kubeconfig, objects)
    if objects:
        survey.read_files(read_objects(objects, warn), claims_namespace)
        return [job(Facts(survey.view)) for job in work()]
    from webhook.cli.live import on_cluster

    return on_cluster(kubeconfig, survey, work, claims_namespace=claims_namespace)


def explain(
    source: Source,
    pod: Annotated[str | None, typer.Argument(metavar="[POD]", help="NAME, or NAMESPACE/NAME.")] = None,
    file: Annotated[
        str | None, typer.Option("--filename", "-f", metavar="FILE", help="Pods, or workloads with a pod template.")
    ] = None,
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="The pod's namespace.")] = "default",
    output: Output = Format.TEXT,
    show_all: All = False,
    claims_namespace: ClaimsNamespace = None,
    kubeconfig: Kubeconfig = None,
    objects: Objects = None,
) -> None:
    """Say what Berth changes in a pod and why, and which nodes it allows."""
    from webhook.cli import render
    from webhook.reports import explain as report

    if (pod is None) == (file is None):
        raise BadInput("give a pod's name, or -f FILE")
    chain = load_chain(source)
    scope, _, name = (pod or "").rpartition("/")
    wanted = namespace if scope in ("", "pod", "pods") else scope, name
    survey = Survey(chain.config, wanted if pod else None)
    documents = read_objects([file], warn) if file else []
    pods: list[Json] = []
    for where, obj in documents:
        try:
            pods += filter(None, [report.pod_of(obj, namespace)])
        except BadInput as error:
            raise BadInput(f"{where}: {error}") from None
    if file and not pods:
        raise BadInput(f"{display_name(file)}: no pod, and no workload with a pod template")
    load_snapshot(survey.view, companions(documents, namespace))

    def jobs() -> list[Callable[[Facts], Json]]:
        if pod and survey.pod is None:
            raise BadInput(f"no pod {quoted(name)} in namespace {quoted(wanted[0])}")
        return [partial(report.explain, chain, obj, pod is not None) for obj in ([survey.pod] if survey.pod else pods)]

    results = _read(survey, kubeconfig, objects, claims_namespace, jobs)
    if output is Format.JSON:
        write(to_json(one_or_list(results)))
    else:
        render.explanations(results, show_all)
    raise typer.Exit(int(any(result["refusals"] for result in results if not result["exists"])))


def status(
    source: Source,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Show only this namespace's nodes and pods.")
    ] = None,
    selector: Annotated[str, typer.Option("--selector", "-l", help="Show only nodes with these labels.")] = "",
    output: Output = Format.TEXT,
    show_all: All = False,
    claims_namespace: ClaimsNamespace = None,
    kubeconfig: Kubeconfig = None,
    objects: Objects = None,
) -> None:
    """Show the state, and a map of nodes, NICs and waiting pods. Exit 1 if the state is Error."""
    from webhook.cli import render
    from webhook.reports import status as report

    wanted = report.parse_selector(selector)
    survey = Survey(source.load())
    _read(survey, kubeconfig, objects, claims_namespace, list)
    result = report.status(survey, namespace, wanted)
    if output is Format.JSON:
        write(to_json(result))
    else:
        render.status(result, show_all)
    raise typer.Exit(int(result["state"] == "Error"))


def audit(
    source: Source,
    output: Output = Format.TEXT,
    show_all: All = False,
    claims_namespace: ClaimsNamespace = None,
    kubeconfig: Kubeconfig = None,
    objects: Objects = None,
) -> None:
    """Look for shared nodes, oversold NICs and what bypassed Berth. Exit 1 on a finding. Needs no Berth installed."""
    from webhook.cli import render
    from webhook.reports import audit as report

    survey = Survey(source.load())
    _read(survey, kubeconfig, objects, claims_namespace, list)
    needs = report.shortfall(survey.view)
    result = {
        "findings": [
            finding._asdict() | {"advice": report.ADVICE[finding.kind]}
            for finding in report.audit(survey.view, survey.unrelated)
        ],
        "nodes": len(survey.view.nodes),
        "workersToMove": needs.to_move,
        "freeNodes": needs.free_nodes,
        "moreNodesNeeded": needs.more_nodes,
    }
    if output is Format.JSON:
        write(to_json(result))
    else:
        render.audit(result, show_all)
    raise typer.Exit(int(bool(result["findings"])))
