"""The workloads in the files that `explain` and `plan` are given."""

from functools import partial

from webhook.admission.review import read_manifest
from webhook.apiserver import kinds
from webhook.cli.options import warn
from webhook.cli.reports import Session
from webhook.domain.errors import BadInput
from webhook.domain.objects import dig
from webhook.files.documents import Document, display_name
from webhook.files.objects import read_objects
from webhook.reports.manifests import Admitted, admit_manifest, check_manifest, template_path


class Manifests:
    def __init__(self, files: list[str]) -> None:
        self.documents = read_objects(files, warn)
        self.workloads = [document for document in self.documents if _has_a_pod(document)]
        self.others = [document.value for document in self.documents if template_path(document.value) is None]
        if files and not self.workloads:
            raise BadInput(f"{', '.join(map(display_name, files))}: no pod, and no workload with a pod template")

    @property
    def use_volumes(self) -> bool:
        objects = [document.value for document in self.workloads]
        return any(
            dig(obj, "spec", "volumeClaimTemplates") or dig(obj, *template_path(obj) or (), "spec", "volumes")
            for obj in objects
        )

    def admit(self, session: Session, namespace: str) -> list[Admitted]:
        session.cluster.prepare_admission(session.report, self.documents, namespace)
        jobs = [partial(admit_manifest, session.chain, document.value, namespace) for document in self.workloads]
        return session.cluster.run(session.report, jobs)


def _has_a_pod(document: Document) -> bool:
    try:
        if kinds.kind_of(document.value) in kinds.LOOKED_UP and not dig(document.value, "metadata", "name"):
            raise BadInput(f"{document.value['kind']}: metadata.name is missing")
        read_manifest(document.value, "default")
        return check_manifest(document.value)
    except BadInput as error:
        raise BadInput(f"{document.where}: {error}") from None
