"""Affinity terms: building and comparing them."""

from collections.abc import Iterator

from webhook.domain import keys, schemas
from webhook.domain.objects import Json, ReadOnlyJson, dig

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TERM_PARTS = ("matchExpressions", "matchFields")

Condition = tuple[str, str, str, frozenset[str]]


def is_in(key: str, value: str) -> Json:
    return {"key": key, "operator": "In", "values": [value]}


def node_preference(weight: int, expression: Json) -> Json:
    return {"weight": weight, "preference": {"matchExpressions": [expression]}}


def _apart_from(expression: Json) -> Json:
    return {"labelSelector": {"matchExpressions": [expression]}, "topologyKey": keys.HOSTNAME}


_IS_A_WORKER = {"key": keys.DATASET, "operator": "Exists"}
AVOID_WORKERS = _apart_from(_IS_A_WORKER)
AVOID_EXCLUSIVE = _apart_from(is_in(keys.PLACEMENT, "Exclusive"))
SPREAD_WORKERS = {"weight": 50, "podAffinityTerm": AVOID_WORKERS}


def avoid_all_but_shared(own_label: str) -> Json:
    """Unlike Fluid's AVOID_EXCLUSIVE, this also avoids workers whose placement label is missing or oddly spelt."""
    shared = sorted({"Shared", "shared", "SHARED", own_label})
    expressions = [
        {"key": keys.DATASET, "operator": "Exists"},
        {"key": keys.PLACEMENT, "operator": "NotIn", "values": shared},
    ]
    return widened({"labelSelector": {"matchExpressions": expressions}, "topologyKey": keys.HOSTNAME})


def separates_workers(term: ReadOnlyJson) -> bool:
    """Whether a required anti-affinity term selects only by the labels of a worker's placement."""
    expressions = dig(term, "labelSelector", "matchExpressions")
    is_plain = term.get("topologyKey") == keys.HOSTNAME and not dig(term, "labelSelector", "matchLabels")
    return (
        is_plain
        and isinstance(expressions, list)
        and all(dig(each, "key") == keys.PLACEMENT or each == _IS_A_WORKER for each in expressions)
    )


def widened(term: Json) -> Json:
    """A required or preferred anti-affinity term, made to cover every namespace."""
    if "podAffinityTerm" in term:
        return {**term, "podAffinityTerm": widened(term["podAffinityTerm"])}
    return {**term, "namespaceSelector": {}}


def narrowed(term: Json) -> Json:
    if term.get("podAffinityTerm"):
        return {**term, "podAffinityTerm": narrowed(term["podAffinityTerm"])}
    return {key: value for key, value in term.items() if key != "namespaceSelector"}


def clean_term(term: ReadOnlyJson) -> Json:
    """A node term without empty lists, as the API server stores it, so that the stored copy compares equal."""
    cleaned = {key: value for key, value in term.items() if key not in TERM_PARTS}
    for part in TERM_PARTS:
        if term.get(part):
            cleaned[part] = [
                {key: value for key, value in each.items() if value or key != "values"} for each in term[part]
            ]
    return cleaned


def clean_terms(selector: object, where: str) -> list[Json]:
    if selector is None:
        return []
    terms = schemas.parse(schemas.NodeSelector, selector, where).get("nodeSelectorTerms")
    return [clean_term(term) for term in terms or ()]


def condition(part: str, expression: Json) -> Condition:
    return (
        part,
        expression.get("key", ""),
        expression.get("operator", ""),
        frozenset(expression.get("values") or ()),
    )


def conditions(term: Json) -> frozenset[Condition]:
    """The expressions of a node term, in a form that ignores their order."""
    return frozenset(condition(part, expression) for part in TERM_PARTS for expression in term.get(part) or ())


def missing_expressions(term: Json, wanted: Json) -> Iterator[tuple[str, Json]]:
    """The expressions of `wanted` that `term` does not have, each with the name of the list that it is in."""
    present = conditions(term)
    for part in TERM_PARTS:
        for expression in wanted.get(part) or ():
            if condition(part, expression) not in present:
                yield part, expression


def node_keys(spec: schemas.PodSpec) -> set[str]:
    """Every node label that a pod's selector or node affinity mentions."""
    affinity = dig(spec, "affinity", "nodeAffinity") or {}
    terms = list(dig(affinity, REQUIRED, "nodeSelectorTerms") or ())
    terms += [item.get("preference") or {} for item in affinity.get(PREFERRED) or ()]
    mentioned = {expression.get("key") for term in terms for expression in term.get("matchExpressions") or ()}
    return mentioned | set(spec.get("nodeSelector") or ())
