"""Which of the config's QoS rules match a pod."""

import time
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

from webhook.cluster.reader import ClusterReader
from webhook.config.qos import Match, Rule
from webhook.domain.errors import BadInput, quoted
from webhook.expanders.cel import ConditionFailed, Conditions, Program
from webhook.expanders.mutation import MatchedRule, PodMutation

MAX_SECONDS = 0.5  # Of CPU time, for all conditions on one pod.

_Values = Callable[[PodMutation, ClusterReader], Collection[Hashable]]


def _owner_kinds(mutation: PodMutation, _: ClusterReader) -> list[str | None]:
    subject = mutation.subject
    return [subject.workload.get("kind")] if subject.workload else [owner.get("kind") for owner in subject.owners]


# For each field of a match, the values that a pod has. Namespace labels may need a look-up, so they come last.
_VALUES: dict[str, _Values] = {
    "namespaces": lambda mutation, _: (mutation.namespace,),
    "services": lambda mutation, _: (mutation.service,),
    "labels": lambda mutation, _: mutation.labels.items(),
    "annotations": lambda mutation, _: mutation.annotations.items(),
    "priority_classes": lambda mutation, _: (mutation.spec.get("priorityClassName"),),
    "dataset_modes": lambda mutation, _: (mutation.placement,),
    "owner_kinds": _owner_kinds,
    "namespace_labels": lambda mutation, reader: reader.namespace_labels(mutation.namespace).items(),
}


class CompiledRule(NamedTuple):
    order: int
    title: str
    rule: Rule
    tests: list[tuple[_Values, frozenset[Hashable]]]
    programs: list[Program]


def _tests(match: Match) -> list[tuple[_Values, frozenset[Hashable]]]:
    """A test passes if the pod has one of its values. A list gives one test; a map gives one for each pair."""
    tests: list[tuple[_Values, frozenset[Hashable]]] = []
    for field, read in _VALUES.items():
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
        # Rules are indexed by their first test, so most are never looked at. With 50 rules: 19% more reviews.
        self._indexed: dict[_Values, dict[Hashable, list[CompiledRule]]] = {}
        self._unindexed: list[CompiledRule] = []
        for order, rule in enumerate(rules):
            compiled = self._compile(order, rule)
            if compiled.tests:
                read, values = compiled.tests.pop(0)
                for value in values:
                    self._indexed.setdefault(read, {}).setdefault(value, []).append(compiled)
            else:
                self._unindexed.append(compiled)
        # Starting a CEL program costs more than running it, so conditions that run on every pod are combined
        # into one program. With ten of them: 7% more reviews.
        firsts = [(_condition_texts(compiled.rule) or ["true"])[0] for compiled in self._unindexed]
        self._combined = Conditions.together(firsts) if sum(bool(c.programs) for c in self._unindexed) > 2 else None

    def _compile(self, order: int, rule: Rule) -> CompiledRule:
        try:
            programs = [self._conditions.compile(text) for text in _condition_texts(rule)]
        except BadInput as error:
            raise BadInput(f"qos.rules[{order}]{f' ({rule.name})' * bool(rule.name)}: when: {error}") from None
        return CompiledRule(order, f"rule {rule.name or order + 1}", rule, _tests(rule.match), programs)

    def matching(self, mutation: PodMutation, reader: ClusterReader) -> list[MatchedRule]:
        candidates, activation = self._unindexed, None
        deadline = time.process_time() + MAX_SECONDS
        if self._combined:
            activation = self._conditions.activation(mutation.pod_for_rules, mutation.namespace)
            if results := Conditions.results(self._combined, activation):
                candidates = [each for each, result in zip(candidates, results, strict=True) if result is not False]
        matched = []
        for compiled in sorted(candidates + self._indexed_matches(mutation, reader)):
            if compiled.programs:
                if time.process_time() > deadline:
                    mutation.warn(f"{compiled.title} was skipped, since earlier conditions took over {MAX_SECONDS} s")
                    continue
                activation = activation or self._conditions.activation(mutation.pod_for_rules, mutation.namespace)
            if self._conditions_hold(compiled, activation, mutation):
                matched.append(MatchedRule(compiled.title, compiled.rule))
        return matched

    def may_match(self, mutation: PodMutation, reader: ClusterReader) -> bool:
        """Whether any rule matches if `when` is taken to be true. It can differ between a template and its pods."""
        return bool(self._unindexed or self._indexed_matches(mutation, reader))

    def _indexed_matches(self, mutation: PodMutation, reader: ClusterReader) -> list[CompiledRule]:
        candidates = {
            compiled.order: compiled
            for read, by_value in self._indexed.items()
            for value in by_value.keys() & read(mutation, reader)
            for compiled in by_value[value]
        }
        return [
            compiled
            for compiled in candidates.values()
            if not any(values.isdisjoint(read(mutation, reader)) for read, values in compiled.tests)
        ]

    def _conditions_hold(self, compiled: CompiledRule, activation: Any, mutation: PodMutation) -> bool:
        try:
            return all(self._conditions.holds(program, activation) for program in compiled.programs)
        except ConditionFailed as error:
            mutation.warn(f"{compiled.title} was skipped, since its condition failed: {quoted(str(error))}")
            return False
