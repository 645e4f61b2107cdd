"""Adding required node affinity. Terms are alternatives, so a new demand has to go into each."""

import orjson

from webhook.domain.affinity import Condition, clean_term, conditions, lacking
from webhook.domain.errors import Refusal
from webhook.domain.tree import Json
from webhook.expanders.draft import Draft

MAX_TERMS = 512
MAX_EXPRESSIONS = 64
MAX_BYTES = 2**20
_SLOT = "nodeRequired"


def require_any(draft: Draft, options: list[Json], why: str) -> None:
    """Make one of `options` hold as well as the pod's own terms, by combining them pairwise."""
    own = list(draft.items(_SLOT))
    _check_size(max(len(own), len(options)))
    size = len(orjson.dumps(own)) * len(options) + len(orjson.dumps(options)) * max(len(own), 1)
    if size > MAX_BYTES:
        raise Refusal("too_many_terms", f"required node affinity could take {size} bytes; allowed: {MAX_BYTES}")
    wanted = [conditions(option) for option in options]
    # An empty term matches no node, and must not be given something to match.
    unmet = [
        (index, term)
        for index, term in enumerate(own)
        if (has := conditions(term)) and not any(option <= has for option in wanted)
    ]
    _check_size(len(own) + len(unmet) * (len(options) - 1) if own else len(options))
    if not own:
        for option in options:
            draft.add(_SLOT, option, why)
    usable = [option for option in options if option] or options
    for index, term in unmet:
        _extend(draft, index, term, usable[0], why)
        for option in usable[1:]:
            combined = clean_term(term)
            for part, expression in lacking(term, option):
                combined.setdefault(part, []).append(expression)
            draft.add(_SLOT, combined, why)


def require_all(draft: Draft, expressions: list[Json], why: str) -> None:
    """Make every expression hold in every term."""
    wanted = {"matchExpressions": expressions}
    own = list(draft.items(_SLOT))
    _check_size(len(own))
    if len(expressions) > MAX_EXPRESSIONS:
        raise Refusal("too_many_terms", f"{len(expressions)} node labels would be required; allowed: {MAX_EXPRESSIONS}")
    if not own:
        # One edit an expression, so that each is known again after Fluid's webhook has added its own.
        draft.add(_SLOT, {}, why)
        _extend(draft, 0, {}, wanted, why)
    places: dict[frozenset[Condition], int] = {}
    index = 0
    for term in own:
        has = conditions(term)
        result = has | conditions(wanted)
        if has and result != has and result in places:
            # Fluid makes a term for each required Dataset; completed, they are all the same.
            draft.drop(_SLOT, index, draft.items(_SLOT)[places[result]], "it would repeat an earlier term")
            continue
        if has:
            places[result] = index
            _extend(draft, index, term, wanted, why)
        index += 1


def _extend(draft: Draft, index: int, term: Json, wanted: Json, why: str) -> None:
    for part, expression in lacking(term, wanted):
        draft.add(f"{part}:{index}", expression, why)


def _check_size(count: int) -> None:
    if count > MAX_TERMS:
        raise Refusal("too_many_terms", f"required node affinity would have {count} terms; allowed: {MAX_TERMS}")
