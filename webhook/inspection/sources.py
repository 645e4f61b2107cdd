"""The objects in the files that `plan`, `check` and `explain -f` are given, and the faults in those files."""

import re
from functools import cached_property
from typing import NamedTuple

from webhook.domain.errors import BadInput
from webhook.domain.json_edits import Path
from webhook.files.documents import Document, display_name, parse, read_bytes
from webhook.files.lines import Lines
from webhook.files.objects import files_in, objects_in
from webhook.files.other_tools import inputs_of_other_tools, is_meant_as_a_manifest, may_hold_a_manifest

ERROR, REFUSAL, WARNING = "error", "refusal", "warning"


class Fault(NamedTuple):
    file: str
    line: int | None
    severity: str
    subject: str
    message: str


class File:
    """A file's documents. What is wrong with it goes into `faults`."""

    def __init__(
        self, path: str, faults: list[Fault], *, repeats_allowed: bool = True, in_folder: bool = False
    ) -> None:
        self.name, self._faults = display_name(path), faults
        self.documents: list[Document] = []
        self.readable, self._data = False, b""
        try:
            self._data = read_bytes(path)
            warn = (lambda text: self.add_located(WARNING, text)) if repeats_allowed else None
            self.documents, self.readable = parse(self._data, self.name, warn), True
        except BadInput as error:
            if in_folder and self._data and not may_hold_a_manifest(self._data):
                self.add_located(WARNING, f"{error}; skipped, since it has no Kubernetes object")
            else:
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


class Manifest(NamedTuple):
    file: File
    document: Document


class Sources:
    def __init__(self, paths: list[str], faults: list[Fault]) -> None:
        self.objects: list[Manifest] = []
        self.not_rendered: list[str] = []  # Files that may add or change pods, but that only another tool can read.
        for given in paths:
            try:
                names = files_in(given)
            except BadInput as error:
                faults.append(Fault(display_name(given), None, ERROR, "", str(error).rpartition(": ")[2]))
                continue
            skipped = {} if names == [given] else inputs_of_other_tools(names)
            for name in names:
                if name in skipped:
                    self.not_rendered.append(display_name(name))
                    faults.append(Fault(display_name(name), None, WARNING, "", f"skipped, since it is {skipped[name]}"))
                else:
                    self._read(File(name, faults, in_folder=name != given), in_folder=name != given)

    def _read(self, file: File, *, in_folder: bool) -> None:
        for document in file.documents:
            if in_folder and not is_meant_as_a_manifest(document.value):
                file.add(WARNING, document, (), "", "skipped, since it is not a Kubernetes object")
                continue
            try:
                found = objects_in(document, lambda text: file.add_located(WARNING, text))
                self.objects += [Manifest(file, each) for each in found]
            except BadInput as error:
                file.add_located(ERROR, str(error))
