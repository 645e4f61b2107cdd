"""Which of the config's QoS rules match a pod."""

from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

from webhook.cluster.facts import Facts
from webhook.config.qos import Match, Rule
from webhook.domain.errors import BadInput, quoted
from webhook.expanders.cel import ConditionFailed, Conditions
from webhook.expanders.draft import Draft

_Reader = Callable[[Draft, Facts], Collection[Hashable]]


def _owner_kinds(draft: Draft, _: Facts) -> list[str | None]:
    subject = draft.subject
    return [subject.workload["kind"]] if subject.workload else [owner.get("kind") for owner in subject.owners]


# For each field of a match, what a pod has. The last may need a look-up, so it is asked last.
_READERS: dict[str, _Reader] = {
    "namespaces": lambda draft, _: (draft.namespace,),
    "services": lambda draft, _: (draft.service,),
    "labels": lambda draft, _: draft.labels.items(),
    "annotations": lambda draft, _: draft.annotations.items(),
    "priority_classes": lambda draft, _: (draft.spec.get("priorityClassName"),),
    "dataset_modes": lambda draft, _: (draft.mode,),
    "owner_kinds": _owner_kinds,
    "namespace_labels": lambda draft, facts: facts.namespace_labels(draft.namespace).items(),
}


class CompiledRule(NamedTuple):
    order: int
    title: str
    rule: Rule
    tests: list[tuple[_Reader, frozenset[Hashable]]]
    programs: list[Any]


def _tests(match: Match) -> list[tuple[_Reader, frozenset[Hashable]]]:
    """Each holds if the pod has one of its values. A list gives one test, and a map one for each pair."""
    tests: list[tuple[_Reader, frozenset[Hashable]]] = []
    for field, read in _READERS.items():
        wanted = getattr(match, field)
        if isinstance(wanted, dict):
            tests += [(read, frozenset([pair])) for pair in wanted.items()]
        elif wanted is not None:
            tests.append((read, frozenset(wanted)))
    return tests


def _condition_texts(rule: Rule) -> list[str]:
    return [text for text in (rule.match.when, rule.when) if text is not None]


class Rules:
    def __init__(self, rules: list[Rule]) -> None:
        self._conditions = Conditions()
        # Each rule is filed under its first test, so that most are never looked at.
        self._filed: dict[_Reader, dict[Hashable, list[CompiledRule]]] = {}
        self._unfiled: list[CompiledRule] = []
        for order, rule in enumerate(rules):
            compiled = self._compile(order, rule)
            if compiled.tests:
                read, values = compiled.tests.pop(0)
                for value in values:
                    self._filed.setdefault(read, {}).setdefault(value, []).append(compiled)
            else:
                self._unfiled.append(compiled)
        # Starting a program costs more than running it, so conditions that are tried on every pod run as one.
        firsts = [(_condition_texts(compiled.rule) or ["true"])[0] for compiled in self._unfiled]
        self._screen = Conditions.together(firsts) if sum(bool(c.programs) for c in self._unfiled) > 2 else None

    def _compile(self, order: int, rule: Rule) -> CompiledRule:
        try:
            programs = [self._conditions.compile(text) for text in _condition_texts(rule)]
        except BadInput as error:
            raise BadInput(f"qos.rules[{order}]{f' ({rule.name})' * bool(rule.name)}: when: {error}") from None
        return CompiledRule(order, f"rule {rule.name or order + 1}", rule, _tests(rule.match), programs)

    def matching(self, draft: Draft, facts: Facts) -> list[CompiledRule]:
        likely, activation = self._unfiled.copy(), None
        if self._screen:
            activation = self._conditions.bind(draft.pod, draft.namespace)
            if results := Conditions.results(self._screen, activation):
                likely = [compiled for compiled, result in zip(likely, results, strict=True) if result is not False]
        for read, filed in self._filed.items():
            for value in filed.keys() & read(draft, facts):
                likely += filed[value]
        matched, previous = [], None
        for compiled in sorted(likely):
            if compiled is previous:
                continue
            previous = compiled
            for read, values in compiled.tests:
                if values.isdisjoint(read(draft, facts)):
                    break
            else:
                if compiled.programs:
                    activation = activation or self._conditions.bind(draft.pod, draft.namespace)
                if not compiled.programs or self._holds(compiled, activation, draft):
                    matched.append(compiled)
        return matched

    def _holds(self, compiled: CompiledRule, activation: Any, draft: Draft) -> bool:
        try:
            for program in compiled.programs:
                if not self._conditions.holds(program, activation):
                    return False
        except ConditionFailed as error:
            draft.warn(f"{compiled.title} was skipped, since its condition failed: {quoted(str(error))}")
            return False
        return True
