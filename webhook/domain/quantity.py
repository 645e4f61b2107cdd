"""Kubernetes quantities, as whole numbers."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from webhook.domain.errors import quoted

MAX_EXPONENT = 30
MAX_LENGTH = 64
LARGEST = 2**63 - 1
_SUFFIXES: dict[str, Fraction] = {
    "": Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
_FORM = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([+-]?[0-9]+)|([A-Za-z]{0,2}))")


def parse_quantity(value: object, per_unit: int = 1) -> int:
    """The quantity times `per_unit`, rounded up. It is capped at 2^63 - 1 as in Kubernetes. Raises ValueError."""
    text = str(value).strip() if type(value) in (str, int, float) else ""
    form = _FORM.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if form is None or (form[3] or "") not in _SUFFIXES:
        raise ValueError(f"{quoted(value)} is not a quantity of zero or more, such as 500 or 2k")
    number, exponent, suffix = form.groups()
    if exponent and abs(int(exponent)) > MAX_EXPONENT:
        raise ValueError(f"{quoted(value)} has an exponent beyond ±{MAX_EXPONENT}")
    return _scaled(number, exponent, suffix, per_unit)


@lru_cache(maxsize=4096)  # Fractions are slow, and a cluster has few distinct quantities.
def _scaled(number: str, exponent: str | None, suffix: str, per_unit: int) -> int:
    scale = Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix]
    return min(math.ceil(Fraction(number) * scale * per_unit), LARGEST * per_unit)


def canonical_quantity(value: object) -> str:
    """The form in which the API server stores a resource, such as 500m for 0.5. Raises ValueError."""
    number, text = parse_quantity(value, per_unit=1000), str(value).strip()
    if not number:
        return "0"
    if text.endswith("i") and number % 1000 == 0 and number >= 1024_000:
        number, step, suffixes = number // 1000, 1024, ["", *(f"{each}i" for each in "KMGTPE")]
    elif re.search(r"[eE][+-]?[0-9]", text):
        step, suffixes = 1000, [f"e{power}" * bool(power) for power in range(-3, 19, 3)]
    else:
        step, suffixes = 1000, ["m", "", *"kMGTPE"]
    while number % step == 0 and len(suffixes) > 1:
        number, suffixes = number // step, suffixes[1:]
    return f"{number}{suffixes[0]}"
