"""Finds every fault in a config and in manifests, each with its file and line."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from webhook.cluster.reader import ClusterReader
from webhook.config.load import Source
from webhook.config.model import REMOVED_CHART_VALUES, SCHEDULER_REMOVED, Config
from webhook.domain import keys, schemas
from webhook.domain.errors import BadInput
from webhook.domain.json_edits import Path
from webhook.domain.objects import Json, dig
from webhook.expanders.cel import Conditions
from webhook.expanders.plugins import load_plugin
from webhook.files.documents import Document
from webhook.inspection.admitted import Admission, check_form
from webhook.inspection.manifests import Manifests
from webhook.inspection.page import Page
from webhook.inspection.session import Session
from webhook.inspection.sources import ERROR, REFUSAL, WARNING, Fault, File, Manifest, Sources
from webhook.workloads.fluid import Find
from webhook.workloads.pod_set import PodSet
from webhook.workloads.reader import (
    USUAL_TEMPLATES,
    describe_not_expanded,
    is_runtime,
    not_expanded_json,
    read_workload,
)


class CheckedConfig(NamedTuple):
    config: Config | None  # None if it has a fault.
    excluded_namespaces: list[Any]


def check_config(source: Source, in_values: bool, faults: list[Fault]) -> CheckedConfig:
    """With `in_values`, the source's file holds the chart's values."""
    file, before = File(source.path or "", faults, repeats_allowed=in_values), len(faults)
    document = file.documents[0] if file.documents else Document(file.name, {}, line=1)
    if len(file.documents) > 1:
        file.add(ERROR, file.documents[1], (), "", "the file must hold one document")
    root: Path = ()
    if in_values:
        root = ("berth", "config") if dig(document.value, "berth", "config") is not None else ("config",)  # A subchart.
        if not isinstance(document.value, dict):
            file.add(ERROR, document, (), "", "the chart's values must be a map")
        elif root[0] not in document.value and file.documents:
            file.add(WARNING, document, (), "", "there is no key config, so the defaults were checked")
        for path in ((*root[:-1], *each) for each in REMOVED_CHART_VALUES):
            if dig(document.value, *path) is not None:
                file.add(ERROR, document, path, "config", f"{schemas.field_name(path)}: {SCHEDULER_REMOVED}")
    values = dig(document.value, *root)
    config, found = source.validate({} if values is None else values)
    for path, message in [*found, *_faulty_conditions(values), *_faulty_plugins(config)]:
        file.add(ERROR, document, (*root, *path), "config", message)
    usable = file.readable and all(fault.severity != ERROR for fault in faults[before:])
    excluded = dig(document.value, *root[:-1], "webhook", "excludedNamespaces") if in_values else None
    return CheckedConfig(config if usable else None, excluded if isinstance(excluded, list) else [])


def _faulty_conditions(values: Any) -> Iterator[tuple[Path, str]]:
    rules = dig(values, "qos", "rules")
    for index in range(len(rules)) if isinstance(rules, list) else ():
        for path in (("qos", "rules", index, "match", "when"), ("qos", "rules", index, "when")):
            if isinstance(text := dig(values, *path), str):
                try:
                    Conditions().compile(text)
                except BadInput as error:
                    yield path, f"{schemas.field_name(path)}: {error}"


def _faulty_plugins(config: Config | None) -> Iterator[tuple[Path, str]]:
    for index, plugin in enumerate(config.qos.expanders if config else ()):
        try:
            load_plugin(index, plugin)
        except BadInput as error:
            yield ("qos", "expanders", index), str(error)


class Template(NamedTuple):
    manifest: Manifest
    pod_set: PodSet

    @property
    def subject(self) -> str:
        obj, pod_set = self.manifest.document.value, self.pod_set
        is_usual = pod_set.path in ((), *USUAL_TEMPLATES)
        where = ", its workers" if pod_set.made_by else "" if is_usual else f", {schemas.field_name(pod_set.path)}"
        name = dig(obj, "metadata", "name") or pod_set.name
        return f"{obj['kind']} {name}".strip() + where

    def add(self, severity: str, message: str) -> None:
        """On the line of the label, annotation or resource that the message names, or else of the template."""
        file, document = self.manifest
        root: Path = ("spec",) if self.pod_set.made_by else self.pod_set.path
        named = [path for path in _keys_with_a_prefix(dig(document.value, *root)) if str(path[-1]) in message]
        path = max(named, key=lambda each: (len(str(each[-1])), "worker" in each), default=())
        file.add(severity, document, (*root, *path), self.subject, message)


def _keys_with_a_prefix(value: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from [(*path, step)] if "/" in str(step) else _keys_with_a_prefix(member, (*path, step))


def _find_templates(manifest: Manifest, namespace: str, find: Find) -> tuple[list[Template], list[Json]]:
    """The well-formed pod templates, and the object itself if it may make other pods. The rest become faults."""
    file, document = manifest
    obj, found = document.value, []
    try:
        reading = read_workload(obj, namespace, find)
    except BadInput as error:
        file.add(ERROR, document, (), f"{obj['kind']} {dig(obj, 'metadata', 'name') or ''}".strip(), str(error))
        return [], []
    for template in (Template(manifest, each) for each in reading.pod_sets + reading.templates):
        try:
            check_form(template.pod_set)
            found.append(template)
        except BadInput as error:
            template.add(ERROR, str(error))
    return found, [not_expanded_json(obj, namespace, reading)] if reading.not_expanded and not reading.templates else []


def admit_template(admission: Admission, template: Template, reader: ClusterReader) -> list[tuple[str, str]]:
    """Each thing that admission would say, with its severity."""
    try:
        admitted = admission.admit(template.pod_set, reader)
    except BadInput as error:
        return [(ERROR, str(error))]
    said = [(REFUSAL, text) for text in admitted.refusals] + [(WARNING, text) for text in admitted.warnings]
    return list(dict.fromkeys(said))


def check_manifests(
    session: Session | None, sources: Sources, manifests: Manifests, excluded: list[Any], faults: list[Fault]
) -> Json:
    """With no session, as after a fault in the config, templates are checked only for their form."""
    templates, not_expanded = list[Template](), list[Json]()
    for each in sources.objects:
        found, unknown = _find_templates(each, manifests.namespace, manifests.find)
        templates += found
        not_expanded += unknown
    if session:
        left_out = [keys.KUBE_SYSTEM, *excluded]
        covered = [each for each in templates if each.pod_set.namespace(manifests.namespace) not in left_out]
        _admit_templates(session, sources, manifests, covered)
    ordered = sorted(faults, key=lambda fault: (fault.subject != "config", fault.file, fault.line or 0))
    return {"faults": [each._asdict() for each in ordered], "templates": len(templates), "notExpanded": not_expanded}


def place(fault: Json) -> str:
    return f"{fault['file']}:{fault['line']}" if fault["line"] else str(fault["file"])


def show_check(page: Page, result: Json) -> None:
    """Each fault is one line, in the form that editors and CI systems turn into a link."""
    for fault in result["faults"]:
        text = ": ".join(filter(None, [place(fault), fault["severity"], fault["subject"], fault["message"]]))
        page.line(text, "yellow" if fault["severity"] == "warning" else "red")
    page.not_checked([describe_not_expanded(each) for each in result["notExpanded"]])
    counts = Counter(fault["severity"] for fault in result["faults"])
    found = ", ".join(f"{counts[severity]} {severity}(s)" for severity in ("error", "refusal", "warning"))
    page.line(f"Config: {result['config']}", "dim")
    page.line(f"{result['templates']} pod template(s): {found}", "bold")


def _admit_templates(session: Session, sources: Sources, manifests: Manifests, templates: list[Template]) -> None:
    cluster, report = session.cluster, session.report
    admission = manifests.admission(session, [each.pod_set for each in templates])
    cluster.read(report, whole=False)
    # Runtimes come last, since what Fluid makes of one replaces its Dataset.
    for file, document in sorted(sources.objects, key=lambda each: is_runtime(each.document.value)):
        try:
            cluster.prepare_admission(report, [document, *manifests.made_by_fluid(document)], manifests.namespace)
        except BadInput as error:
            file.add_located(ERROR, str(error))
    jobs = [partial(admit_template, admission, template) for template in templates]
    for template, said in zip(templates, cluster.run(report, jobs), strict=True):
        for severity, message in said:
            template.add(severity, message)
