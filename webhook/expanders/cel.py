"""CEL conditions over `object`. The library is loaded only if a rule has one."""

import re
from functools import cache
from typing import Any, NamedTuple

import orjson

from webhook.domain.errors import BadInput, printable
from webhook.domain.objects import ReadOnlyJson

_USES = re.compile(r"\bobject\b(?:\.(metadata|spec)\.([A-Za-z]+)\b(?!\s*\())?")
# The library stops after 10,000 loop steps, but one step can take time in proportion to the size of the pod.
MAX_LOOPING_BYTES = 64 * 1024
_LOOPS = re.compile(r"\.\s*(all|exists|exists_one|map|filter)\s*\(")
_FAILURES = RuntimeError, ValueError, TypeError, OverflowError  # Also: too many iterations.


class ConditionFailed(Exception):
    pass


@cache
def _library() -> tuple[Any, Any]:
    try:
        from cel_expr_python import cel
        from cel_expr_python.ext import ext_optional, ext_strings
    except ImportError:
        raise BadInput(
            "a CEL condition needs the package cel-expr-python, which is not installed. It has no build for some "
            "platforms, such as Alpine and Python 3.15; use Berth's image, or Python 3.11 to 3.14 with glibc"
        ) from None

    extensions = [ext_strings.ExtStrings(), ext_optional.ExtOptional()]
    return cel, cel.NewEnv(variables={"object": cel.Type.DYN}, extensions=extensions)


class Program(NamedTuple):
    compiled: Any
    loops: bool


class Activation(NamedTuple):
    variables: Any
    too_large_to_loop: bool


class Conditions:
    """All the conditions of one config. They share one converted copy of the pod, since converting it is slow."""

    def __init__(self) -> None:
        self._fields: set[tuple[str, str]] = set()
        self._any_loops = False

    def compile(self, text: str) -> Program:
        cel, environment = _library()
        try:
            program = environment.compile(text)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0].removeprefix("INVALID_ARGUMENT: ERROR: <input>:")
            raise BadInput(printable(cause)) from None
        if program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise BadInput(f"it gives {program.return_type().name()}, not true or false")
        self._fields.update(_USES.findall(text))
        loops = bool(_LOOPS.search(text))
        self._any_loops |= loops
        return Program(program, loops)

    @staticmethod
    def together(texts: list[str]) -> Any:
        """One program that lists the results of compiled conditions, or None if it would be too large."""
        try:
            return _library()[1].compile("[" + ",".join(f"({text}\n)" for text in texts) + "]")
        except RuntimeError:
            return None

    def activation(self, pod: ReadOnlyJson, namespace: str) -> Activation:
        metadata = {**(pod.get("metadata") or {}), "namespace": namespace}
        metadata.pop("managedFields", None)
        obj = {**pod, "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod.get("spec") or {}}
        # If the conditions read only named fields, convert only those. With ten conditions: 15% more reviews.
        if ("", "") not in self._fields:
            whole, obj = obj, {"metadata": {}, "spec": {}}
            for part, field in self._fields:
                if field in whole[part]:
                    obj[part][field] = whole[part][field]
        too_large = self._any_loops and len(orjson.dumps(obj)) > MAX_LOOPING_BYTES
        return Activation(_library()[1].Activation({"object": obj}), too_large)

    @staticmethod
    def results(together: Any, activation: Activation) -> list[Any] | None:
        """None if any of the conditions fails."""
        if activation.too_large_to_loop:
            return None
        try:
            values = together.eval(activation.variables).plain_value()
        except _FAILURES:
            return None
        return values if isinstance(values, list) else None

    @staticmethod
    def holds(program: Program, activation: Activation) -> bool:
        if program.loops and activation.too_large_to_loop:
            raise ConditionFailed(
                f"it loops, and the fields that conditions read exceed {MAX_LOOPING_BYTES // 1024} KiB"
            )
        try:
            value = program.compiled.eval(activation.variables).value()
        except _FAILURES as error:
            raise ConditionFailed(str(error)) from None
        if not isinstance(value, bool):
            raise ConditionFailed(value if isinstance(value, str) else "the result is not true or false")
        return value
