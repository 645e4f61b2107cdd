"""The manifests that `plan`, `check` and `explain -f` are given, together with the cluster that they are for."""

from functools import partial

from webhook.apiserver import kinds
from webhook.apiserver.kinds import Kind
from webhook.cluster.snapshot import naming_errors
from webhook.domain import schemas
from webhook.domain.errors import BadInput, printable
from webhook.domain.objects import Json, dig
from webhook.files.documents import Document, display_name
from webhook.inspection.admitted import Admission, Admitted
from webhook.inspection.cluster import Cluster, in_namespace
from webhook.inspection.session import Session
from webhook.inspection.sources import ERROR, Fault, Sources
from webhook.inspection.workloads import check_for_model, check_total
from webhook.terminal import warn
from webhook.workloads.fluid import objects_made_for
from webhook.workloads.limit_ranges import LimitRanges
from webhook.workloads.pod_set import PodSet
from webhook.workloads.reader import is_runtime, not_expanded_json, read_workload


class Manifests:
    """A manifest hides the cluster's object of the same name, since it is about to be applied."""

    def __init__(self, sources: Sources, cluster: Cluster, namespace: str) -> None:
        self.documents = [each.document for each in sources.objects]
        self._cluster, self.namespace = cluster, namespace
        self._given: dict[tuple[str, str], dict[tuple[str, str], Document]] = {}
        for document in in_namespace(self.documents, namespace):
            obj, meta = document.value, document.value["metadata"]
            self._given.setdefault((obj["apiVersion"], obj["kind"]), {})[str(meta["namespace"]), str(meta["name"])] = (
                document
            )

    def _documents(self, kind: Kind, namespace: str, purpose: str) -> dict[str, Document]:
        stored = {
            each["metadata"]["name"]: Document("the cluster", each)
            for each in self._cluster.items(kind, namespace, purpose)
        }
        given = self._given.get((kind.api_version, kind.name), {})
        return stored | {name: each for (scope, name), each in given.items() if namespace in ("", scope)}

    def find(self, kind: Kind, namespace: str, name: str) -> Json | None:
        """An object that exists keeps its UID and its status."""
        stored = next((each for each in self._cluster.items(kind, namespace) if each["metadata"]["name"] == name), None)
        given = self._given.get((kind.api_version, kind.name), {})
        document = (
            given.get((namespace, name))
            if namespace
            else next((each for key, each in given.items() if key[1] == name), None)
        )
        if document is None or stored is None:
            return document.value if document else stored
        obj: Json = document.value
        return obj | {
            "metadata": obj["metadata"] | {"uid": stored["metadata"].get("uid")},
            "status": stored.get("status"),
        }

    def made_by_fluid(self, document: Document) -> list[Document]:
        """Raises BadInput."""
        if not is_runtime(document.value) or not dig(document.value, "metadata", "name"):
            return []
        with naming_errors(document):
            schemas.parse(schemas.Object, document.value)
            made = objects_made_for(document.value, PodSet(document.value, ()).namespace(self.namespace), self.find)
        return [Document(document.where, each) for each in made]

    def admission(self, session: Session, pod_sets: list[PodSet]) -> Admission:
        limit_ranges = {}
        for namespace in {each.namespace(self.namespace) for each in pod_sets}:
            documents = list(self._documents(kinds.LIMIT_RANGE, namespace, "LimitRanges").values())
            for document in documents:
                with naming_errors(document):
                    LimitRanges([document.value])
            limit_ranges[namespace] = LimitRanges([each.value for each in documents])
        return Admission(session.chain, self.namespace, limit_ranges, self._cluster.is_live)


def read_sources(files: list[str]) -> Sources:
    """Raises BadInput for the first error, and prints the warnings."""
    faults: list[Fault] = []
    sources = Sources(files, faults)
    for fault in sorted(faults, key=lambda fault: fault.severity == ERROR):
        text = ": ".join(filter(None, [fault.file, f"line {fault.line}" * bool(fault.line), fault.message]))
        if fault.severity == ERROR:
            raise BadInput(text)
        warn(text)
    return sources


class Workloads:
    """The pods of the manifests, for the commands that place them."""

    def __init__(self, files: list[str], sources: Sources, session: Session, namespace: str) -> None:
        """Raises BadInput."""
        self._session, self._manifests = session, Manifests(sources, session.cluster, namespace)
        self._pod_sets: list[PodSet] = []
        self.not_expanded: list[Json] = []
        self.not_read = [f"{len(sources.not_rendered)} file(s) that Kustomize or Helm must render"] * bool(
            sources.not_rendered
        )
        for document in self._manifests.documents:
            try:
                self._read(document.value)
            except BadInput as error:
                raise BadInput(f"{document.where}: {error}") from None
        names = ", ".join(map(display_name, files))
        if files and not self._pod_sets:
            others = "".join(f"; {each['kind']} {each['name']}: {each['reason']}" for each in self.not_expanded[:3])
            raise BadInput(f"{names}: no pod, and no workload with a pod template{printable(others)}")
        try:
            check_total(self._pod_sets)
        except BadInput as error:
            raise BadInput(f"{names}: {error}") from None

    def _read(self, obj: Json) -> None:
        namespace = self._manifests.namespace
        if kinds.kind_of(obj) in kinds.LOOKED_UP and not dig(obj, "metadata", "name"):
            raise BadInput(f"{obj['kind']}: metadata.name is missing")
        if obj["kind"] == "HorizontalPodAutoscaler":
            self.not_read.append(f"the replicas that the HorizontalPodAutoscaler {dig(obj, 'metadata', 'name')} adds")
        reading = read_workload(obj, namespace, self._manifests.find)
        for pod_set in reading.pod_sets:
            check_for_model(pod_set)
        self._pod_sets += reading.pod_sets
        if reading.not_expanded:
            self.not_expanded.append(not_expanded_json(obj, namespace, reading))

    def admit(self, *, required: bool, budgets: bool = False) -> list[Admitted]:
        """Reads the cluster first."""
        session, manifests = self._session, self._manifests
        cluster, report = session.cluster, session.report
        volumes = any(
            dig(each.template, "spec", "volumes") or each.spec.get("volumeClaimTemplates") for each in self._pod_sets
        )
        session.read(required=required, volumes=volumes, budgets=budgets)
        session.read_for_new_pods()
        documents = manifests.documents + [
            each for given in manifests.documents for each in manifests.made_by_fluid(given)
        ]
        cluster.prepare_admission(report, documents, manifests.namespace)
        report.apply_to_model(in_namespace(documents, manifests.namespace))
        admission = manifests.admission(session, self._pod_sets)
        admitted = cluster.run(report, [partial(admission.admit, each) for each in self._pod_sets])
        namespaces = {each.namespace(manifests.namespace) for each in self._pod_sets}
        session.read_owners(pod for pod in report.objects.pods.values() if pod.namespace in namespaces)
        return admitted
