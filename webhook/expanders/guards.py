"""Restrictions by namespace: the config's lists, and the namespace's policy. Both apply, so the stricter wins.

They apply to new pods and to updates, and a pod cannot opt out of them.
"""

from collections.abc import Iterable, Iterator, Mapping

from webhook.config.base import ALL_NAMESPACES
from webhook.config.model import Config
from webhook.config.policies import Policy
from webhook.domain import enhancements, keys
from webhook.domain.datasets import Placement
from webhook.domain.errors import Refusal, not_one_of, quoted
from webhook.domain.qos import SHARED, SYSTEM

_NO_POLICY = Policy.model_construct()
_ALLOWS_NOTHING = Policy.model_construct(levels=[], placements=[])


def _only(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def stray_placement(labels: Mapping[str, str]) -> Iterator[Refusal]:
    """Shared workers avoid every pod with this label, but only a worker is counted or capped."""
    if labels.get(keys.PLACEMENT) == Placement.EXCLUSIVE and keys.DATASET not in labels:
        rule = f"only a pod with the label {keys.DATASET} may have {keys.PLACEMENT}=Exclusive"
        yield Refusal("not_a_worker", f"{rule}, which keeps workers off its node")


class Guards:
    def __init__(self, config: Config, namespace: str, namespace_labels: Mapping[str, str] | None) -> None:
        """`namespace_labels` is None if the namespace is not known. It then has no policy, and needs none."""
        self._config, self._namespace = config, namespace
        self.policy_name = namespace_labels.get(keys.POLICY) if namespace_labels else None
        self.policy = _NO_POLICY if self.policy_name is None else config.policies.get(self.policy_name, _NO_POLICY)
        self.lacks_policy = config.require_policy and namespace_labels is not None and self.policy_name is None

    @property
    def _policy_title(self) -> str:
        return f"the policy {quoted(self.policy_name)} of namespace {quoted(self._namespace)}"

    def unknown_policy(self) -> Iterator[Refusal]:
        if self.policy_name is not None and self.policy_name not in self._config.policies:
            label = f"the label {keys.POLICY} of namespace {quoted(self._namespace)}"
            yield Refusal(
                "unknown_policy",
                f"{label} names no policy: it is {not_one_of(self.policy_name, self._config.policies)}",
            )

    def for_an_update(self) -> "Guards":
        """Under a label that names no policy, a running pod may gain no level, class id or placement."""
        if any(self.unknown_policy()):
            self.policy = _ALLOWS_NOTHING
        return self

    def required_policy(self) -> Refusal:
        return Refusal(
            "policy_required",
            f"namespace {quoted(self._namespace)} has no label {keys.POLICY}, "
            "so it may have no worker or bandwidth pod",
        )

    def placement(self, placement: Placement | None) -> Iterator[Refusal]:
        if placement is Placement.EXCLUSIVE and not self._config.placement.allows_exclusive(self._namespace):
            yield Refusal(
                "exclusive_forbidden",
                f"{keys.PLACEMENT} is Exclusive, which namespace {quoted(self._namespace)} may not use; "
                "make it Shared. "
                f"Allowed in: {_only(self._config.placement.namespaces or ())}",
            )
        if placement and not self.policy.allows_placement(placement):
            allowed = _only(self.policy.placements or ())
            yield Refusal("placement_forbidden", f"the worker is {placement}; {self._policy_title} allows: {allowed}")

    def allows_level(self, level: str) -> bool:
        return self.policy.allows_level(level) and self._config.qos.allows(level, self._namespace)

    @property
    def default_level(self) -> str | None:
        """The first of the policy's levels that the config allows here too. None if the policy lists none."""
        levels = self.policy.levels
        return next(filter(self.allows_level, levels), levels[0]) if levels else None

    def levels(self, wanted: Iterable[str]) -> Iterator[Refusal]:
        for level, allowed in self._config.qos.allowed_namespaces.items():
            if level in wanted and not self._config.qos.allows(level, self._namespace):
                where = f"in namespace {quoted(self._namespace)}; qos.allowedNamespaces allows it in: {_only(allowed)}"
                yield Refusal("level_forbidden", f"{keys.LEVEL} {level} may not be used {where}")
        for name in wanted:
            if not self.policy.allows_level(name) and self._config.qos.allows(name, self._namespace):
                allowed_here = _only(self.policy.levels or ())
                yield Refusal("level_forbidden", f"{keys.LEVEL} is {name}; {self._policy_title} allows: {allowed_here}")

    def possible_levels(self, annotations: Mapping[str, str]) -> list[str]:
        """Those that Katalyst might give the pod. With none stated, that is the shared one."""
        return self._config.qos.levels.matching(annotations) or [SHARED]

    def class_id(self, annotations: Mapping[str, str]) -> Iterator[Refusal]:
        """A class id of its own would get a pod the traffic class of a level that its policy forbids."""
        key, allowed = self._config.network.net_class_annotation_key, self._config.qos.class_id_namespaces
        if not self.allows_own_class and annotations.get(key) is not None:
            yield Refusal(
                "class_id_forbidden",
                f"annotation {key} ({quoted(annotations[key])}) may not be set in namespace {quoted(self._namespace)}; "
                f"qos.classIdNamespaces allows it in: {_only(allowed)}"
                + f", but not under {self._policy_title}"
                * (ALL_NAMESPACES in allowed),
            )

    @property
    def allows_own_class(self) -> bool:
        allowed = self._config.qos.class_id_namespaces
        is_open = ALL_NAMESPACES in allowed and self.policy.levels is None
        return is_open or self._namespace in allowed or self._namespace == keys.KUBE_SYSTEM

    def oom_priority(self, annotations: dict[str, str]) -> Iterator[Refusal]:
        """Katalyst holds each value to its level's range, except the top one, which is above that of system_cores."""
        if self.allows_level(SYSTEM):
            return
        for family, aliases in self._config.qos.aliases.items():
            key = enhancements.source(annotations, family, aliases)
            if key and enhancements.has_top_oom_priority(annotations[key]):
                where = f"only where {SYSTEM} is, and not in namespace {quoted(self._namespace)}"
                yield Refusal("oom_priority_forbidden", f"annotation {key}: oom_priority 300 is allowed {where}")
