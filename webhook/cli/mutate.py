"""berth mutate"""

import difflib
import gc
from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from typing import Annotated

import orjson
import typer

from webhook.admission import mutation
from webhook.admission.review import Request, decide, read_manifest
from webhook.admission.verdict import Verdict
from webhook.cli.options import Kubeconfig, Objects, complain, one_cluster, warn, write
from webhook.cluster import kinds
from webhook.cluster.facts import Facts
from webhook.cluster.snapshot import load_snapshot
from webhook.config.load import Source
from webhook.domain.errors import BadInput, printable
from webhook.domain.tree import Json, dig
from webhook.expanders.chain import load_chain
from webhook.files.documents import Document, one_or_list, to_json, to_yaml
from webhook.files.objects import read_objects
from webhook.reports.survey import Survey


class Output(StrEnum):
    YAML = "yaml"
    JSON = "json"
    PATCH = "patch"
    DIFF = "diff"


def mutate(
    source: Source,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="YAML or JSON; - is standard input.")],
    output: Annotated[Output, typer.Option("--output", "-o", help="What to print.")] = Output.YAML,
    undo: Annotated[bool, typer.Option("--undo", help="Take Berth's additions off instead.")] = False,
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="For objects that name none.")] = "default",
    kubeconfig: Kubeconfig = None,
    objects: Objects = None,
) -> None:
    """Show what the webhook would make of manifests. Other kinds pass through. Reads no cluster unless told to."""
    one_cluster(kubeconfig, objects)
    gc.set_threshold(100_000)  # The documents all live to the end; collecting among them makes the run quadratic.
    chain = load_chain(source)
    documents = read_objects(files, warn)
    requests = [_request(document, namespace) for document in documents]
    survey = Survey(chain.config)
    if undo:
        verdicts = [mutation.undo(r.obj, r.shape) if r.shape else Verdict(r.obj) for r in requests]
    elif kubeconfig:
        from webhook.cli.live import on_cluster

        jobs = [partial(decide, chain, request) for request in requests]
        names_a_node = any(dig(request.obj, "spec", "nodeName") for request in requests)
        verdicts = on_cluster(kubeconfig, survey, lambda: jobs, read_all=names_a_node)
    else:
        load_snapshot(survey.view, [*companions(documents, namespace), *read_objects(objects or (), warn)])
        verdicts = [decide(chain, request, Facts(survey.view)) for request in requests]

    for document, verdict in zip(documents, verdicts, strict=True):
        for text in dict.fromkeys(verdict.warnings):
            warn(f"{document.where}: {_title(document.value)}: {text}")
        for refusal in verdict.refusals:
            complain(f"refused: {document.where}: {_title(document.value)}: {refusal}")
    if any(verdict.refusals for verdict in verdicts):
        raise typer.Exit(1)
    write(_render(output, [document.value for document in documents], verdicts))


def _request(document: Document, namespace: str) -> Request:
    try:
        return read_manifest(document.value, namespace)
    except BadInput as error:
        raise BadInput(f"{document.where}: {_title(document.value)}: {error}") from None


def companions(documents: list[Document], namespace: str) -> Iterator[Document]:
    """The Datasets, claims and the like among the manifests, since they will be applied together."""
    for where, obj in documents:
        if kinds.kind_of(obj) in kinds.LOOKED_UP and dig(obj, "metadata", "name"):
            yield Document(where, {**obj, "metadata": {"namespace": namespace, **obj["metadata"]}})


def _title(obj: Json) -> str:
    return printable(f"{obj['kind']} {dig(obj, 'metadata', 'name') or ''}".strip())


def _render(output: Output, originals: list[Json], verdicts: list[Verdict]) -> str:
    results = [verdict.result for verdict in verdicts]
    match output:
        case Output.YAML:
            return to_yaml(*results)
        case Output.JSON:
            return to_json(one_or_list(results))
        case Output.PATCH:
            return "".join(orjson.dumps(list(verdict.patch)).decode() + "\n" for verdict in verdicts)
        case Output.DIFF:
            return "".join(diff(old, new.result) for old, new in zip(originals, verdicts, strict=True) if new.patch)


def diff(old: Json, new: Json) -> str:
    before, after = (to_yaml(obj).splitlines(keepends=True) for obj in (old, new))
    return "".join(difflib.unified_diff(before, after, _title(old), f"{_title(old)} (after Berth)"))
