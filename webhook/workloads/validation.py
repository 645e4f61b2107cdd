"""What the API server would refuse in a pod, in the fields that Berth reads."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from webhook.domain.affinity import PREFERRED, REQUIRED
from webhook.domain.errors import BadInput, not_one_of, printable, quoted
from webhook.domain.objects import MAX_ANNOTATION_BYTES, ReadOnlyJson, annotation_bytes, annotations_of, dig, labels_of
from webhook.domain.quantity import parse_quantity
from webhook.domain.resources import container_requests, read_amounts

Faults = Iterator[tuple[str, str]]  # A field, and what is wrong with it.

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*")
_CONTAINER_NAME = re.compile(rf"(?=.{{1,63}}$){_LABEL}")
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_WITH_VALUES, _WITHOUT_VALUES, _NUMERIC = ("In", "NotIn"), ("Exists", "DoesNotExist"), ("Gt", "Lt")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def api_server_faults(pod: ReadOnlyJson, *, has_own_name: bool) -> list[str]:
    """The pod's types must have been checked, and its defaults filled in."""
    spec, name = pod["spec"], dig(pod, "metadata", "name")
    found = [
        *_labels(labels_of(pod), "metadata.labels"),
        *(fault for key in annotations_of(pod) for fault in _key(key.lower(), "metadata.annotations")),
        *_labels(spec.get("nodeSelector") or {}, "spec.nodeSelector"),
        *_containers(spec),
        *_pod_resources(spec),
        *_node_affinity(dig(spec, "affinity", "nodeAffinity") or {}),
        *(fault for kind in ("podAffinity", "podAntiAffinity") for fault in _pod_affinity(spec, kind)),
        *_tolerations(spec),
        *_spread(spec),
    ]
    if has_own_name and name and not _SUBDOMAIN.fullmatch(name):
        found.append(("metadata.name", f"{quoted(name)} is not a lower-case DNS name"))
    if annotation_bytes(annotations_of(pod)) > MAX_ANNOTATION_BYTES:
        found.append(("metadata.annotations", "they take more than 256 KiB"))
    if spec.get("nodeName") and spec.get("schedulingGates"):
        found.append(("spec.nodeName", "it cannot be set while there are schedulingGates"))
    return [printable(f"{field}: {message}") for field, message in found]


def _items(parent: Any, field: str, where: str) -> Iterator[tuple[str, Any]]:
    return ((f"{where}.{field}[{index}]", each) for index, each in enumerate(dig(parent, field) or ()))


def _key(key: object, where: str) -> Faults:
    prefix, slash, name = str(key or "").rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not _SUBDOMAIN.fullmatch(prefix)):
        yield where, f"{quoted(key or '')} is not a valid key"


def _value(value: object, where: str) -> Faults:
    if value not in (None, "") and not (isinstance(value, str) and _NAME.fullmatch(value)):
        yield where, f"{quoted(value)} is not a valid label value"


def _one_of(value: object, allowed: tuple[str, ...], where: str) -> Faults:
    if value not in allowed:
        yield where, f"it is {not_one_of(str(value or ''), allowed)}"


def _labels(labels: Mapping[str, str | None], where: str) -> Faults:
    for key, value in labels.items():
        yield from _key(key, where)
        yield from _value(value, f"{where}.{key}")


def _containers(spec: ReadOnlyJson) -> Faults:
    if not spec.get("containers"):
        yield "spec.containers", "a pod needs at least one"
    names: set[str] = set()
    host_ports: set[tuple[object, ...]] = set()
    for where, container in (*_items(spec, "containers", "spec"), *_items(spec, "initContainers", "spec")):
        # Some controllers name a container that has no name.
        if (name := container.get("name")) and (name in names or not _CONTAINER_NAME.fullmatch(name)):
            yield f"{where}.name", f"{quoted(name)} is repeated, or is not a lower-case DNS label"
        names.add(name)
        yield from _resources(container["resources"], f"{where}.resources")
        if where.startswith("spec.init"):
            yield from _ports(container, where, set(), on_host=False)
        else:
            yield from _ports(container, where, host_ports, on_host=bool(spec.get("hostNetwork")))


def _ports(container: ReadOnlyJson, parent: str, taken: set[tuple[object, ...]], *, on_host: bool) -> Faults:
    for where, port in _items(container, "ports", parent):
        inner, outer = port.get("containerPort") or 0, port.get("hostPort") or 0
        if not (0 < inner < 2**16 and 0 <= outer < 2**16):
            yield where, "a port must be from 1 to 65535"
        elif on_host and inner != outer:
            yield where, "with hostNetwork, hostPort must equal containerPort"
        yield from _one_of(port["protocol"], ("TCP", "UDP", "SCTP"), f"{where}.protocol")
        if outer and (use := (outer, port["protocol"], port.get("hostIP"))) in taken:
            yield where, f"the host port {outer} is repeated"
        elif outer:
            taken.add(use)


def _resources(resources: ReadOnlyJson, where: str) -> Faults:
    requests, limits = resources.get("requests") or {}, resources.get("limits") or {}
    for name, stated in requests.items():
        try:
            request, limit = (parse_quantity(each, per_unit=1000) for each in (stated, limits.get(name, stated)))
        except ValueError as error:
            yield f"{where}.{name}", str(error)
            continue
        is_extended, is_huge = "/" in name and "kubernetes.io/" not in name, name.startswith("hugepages-")
        if "/" in name:
            yield from _key(name, where)
        elif not is_huge:
            yield from _one_of(name, ("cpu", "memory", "ephemeral-storage"), where)
        if (is_extended or is_huge) and (name not in limits or request != limit):
            yield where, f"{name} must have a limit, and a request must equal it"
        elif request > limit:
            yield where, f"the request for {name} exceeds its limit"
        if is_extended and request % 1000:
            yield where, f"{name} must be a whole number"
        if is_huge and not requests.keys() & {"cpu", "memory"}:
            yield where, f"{name} needs cpu or memory beside it"


def _pod_resources(spec: ReadOnlyJson) -> Faults:
    where, own = "spec.resources", spec.get("resources") or {}
    if own.get("claims"):
        yield f"{where}.claims", "only a container can have claims"
    try:
        requests, limits = (read_amounts(own.get(side) or {}, f"{where}.{side}") for side in ("requests", "limits"))
        needed = container_requests({"spec": spec}) if own else {}
        largest = [read_amounts(each["resources"].get("limits") or {}, "") for each in spec.get("containers") or ()]
    except BadInput:  # A container's is a fault already, and the pod's own is one when the model reads it.
        return
    for name in sorted(requests.keys() | limits.keys()):
        if name not in ("cpu", "memory") and not name.startswith("hugepages-"):
            yield where, f"{name} can be stated only for a container"
        elif name in limits and requests.get(name, needed.get(name, 0)) > limits[name]:
            yield where, f"the request for {name} exceeds its limit"
        elif name in requests and requests[name] < needed.get(name, 0):
            yield where, f"the request for {name} is less than its containers request together"
        elif name in limits and any(each.get(name, 0) > limits[name] for each in largest):
            yield where, f"the limit for {name} is less than a container's"


def _expression(
    expression: ReadOnlyJson, operators: tuple[str, ...], where: str, *, check_values: bool = True
) -> Faults:
    operator, values = expression.get("operator"), expression.get("values") or ()
    yield from _key(expression.get("key"), f"{where}.key")
    yield from _one_of(operator, operators, f"{where}.operator")
    if (operator in _WITH_VALUES and not values) or (operator in _WITHOUT_VALUES and values):
        yield f"{where}.values", f"{operator} takes {'no value' if values else 'at least one value'}"
    if operator in _NUMERIC and len(values) != 1:
        yield f"{where}.values", f"{operator} takes one value"
    for value in values if check_values else ():
        yield from _value(value, f"{where}.values")


def _weight(preference: ReadOnlyJson, where: str) -> Faults:
    if type(weight := preference.get("weight")) is not int or not 1 <= weight <= 100:
        yield f"{where}.weight", "it must be from 1 to 100"


def _node_affinity(rules: ReadOnlyJson) -> Faults:
    root = "spec.affinity.nodeAffinity"
    terms = list(_items(rules.get(REQUIRED), "nodeSelectorTerms", f"{root}.{REQUIRED}"))
    if rules.get(REQUIRED) is not None and not terms:
        yield f"{root}.{REQUIRED}", "it needs at least one term"
    for where, preference in _items(rules, PREFERRED, root):
        yield from _weight(preference, where)
        terms.append((f"{where}.preference", preference.get("preference")))
    for parent, term in terms:
        for where, each in _items(term, "matchExpressions", parent):
            # Whether a value must be a valid label value depends on the version of Kubernetes.
            yield from _expression(each, (*_WITH_VALUES, *_WITHOUT_VALUES, *_NUMERIC), where, check_values=False)
        for where, each in _items(term, "matchFields", parent):
            yield from _one_of(each.get("key"), ("metadata.name",), f"{where}.key")
            yield from _one_of(each.get("operator"), _WITH_VALUES, f"{where}.operator")
            if len(each.get("values") or ()) != 1:
                yield f"{where}.values", "a field takes one value"


def _selector(parent: Any, field: str, root: str) -> Faults:
    yield from _labels(dig(parent, field, "matchLabels") or {}, f"{root}.{field}.matchLabels")
    for where, each in _items(dig(parent, field), "matchExpressions", f"{root}.{field}"):
        yield from _expression(each, (*_WITH_VALUES, *_WITHOUT_VALUES), where)


def _pod_affinity(spec: ReadOnlyJson, kind: str) -> Faults:
    rules, root = dig(spec, "affinity", kind), f"spec.affinity.{kind}"
    terms = list(_items(rules, REQUIRED, root))
    for where, preference in _items(rules, PREFERRED, root):
        yield from _weight(preference, where)
        terms.append((f"{where}.podAffinityTerm", preference.get("podAffinityTerm")))
    for where, term in terms:
        yield from _key(dig(term, "topologyKey"), f"{where}.topologyKey")
        yield from _selector(term, "labelSelector", where)
        yield from _selector(term, "namespaceSelector", where)


def _tolerations(spec: ReadOnlyJson) -> Faults:
    for where, each in _items(spec, "tolerations", "spec"):
        operator = each.get("operator") or "Equal"
        yield from _one_of(operator, ("Equal", "Exists", *_NUMERIC), f"{where}.operator")
        if each.get("key"):
            yield from _key(each["key"], f"{where}.key")
        elif operator != "Exists":
            yield where, "with no key, the operator must be Exists"
        if operator == "Exists" and each.get("value"):
            yield where, "the operator Exists takes no value"
        yield from _value(each.get("value"), f"{where}.value")
        if each.get("effect"):
            yield from _one_of(each["effect"], _EFFECTS, f"{where}.effect")
        if each.get("tolerationSeconds") is not None and each.get("effect") != "NoExecute":
            yield where, "tolerationSeconds needs the effect NoExecute"


def _spread(spec: ReadOnlyJson) -> Faults:
    seen = set()
    for where, each in _items(spec, "topologySpreadConstraints", "spec"):
        key, action, domains = each.get("topologyKey"), each.get("whenUnsatisfiable"), each.get("minDomains")
        if (each.get("maxSkew") or 0) < 1:
            yield f"{where}.maxSkew", "it must be 1 or more"
        if not key or (key, action) in seen:
            yield f"{where}.topologyKey", "it is missing or repeated"
        seen.add((key, action))
        yield from _one_of(action, ("DoNotSchedule", "ScheduleAnyway"), f"{where}.whenUnsatisfiable")
        if domains is not None and (domains < 1 or action != "DoNotSchedule"):
            yield f"{where}.minDomains", "it must be 1 or more, and needs DoNotSchedule"
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            yield from _one_of(each.get(policy) or "Honor", ("Honor", "Ignore"), f"{where}.{policy}")
        yield from _selector(each, "labelSelector", where)
