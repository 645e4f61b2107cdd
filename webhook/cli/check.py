"""Check a config, and every pod template in some files. Exits with 1 if a pod would be refused, and with 2 if the
config or a file is bad. No cluster is read unless one is given."""

from functools import partial
from typing import Any

from webhook.cli import render_checks
from webhook.cli.cluster import open_cluster
from webhook.cli.options import Parser, config_source, write
from webhook.cli.page import Page
from webhook.cli.reports import Session, add_report_options
from webhook.domain.errors import BadInput
from webhook.domain.objects import dig
from webhook.files.documents import Document, to_json
from webhook.reports import check
from webhook.reports.check import ERROR, REFUSAL, Fault, File, Template


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [PATH...] [--config FILE | --values FILE]"
    parser.add_argument("paths", metavar="PATH", nargs="*", help="YAML or JSON, or a folder; - is standard input.")
    parser.add_argument("--values", metavar="FILE", help="The chart's values, to take the config from.")
    parser.add_argument("-n", "--namespace", help="For objects that name none. Default: the context's, or default.")
    add_report_options(parser)


def run(
    paths: list[str],
    values: str | None,
    namespace: str | None,
    output: str,
    show_all: bool,
    berth_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    objects: list[str],
    **config: Any,
) -> int:
    source = config_source(**config)
    if values and source.path:
        raise BadInput("give --config or --values, not both")
    source = source._replace(path=values or source.path)
    if not paths and not source.path:
        raise BadInput("give files or folders to check, or --config or --values")
    faults: list[Fault] = []
    checked = check.check_config(source, bool(values), faults) if source.path else None
    manifests = check.read_manifests(paths, faults)
    templates = [template for each in manifests for template in check.find_templates(*each)]
    title = f"{source.name}, which has faults, so no pod template was admitted"
    if checked is None or checked.config:
        with open_cluster(kubeconfig, context, objects, live_by_default=False) as cluster:
            session = Session(cluster, source, berth_namespace, output, show_all, checked and checked.config)
            title, namespace = session.config_title, namespace or cluster.default_namespace
            excluded = ["kube-system", *(checked.excluded_namespaces if checked else ())]
            covered = [
                each
                for each in templates
                if (dig(each.document.value, "metadata", "namespace") or namespace) not in excluded
            ]
            _admit(session, manifests, covered, namespace)
    result = check.check_report(faults, len(templates)) | {"config": title}
    if output == "json":
        write(to_json(result))
    else:
        render_checks.check(Page(show_all), result)
    if errors := [fault._asdict() for fault in faults if fault.severity == ERROR]:
        more = f" (and {len(errors) - 1} more)" * (len(errors) > 1)
        raise BadInput(f"{render_checks.place(errors[0])}: {errors[0]['message']}{more}")
    return int(any(fault.severity == REFUSAL for fault in faults))


def _admit(session: Session, manifests: list[tuple[File, Document]], templates: list[Template], namespace: str) -> None:
    cluster, report, chain = session.cluster, session.report, session.chain
    cluster.read(report, whole=False)
    for file, document in manifests:
        try:
            cluster.prepare_admission(report, [document], namespace)
        except BadInput as error:
            file.add_located(ERROR, str(error))
    jobs = [partial(check.admit_template, chain, template, namespace) for template in templates]
    for template, said in zip(templates, cluster.run(report, jobs), strict=True):
        for severity, message in said:
            template.add(severity, message)
