"""Finds every fault in a config and in manifests, each with its file and line."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from webhook.admission.templates import pod_from
from webhook.cluster.reader import ClusterReader
from webhook.config.load import Source
from webhook.config.model import Config
from webhook.domain import schemas
from webhook.domain.errors import BadInput
from webhook.domain.json_edits import Path
from webhook.domain.objects import Json, annotations_of, dig, labels_of
from webhook.expanders.cel import Conditions
from webhook.expanders.chain import Chain
from webhook.expanders.plugins import load_plugin
from webhook.files.documents import Document, display_name, parse, read_bytes
from webhook.files.lines import Lines
from webhook.files.objects import files_in, objects_in
from webhook.reports.manifests import admit_manifest, template_path, templates_at_any_depth

ERROR, REFUSAL, WARNING = "error", "refusal", "warning"


class Fault(NamedTuple):
    file: str
    line: int | None
    severity: str
    subject: str
    message: str


class File:
    """A file's documents. What is wrong with it goes into `faults`."""

    def __init__(self, path: str, faults: list[Fault], *, repeats_allowed: bool = True) -> None:
        self.name, self._faults = display_name(path), faults
        self.documents: list[Document] = []
        self.readable = False
        try:
            self._data = read_bytes(path)
            warn = (lambda text: self.add_located(WARNING, text)) if repeats_allowed else None
            self.documents, self.readable = parse(self._data, self.name, warn), True
        except BadInput as error:
            self.add_located(ERROR, str(error))
        if self.readable and not self.documents:
            faults.append(Fault(self.name, None, WARNING, "", "the file is empty"))

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self._data)

    def add(self, severity: str, document: Document, path: Path, subject: str, message: str) -> None:
        line = self._lines.find(document.line, (*document.path, *path))
        self._faults.append(Fault(self.name, line, severity, subject, message))

    def add_located(self, severity: str, text: str) -> None:
        """For a message that starts with the file's name, and perhaps a line."""
        found = re.fullmatch(r"(?:line (\d+)[:,] )?(.*)", text.removeprefix(f"{self.name}: "), re.DOTALL)
        assert found
        self._faults.append(Fault(self.name, int(found[1]) if found[1] else None, severity, "", found[2]))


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
    file: File
    document: Document
    path: Path

    @property
    def subject(self) -> str:
        obj = self.document.value
        where = "" if self.path == template_path(obj) else f", {schemas.field_name(self.path)}"
        return f"{obj['kind']} {dig(obj, 'metadata', 'name') or ''}".strip() + where

    def add(self, severity: str, message: str) -> None:
        """On the line of the label or annotation that the message names, or else of the template."""
        template = dig(self.document.value, *self.path)
        named = [
            ("metadata", part, key)
            for part, keys in (("annotations", annotations_of(template)), ("labels", labels_of(template)))
            for key in keys
            if "/" in key and key in message
        ]
        path = max(named, key=lambda each: len(each[-1]), default=())
        self.file.add(severity, self.document, (*self.path, *path), self.subject, message)


def read_manifests(paths: list[str], faults: list[Fault]) -> list[tuple[File, Document]]:
    found = []
    for given in paths:
        try:
            names = files_in(given)
        except BadInput as error:
            faults.append(Fault(display_name(given), None, ERROR, "", str(error).rpartition(": ")[2]))
            continue
        for name in names:
            file = File(name, faults)
            for document in file.documents:
                # A repository's folders also hold values files, pipelines and the like.
                if (
                    name != given
                    and isinstance(document.value, dict)
                    and not {"apiVersion", "kind"} & document.value.keys()
                ):
                    file.add(WARNING, document, (), "", "skipped, since it is not a Kubernetes object")
                    continue
                try:
                    found += [(file, each) for each in objects_in(document)]
                except BadInput as error:
                    file.add_located(ERROR, str(error))
    return found


def find_templates(file: File, document: Document) -> Iterator[Template]:
    """The well-formed pod templates, at any depth. The others become faults."""
    obj = document.value
    for path in [()] if obj["kind"] == "Pod" else templates_at_any_depth(obj):
        template = Template(file, document, path)
        try:
            schemas.parse(schemas.Object, obj)
            pod_from(obj, path, "default")
        except BadInput as error:
            file.add(ERROR, document, path, template.subject, str(error))
        else:
            yield template


def admit_template(chain: Chain, template: Template, namespace: str, reader: ClusterReader) -> list[tuple[str, str]]:
    """Each thing that admission would say, with its severity."""
    try:
        verdict = admit_manifest(chain, template.document.value, namespace, reader, template.path).verdict
    except BadInput as error:
        return [(ERROR, str(error))]
    said = [(REFUSAL, str(each)) for each in verdict.refusals] + [(WARNING, text) for text in verdict.warnings]
    return list(dict.fromkeys(said))


def check_report(faults: list[Fault], templates: int) -> Json:
    ordered = sorted(faults, key=lambda fault: (fault.subject != "config", fault.file, fault.line or 0))
    return {"faults": [fault._asdict() for fault in ordered], "templates": templates}
