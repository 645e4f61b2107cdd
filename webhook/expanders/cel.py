"""CEL conditions over `object`. The library is loaded only if a rule has one."""

import re
from functools import cache
from typing import Any

from webhook.domain.errors import BadInput, printable
from webhook.domain.objects import ReadOnlyJson

_USES = re.compile(r"\bobject\b(?:\.(metadata|spec)\.([A-Za-z]+)\b(?!\s*\())?")
_FAILURES = RuntimeError, ValueError, TypeError, OverflowError  # Also: too many iterations.


class ConditionFailed(Exception):
    pass


@cache
def _library() -> tuple[Any, Any]:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_optional, ext_strings

    extensions = [ext_strings.ExtStrings(), ext_optional.ExtOptional()]
    return cel, cel.NewEnv(variables={"object": cel.Type.DYN}, extensions=extensions)


class Conditions:
    """All the conditions of one config. They share one converted copy of the pod, since converting it is slow."""

    def __init__(self) -> None:
        self._fields: set[tuple[str, str]] = set()

    def compile(self, text: str) -> Any:
        cel, environment = _library()
        try:
            program = environment.compile(text)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0].removeprefix("INVALID_ARGUMENT: ERROR: <input>:")
            raise BadInput(printable(cause)) from None
        if program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise BadInput(f"it gives {program.return_type().name()}, not true or false")
        self._fields.update(_USES.findall(text))
        return program

    @staticmethod
    def together(texts: list[str]) -> Any:
        """One program that lists the results of compiled conditions, or None if it would be too large."""
        try:
            return _library()[1].compile("[" + ",".join(f"({text}\n)" for text in texts) + "]")
        except RuntimeError:
            return None

    def activation(self, pod: ReadOnlyJson, namespace: str) -> Any:
        metadata = {**(pod.get("metadata") or {}), "namespace": namespace}
        metadata.pop("managedFields", None)
        obj = {**pod, "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod.get("spec") or {}}
        # If the conditions read only named fields, convert only those. With ten conditions: 15% more reviews.
        if ("", "") not in self._fields:
            whole, obj = obj, {"metadata": {}, "spec": {}}
            for part, field in self._fields:
                if field in whole[part]:
                    obj[part][field] = whole[part][field]
        return _library()[1].Activation({"object": obj})

    @staticmethod
    def results(together: Any, activation: Any) -> list[Any] | None:
        """None if any of the conditions fails."""
        try:
            values = together.eval(activation).plain_value()
        except _FAILURES:
            return None
        return values if isinstance(values, list) else None

    @staticmethod
    def holds(program: Any, activation: Any) -> bool:
        try:
            value = program.eval(activation).value()
        except _FAILURES as error:
            raise ConditionFailed(str(error)) from None
        if not isinstance(value, bool):
            raise ConditionFailed(value if isinstance(value, str) else "the result is not true or false")
        return value
