"""Label selectors, from an object or from kubectl's text form."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from webhook.domain.errors import BadInput, quoted
from webhook.domain.objects import ReadOnlyJson

_WORD = r"[\w./-]"
_REQUIREMENT = re.compile(
    rf"\s*(?:(?P<no>!)?\s*(?P<key>{_WORD}+)(?:\s*(?P<sign>==?|!=)\s*(?P<value>{_WORD}*)"
    rf"|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,|$)"
)


class Requirement(NamedTuple):
    key: str
    values: frozenset[str] | None  # None is any value.
    negated: bool = False


class LabelSelector(NamedTuple):
    requirements: frozenset[Requirement] = frozenset()

    def matches(self, labels: Mapping[str, str]) -> bool:
        for key, values, negated in self.requirements:
            if (key in labels and (values is None or labels[key] in values)) == negated:
                return False
        return True


def read_selector(selector: ReadOnlyJson | None) -> LabelSelector | None:
    """A missing selector matches nothing, and gives None. An empty one matches everything."""
    if selector is None:
        return None
    found = [Requirement(key, frozenset([value or ""])) for key, value in (selector.get("matchLabels") or {}).items()]
    for each in selector.get("matchExpressions") or ():
        operator = each.get("operator")
        values = frozenset(each.get("values") or ()) if operator in ("In", "NotIn") else None
        found.append(Requirement(each.get("key", ""), values, operator in ("NotIn", "DoesNotExist")))
    return LabelSelector(frozenset(found))


def parse_selector(text: str, flag: str = "--selector") -> LabelSelector:
    requirements, position = [], 0
    while text[position:].strip():
        found = _REQUIREMENT.match(text, position)
        if found is None or (found["no"] and (found["sign"] or found["set"])):
            raise BadInput(f"{flag}: cannot read {quoted(text[position:])}; try key=value, key!=value or key in (a,b)")
        listed = found["value"] if found["sign"] else found["values"]
        values = None if listed is None else frozenset(value.strip() for value in listed.split(","))
        negated = bool(found["no"] or found["sign"] == "!=" or found["set"] == "notin")
        requirements.append(Requirement(found["key"], values, negated))
        position = found.end()
    return LabelSelector(frozenset(requirements))
