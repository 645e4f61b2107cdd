"""Show what the webhook would do to manifests. Other kinds pass through. No cluster is read unless one is given."""

import difflib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import orjson

from webhook.admission import review
from webhook.admission.review import Request, decide, read_manifest
from webhook.admission.verdict import Verdict
from webhook.cli import options
from webhook.cli.options import complain, warn, write
from webhook.cluster import kinds
from webhook.cluster.reader import ClusterReader
from webhook.cluster.snapshot import load_snapshot
from webhook.domain.errors import BadInput, printable
from webhook.domain.objects import Json, ReadOnlyJson, dig
from webhook.expanders.chain import load_chain
from webhook.files.documents import Document, one_or_list, to_json, to_yaml
from webhook.files.objects import read_objects
from webhook.reports.cluster_report import ClusterReport


def add_arguments(parser: options.Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] FILE..."
    parser.add_argument("files", metavar="FILE", nargs="+", help="YAML or JSON; - is standard input.")
    formats = options.one_of("yaml", "json", "patch", "diff")
    parser.add_argument("-o", "--output", default="yaml", help="What to print. Default: yaml.", **formats)
    parser.add_argument("--undo", action="store_true", help="Undo Berth's edits instead.")
    parser.add_argument("-n", "--namespace", default="default", help="For objects that name none.")
    options.add_cluster_options(parser)
    options.add_config_options(parser)


def run(
    files: list[str], output: str, undo: bool, namespace: str, kubeconfig: str | None, objects: list[str], **config: Any
) -> int:
    options.check_one_cluster(kubeconfig, objects)
    chain = load_chain(options.config_source(**config))
    documents = read_objects(files, warn)
    requests = [_request(document, namespace) for document in documents]
    report = ClusterReport(chain.config)
    if undo:
        verdicts = [review.undo(request) for request in requests]
    elif kubeconfig:
        from webhook.cli.live import on_cluster

        jobs = [partial(decide, chain, request) for request in requests]
        names_a_node = any(dig(request.obj, "spec", "nodeName") for request in requests)
        verdicts = on_cluster(kubeconfig, report, lambda: jobs, read_all=names_a_node)
    else:
        load_snapshot(report.cache, [*companions(documents, namespace), *read_objects(objects, warn)])
        verdicts = [decide(chain, request, ClusterReader(report.cache)) for request in requests]

    for document, verdict in zip(documents, verdicts, strict=True):
        for text in dict.fromkeys(verdict.warnings):
            warn(f"{document.where}: {_title(document.value)}: {text}")
        for refusal in verdict.refusals:
            complain(f"refused: {document.where}: {_title(document.value)}: {refusal}")
    if any(verdict.refusals for verdict in verdicts):
        return 1
    write(_render(output, [document.value for document in documents], verdicts))
    return 0


def _request(document: Document, namespace: str) -> Request:
    try:
        return read_manifest(document.value, namespace)
    except BadInput as error:
        raise BadInput(f"{document.where}: {_title(document.value)}: {error}") from None


def companions(documents: list[Document], namespace: str) -> Iterator[Document]:
    """The Datasets, PVCs, runtimes and namespaces among the manifests. They will be applied together with the pods."""
    for where, obj in documents:
        if kinds.kind_of(obj) in kinds.LOOKED_UP and dig(obj, "metadata", "name"):
            yield Document(where, {**obj, "metadata": {"namespace": namespace, **obj["metadata"]}})


def _title(obj: Json) -> str:
    return printable(f"{obj['kind']} {dig(obj, 'metadata', 'name') or ''}".strip())


def _render(output: str, originals: Sequence[Json], verdicts: Sequence[Verdict]) -> str:
    results = [verdict.result for verdict in verdicts]
    if output == "yaml":
        return to_yaml(*results)
    if output == "json":
        return to_json(one_or_list(results))
    if output == "patch":
        return "".join(orjson.dumps(list(verdict.patch)).decode() + "\n" for verdict in verdicts)
    return "".join(diff(old, new.result) for old, new in zip(originals, verdicts, strict=True) if new.patch)


def diff(old: Json, new: ReadOnlyJson) -> str:
    before, after = (to_yaml(obj).splitlines(keepends=True) for obj in (old, new))
    return "".join(difflib.unified_diff(before, after, _title(old), f"{_title(old)} (after Berth)"))
