"""Which running pods a config would change or refuse, if they were created now."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

from webhook.admission.chain import Chain
from webhook.admission.mutate import run_chain
from webhook.apiserver import kinds
from webhook.cluster.enforcement import is_routed
from webhook.cluster.reader import ClusterReader
from webhook.domain import keys, schemas
from webhook.domain.errors import BadInput, quoted
from webhook.domain.objects import Json, annotations_of, dig, includes, is_finished, labels_of
from webhook.domain.selectors import LabelSelector, parse_selector, read_selector
from webhook.files.large import pack, unpack
from webhook.inspection.admitted import without_its_node
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.installation import SERVER_LABELS
from webhook.inspection.page import Page
from webhook.reports.changes import edits_no_longer_made, new_edits

CHANGE, REFUSE = "change", "refuse"


class Effect(NamedTuple):
    effect: str
    stage: str
    rule: str
    namespace: str
    pod: str


class Impact:
    """Make one before the cluster is read."""

    def __init__(self, report: ClusterReport) -> None:
        self._pods: list[
            tuple[bytes, bool]
        ] = []  # Each with whether it is known to have been bound, not created, there.
        self._covered: LabelSelector = parse_selector(f"kubernetes.io/metadata.name!={keys.KUBE_SYSTEM}")
        report.on_read(kinds.POD, self._keep)
        report.on_read(kinds.WEBHOOK, self._note_coverage)

    def _keep(self, pod: Json) -> None:
        if not is_finished(pod) and keys.MIRROR not in annotations_of(pod):
            metadata = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
            whole = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod.get("spec") or {}}
            owned = [dig(each, "fieldsV1", "f:spec") or () for each in pod["metadata"].get("managedFields") or ()]
            self._pods.append((pack(whole), any(owned) and not any("f:nodeName" in each for each in owned)))

    def _note_coverage(self, configuration: Json) -> None:
        if includes(labels_of(configuration), SERVER_LABELS):
            selector = read_selector(dig(configuration, "webhooks", 0, "namespaceSelector")) or LabelSelector()
            # Whether a policy is required is for the config that is being tried to say.
            self._covered = LabelSelector(frozenset(each for each in selector.requirements if each.key != keys.POLICY))

    def jobs(self, chain: Chain) -> Iterator["partial[list[Effect]]"]:
        return (partial(self._effects, chain, *each) for each in self._pods)

    def _effects(self, chain: Chain, data: bytes, was_bound: bool, reader: ClusterReader) -> list[Effect]:
        """As if Berth were enforcing, so that this also tells what observe mode lets pass."""
        pod = schemas.parse(schemas.Pod, unpack(data))
        namespace, name = dig(pod, "metadata", "namespace") or "default", dig(pod, "metadata", "name")
        if not self._covered.matches(reader.namespace_labels(namespace)):
            return []
        # Berth routes no pod that names its node, so one that it admitted and did not route will have done that.
        is_unrouted = keys.APPLIED in annotations_of(pod) and not is_routed(pod)
        has_no_nic = keys.ALLOCATION not in annotations_of(pod)
        as_created = pod if is_unrouted and has_no_nic and not was_bound else without_its_node(pod, chain.config)
        mutation = run_chain(chain, reader, as_created, namespace)
        if mutation.refusals:
            return [
                Effect(REFUSE, each.code, str(each).partition(": ")[2], namespace, name) for each in mutation.refusals
            ]
        edits = new_edits(pod, mutation.edits)
        edits += edits_no_longer_made(pod, mutation.edits, "an earlier edit that would no longer be made")
        return list(dict.fromkeys(Effect(CHANGE, edit.stage, edit.why, namespace, name) for edit in edits))


def relabel(report: ClusterReport, changes: Iterable[str]) -> None:
    """Each is NAMESPACE=POLICY. With nothing after the sign, the label is removed."""
    known = report.cache.records(kinds.NAMESPACE)
    for change in changes:
        name, sign, policy = change.partition("=")
        if not sign or ("", name) not in known:
            cause = f"there is no namespace {quoted(name)}" if sign else f"{quoted(change)} is not NAMESPACE=POLICY"
            raise BadInput(f"--policy: {cause}")
        labels = {key: value for key, value in known["", name].items() if key != keys.POLICY}
        labels |= {keys.POLICY: policy} if policy else {}
        report.cache.update(kinds.NAMESPACE, {"metadata": {"name": name, "labels": labels}})


def impact_report(by_pod: Iterable[list[Effect]], with_names: bool) -> Json:
    totals, groups = {"pods": 0, CHANGE: 0, REFUSE: 0}, dict[tuple[str, ...], list[str]]()
    for effects in by_pod:
        totals["pods"] += 1
        if effects:
            totals[effects[0].effect] += 1
        for each in effects:
            groups.setdefault(each[:-1], []).append(each.pod)
    rules = [
        dict(zip(Effect._fields, key, strict=False))
        | {"count": len(names)}
        | ({"pods": sorted(f"{key[-1]}/{name}" for name in names)} if with_names else {})
        for key, names in sorted(groups.items(), key=lambda item: (item[0][0] != REFUSE, item[0]))
    ]
    return {"pods": totals["pods"], "changed": totals[CHANGE], "refused": totals[REFUSE], "rules": rules}


def show_impact(page: Page, result: Json) -> None:
    for (effect, stage, rule), grouped in groupby(
        result["rules"], lambda row: (row["effect"], row["stage"], row["rule"])
    ):
        rows = sorted(grouped, key=lambda row: -row["count"])
        page.heading(f"Would {effect} {sum(row['count'] for row in rows)}: {stage}: {rule}")
        for row in page.few(rows):
            page.line(f"  {row['namespace']}: {row['count']}")
            for name in row.get("pods", ()):
                page.line(f"    {name}")
        page.rest(rows)
    page.heading(
        f"Of {result['pods']} pod(s), {result['changed']} would change and {result['refused']} would be refused."
    )
    if result["rules"] and not page.show_all:
        page.line("--all names the pods.", "dim")
