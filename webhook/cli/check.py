"""Check a config, and every pod template in some files. Exits with 1 if a pod would be refused, and with 2 if the
config or a file is bad. No cluster is read unless one is given."""

from functools import partial
from typing import Any

from webhook.cli import render_checks
from webhook.cli.options import Parser, config_source, write
from webhook.domain import keys
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json
from webhook.files.documents import to_json
from webhook.inspection.cluster import open_cluster
from webhook.inspection.manifests import Manifests
from webhook.inspection.page import Page
from webhook.inspection.session import Session, add_report_options
from webhook.inspection.sources import ERROR, REFUSAL, Fault, Sources
from webhook.reports import check
from webhook.reports.check import Template
from webhook.workloads.reader import is_runtime


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [PATH...] [--config FILE | --values FILE]"
    parser.add_argument("paths", metavar="PATH", nargs="*", help="YAML or JSON, or a folder; - is standard input.")
    parser.add_argument("--values", metavar="FILE", help="The chart's values, to take the config from.")
    parser.add_argument("--strict", action="store_true", help="Also exit with 1 if some pods could not be checked.")
    parser.add_argument("-n", "--namespace", help="For objects that name none. Default: the context's, or default.")
    add_report_options(parser)


def run(
    paths: list[str],
    values: str | None,
    strict: bool,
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
    sources, templates, not_expanded = Sources(paths, faults), list[Template](), list[Json]()
    title = f"{source.name}, which has faults, so no pod template was admitted"
    is_usable = checked is None or checked.config
    chosen = (kubeconfig, context, objects) if is_usable else (None, None, [])
    with open_cluster(*chosen, live_by_default=False) as cluster:
        manifests = Manifests(sources, cluster, namespace or cluster.default_namespace)
        for each in sources.objects:
            found, unknown = check.find_templates(each, manifests.namespace, manifests.find)
            templates += found
            not_expanded += unknown
        if is_usable:
            session = Session(cluster, source, berth_namespace, output, show_all, checked and checked.config)
            title, excluded = (
                session.config_title,
                [keys.KUBE_SYSTEM, *(checked.excluded_namespaces if checked else ())],
            )
            covered = [each for each in templates if each.pod_set.namespace(manifests.namespace) not in excluded]
            _admit(session, sources, manifests, covered)
    result = check.check_report(faults, len(templates)) | {"config": title, "notExpanded": not_expanded}
    if output == "json":
        write(to_json(result))
    else:
        render_checks.check(Page(show_all), result)
    if errors := [fault._asdict() for fault in faults if fault.severity == ERROR]:
        more = f" (and {len(errors) - 1} more)" * (len(errors) > 1)
        raise BadInput(f"{render_checks.place(errors[0])}: {errors[0]['message']}{more}")
    is_partial = bool(not_expanded or sources.not_rendered or cluster.not_read)
    return int(any(fault.severity == REFUSAL for fault in faults) or (strict and is_partial))


def _admit(session: Session, sources: Sources, manifests: Manifests, templates: list[Template]) -> None:
    cluster, report = session.cluster, session.report
    admission = manifests.admission(session, [each.pod_set for each in templates])
    cluster.read(report, whole=False)
    # Runtimes come last, since what Fluid makes of one replaces its Dataset.
    for file, document in sorted(sources.objects, key=lambda each: is_runtime(each.document.value)):
        try:
            cluster.prepare_admission(report, [document, *manifests.made_by_fluid(document)], manifests.namespace)
        except BadInput as error:
            file.add_located(ERROR, str(error))
    jobs = [partial(check.admit_template, admission, template) for template in templates]
    for template, said in zip(templates, cluster.run(report, jobs), strict=True):
        for severity, message in said:
            template.add(severity, message)
