"""Show what the webhook would do to manifests. Other kinds pass through. No cluster is read unless one is given."""

from functools import partial
from typing import Any

from webhook.admission import review
from webhook.admission.chain import load_chain
from webhook.admission.review import Request, read_manifest
from webhook.cli import options
from webhook.cli.cluster import open_cluster
from webhook.domain.errors import BadInput
from webhook.domain.objects import dig
from webhook.files.documents import Document
from webhook.files.objects import read_objects
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.preview import preview
from webhook.reports.mutate import show_mutated, title_of
from webhook.terminal import complain, warn, write


def add_arguments(parser: options.Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] FILE..."
    parser.add_argument("files", metavar="FILE", nargs="+", help="YAML or JSON, or a folder; - is standard input.")
    formats = options.one_of("yaml", "json", "patch", "diff")
    parser.add_argument("-o", "--output", default="yaml", help="What to print. Default: yaml.", **formats)
    parser.add_argument("--undo", action="store_true", help="Undo Berth's edits instead.")
    parser.add_argument("-n", "--namespace", help="For objects that name none. Default: the context's, or default.")
    options.add_cluster_options(parser)
    options.add_config_options(parser)


def run(
    files: list[str],
    output: str,
    undo: bool,
    namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    objects: list[str],
    **config: Any,
) -> int:
    chain = load_chain(options.config_source(**config))
    documents = read_objects(files, warn)
    with open_cluster(kubeconfig, context, objects, live_by_default=False) as cluster:
        namespace = namespace or cluster.default_namespace
        requests = [_request(document, namespace) for document in documents]
        if undo:
            verdicts = [review.undo(request) for request in requests]
        else:
            report = ClusterReport(chain.config)
            cluster.read(report, whole=any(dig(request.obj, "spec", "nodeName") for request in requests))
            cluster.prepare_admission(report, documents, namespace)
            verdicts = cluster.run(report, [partial(preview, chain, request) for request in requests])

    for document, verdict in zip(documents, verdicts, strict=True):
        for text in dict.fromkeys(verdict.warnings):
            warn(f"{document.where}: {title_of(document.value)}: {text}")
        for refusal in verdict.refusals:
            complain(f"refused: {document.where}: {title_of(document.value)}: {refusal}")
    if any(verdict.refusals for verdict in verdicts):
        return 1
    write(show_mutated(output, documents, verdicts))
    return 0


def _request(document: Document, namespace: str) -> Request:
    try:
        return read_manifest(document.value, namespace)
    except BadInput as error:
        raise BadInput(f"{document.where}: {title_of(document.value)}: {error}") from None
