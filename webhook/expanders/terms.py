"""Adding required node affinity. A node may match any one term, so a new requirement must go into each."""

import orjson

from webhook.domain.affinity import Condition, clean_term, conditions, missing_expressions
from webhook.domain.errors import Refusal
from webhook.domain.objects import Json
from webhook.expanders.fields import BY_STORED_NAME, WritableField
from webhook.expanders.mutation import PodMutation

MAX_TERMS = 512
MAX_EXPRESSIONS = 64
MAX_BYTES = 2**20
_TERMS = WritableField.NODE_REQUIRED


def require_any(mutation: PodMutation, options: list[Json], why: str) -> None:
    """Make one of `options` hold as well as the pod's own terms, by combining them pairwise."""
    own = list(mutation.items(_TERMS))
    _check_size(max(len(own), len(options)))
    size = len(orjson.dumps(own)) * len(options) + len(orjson.dumps(options)) * max(len(own), 1)
    if size > MAX_BYTES:
        raise Refusal("too_many_terms", f"required node affinity could take {size} bytes; allowed: {MAX_BYTES}")
    wanted = [conditions(option) for option in options]
    # An empty term matches no node. Adding an expression would make it match some, so leave it empty.
    unmet = [
        (index, term)
        for index, term in enumerate(own)
        if (has := conditions(term)) and not any(option <= has for option in wanted)
    ]
    _check_size(len(own) + len(unmet) * (len(options) - 1) if own else len(options))
    if not own:
        for option in options:
            mutation.add(_TERMS, option, why)
    usable = [option for option in options if option] or options
    for index, term in unmet:
        _extend(mutation, index, term, usable[0], why)
        for option in usable[1:]:
            combined = clean_term(term)
            for part, expression in missing_expressions(term, option):
                combined.setdefault(part, []).append(expression)
            mutation.add(_TERMS, combined, why)


def satisfies_any(mutation: PodMutation, options: list[Json]) -> bool:
    """Whether each of the pod's required terms includes one of `options`."""
    wanted = [conditions(option) for option in options[:MAX_TERMS]]
    return all(any(each <= has for each in wanted) for has in map(conditions, mutation.items(_TERMS)[:MAX_TERMS]))


def drop_repeats(mutation: PodMutation, why: str) -> None:
    """Remove repeated preferred node terms, and repeated expressions within each required term."""
    lists: list[tuple[WritableField, str | None, list[Json]]] = [
        (WritableField.NODE_PREFERRED, None, mutation.items(WritableField.NODE_PREFERRED))
    ]
    for index, term in enumerate(mutation.items(_TERMS)[:MAX_TERMS]):
        lists.append((WritableField.MATCH_EXPRESSIONS, str(index), term.get("matchExpressions") or []))
    for field, target, items in lists:
        kept: list[Json] = []
        for item in items[:MAX_TERMS]:
            if item in kept:
                mutation.drop(field, len(kept), item, why, target)
            else:
                kept.append(item)


def require_all(mutation: PodMutation, expressions: list[Json], why: str) -> None:
    """Make every expression hold in every term."""
    wanted = {"matchExpressions": expressions}
    own = list(mutation.items(_TERMS))
    _check_size(len(own))
    if len(expressions) > MAX_EXPRESSIONS:
        raise Refusal("too_many_terms", f"{len(expressions)} node labels would be required; allowed: {MAX_EXPRESSIONS}")
    if not own:
        # One edit for each expression, so that each can be undone after Fluid's webhook has added its own.
        mutation.add(_TERMS, {}, why)
        _extend(mutation, 0, {}, wanted, why)
    places: dict[frozenset[Condition], int] = {}
    index = 0
    for term in own:
        has = conditions(term)
        result = has | conditions(wanted)
        if has and result != has and result in places:
            # Fluid writes one term for each required Dataset. With all requirements added, they would be equal.
            mutation.drop(_TERMS, index, mutation.items(_TERMS)[places[result]], "it would repeat an earlier term")
            continue
        if has:
            places[result] = index
            _extend(mutation, index, term, wanted, why)
        index += 1


def _extend(mutation: PodMutation, index: int, term: Json, wanted: Json, why: str) -> None:
    for part, expression in missing_expressions(term, wanted):
        mutation.add(BY_STORED_NAME[part], expression, why, str(index))


def _check_size(count: int) -> None:
    if count > MAX_TERMS:
        raise Refusal("too_many_terms", f"required node affinity would have {count} terms; allowed: {MAX_TERMS}")
