"""Stage: decides whether a pod is Berth's. The stages after it change nothing in a pod that is not.

The three stages before it act on workers, Fluid's application pods and services, using the functions here. The chart
restates this module in CEL (_conditions.tpl), and tests/chart/test_conditions.py checks that it sends no less.
"""

from collections.abc import Mapping

from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.config.services import OPNI_SERVICE
from webhook.domain import keys
from webhook.domain.containers import requests_bandwidth
from webhook.domain.qos import SHARED
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation
from webhook.expanders.rules import Rules


def is_worker(labels: Mapping[str, str]) -> bool:
    return keys.DATASET in labels


def is_fluid_application(config: Config, labels: Mapping[str, str]) -> bool:
    return (
        labels.get(keys.FLUID_APPLICATION) == "true"
        and config.locality.enabled
        and labels.get("fluid.io/enable-injection") != "false"
        and labels.get("done.sidecar.fluid.io/inject") != "true"
        and labels.get("serverless.fluid.io/inject") != "true"
    )


def has_service_settings(config: Config, mutation: PodMutation) -> bool:
    """Whether a profile, or the global settings, apply to the pod."""
    if mutation.service is None and OPNI_SERVICE not in mutation.labels:
        return False
    return mutation.service in config.services.profiles or config.services.has_global_settings


class ScopeStage:
    name = "scope"

    def __init__(self, config: Config) -> None:
        self._config = config
        self._rules = Rules(config.qos.rules)
        aliases = (alias for family in config.qos.aliases.values() for alias in family)
        network = config.network
        # Annotations that have a meaning under this config, though they may lack Katalyst's prefix.
        self._annotation_keys = {
            *config.qos.levels.keys,
            *aliases,
            network.net_class_annotation_key,
            *network.result_keys,
        }

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if mutation.inject is not None and not mutation.opted_out:
            self._copy_inject_label(mutation)
        if self._config.qos.rules and not mutation.opted_out:
            mutation.rules = self._rules.matching(mutation, reader)
        mutation.in_scope = bool(mutation.rules) or self._in_scope_without_a_rule(mutation, reader)
        # An opt-out goes on the template only where there is something to opt out of.
        if mutation.opted_out and (
            keys.INJECT in mutation.subject.labels or mutation.in_scope or self._rules.may_match(mutation, reader)
        ):
            self._copy_inject_label(mutation)

    def _in_scope_without_a_rule(self, mutation: PodMutation, reader: ClusterReader) -> bool:
        labels, pod = mutation.labels, mutation.pod
        return (
            is_worker(labels)
            or (mutation.guards.policy.levels is not None and not mutation.is_template)
            or (mutation.opted_out and not mutation.guards.allows_level(SHARED) and not mutation.is_template)
            or mutation.inject == "true"
            or is_fluid_application(self._config, labels)
            or has_service_settings(self._config, mutation)
            or any(key in self._annotation_keys or keys.KATALYST in key for key in mutation.annotations)
            or requests_bandwidth(pod)
            or reader.namespace_labels(mutation.namespace).get(keys.INJECT) == "true"
        )

    @staticmethod
    def _copy_inject_label(mutation: PodMutation) -> None:
        if mutation.inject is not None:
            mutation.set(
                WritableField.LABEL, keys.INJECT, mutation.inject, "the StatefulSet's label applies to its pods"
            )
