"""Which of the config's QoS rules match a pod."""

from collections.abc import Callable
from typing import Any, NamedTuple

from webhook.cluster.facts import Facts
from webhook.config.qos import Match, Rule
from webhook.domain.errors import BadInput, quoted
from webhook.domain.tree import includes
from webhook.expanders.cel import ConditionFailed, Conditions
from webhook.expanders.draft import Draft

_Test = Callable[[Draft, Facts], bool]


class CompiledRule(NamedTuple):
    order: int
    title: str
    rule: Rule
    tests: list[_Test]
    programs: list[Any]


def _tests(match: Match) -> list[_Test]:
    """A test for each field that is given, the cheapest first."""
    tests: list[_Test] = []
    if (namespaces := match.namespaces) is not None:
        tests.append(lambda draft, _: draft.namespace in namespaces)
    if (services := match.services) is not None:
        tests.append(lambda draft, _: draft.service in services)
    if (modes := match.dataset_modes) is not None:
        tests.append(lambda draft, _: draft.mode in modes)
    if (classes := match.priority_classes) is not None:
        tests.append(lambda draft, _: draft.spec.get("priorityClassName") in classes)
    if labels := match.labels:
        tests.append(lambda draft, _: includes(draft.labels, labels))
    if annotations := match.annotations:
        tests.append(lambda draft, _: includes(draft.annotations, annotations))
    if (kinds := match.owner_kinds) is not None:
        tests.append(lambda draft, _: any(kind in kinds for kind in _owner_kinds(draft)))
    if wanted := match.namespace_labels:
        tests.append(lambda draft, facts: includes(facts.namespace_labels(draft.namespace), wanted))
    return tests


def _owner_kinds(draft: Draft) -> list[str | None]:
    subject = draft.subject
    return [subject.workload["kind"]] if subject.workload else [owner.get("kind") for owner in subject.owners]


class Rules:
    def __init__(self, rules: list[Rule]) -> None:
        self._conditions = Conditions()
        # Each rule is filed under one thing that it demands, so that most are never looked at.
        self._by_namespace: dict[str, list[CompiledRule]] = {}
        self._by_label: dict[tuple[str, str], list[CompiledRule]] = {}
        self._others: list[CompiledRule] = []
        for order, rule in enumerate(rules):
            compiled = self._compile(order, rule)
            if rule.match.namespaces is not None:
                for namespace in set(rule.match.namespaces):
                    self._by_namespace.setdefault(namespace, []).append(compiled)
            elif rule.match.labels:
                self._by_label.setdefault(next(iter(rule.match.labels.items())), []).append(compiled)
            else:
                self._others.append(compiled)

    def _compile(self, order: int, rule: Rule) -> CompiledRule:
        try:
            programs = [self._conditions.compile(text) for text in (rule.match.when, rule.when) if text is not None]
        except BadInput as error:
            raise BadInput(f"qos.rules[{order}]{f' ({rule.name})' * bool(rule.name)}: when: {error}") from None
        return CompiledRule(order, f"rule {rule.name or order + 1}", rule, _tests(rule.match), programs)

    def matching(self, draft: Draft, facts: Facts) -> list[CompiledRule]:
        likely = self._others + self._by_namespace.get(draft.namespace, [])
        if self._by_label:
            for pair in draft.labels.items() & self._by_label.keys():
                likely += self._by_label[pair]
        matched, activation = [], None
        for compiled in sorted(likely):
            for test in compiled.tests:
                if not test(draft, facts):
                    break
            else:
                if compiled.programs:
                    activation = activation or self._conditions.bind(draft.pod, draft.namespace)
                if not compiled.programs or self._holds(compiled, activation, draft):
                    matched.append(compiled)
        return matched

    def _holds(self, compiled: CompiledRule, activation: Any, draft: Draft) -> bool:
        try:
            return all(self._conditions.holds(program, activation) for program in compiled.programs)
        except ConditionFailed as error:
            draft.warn(f"{compiled.title} was skipped, since its condition failed: {quoted(str(error))}")
            return False
