"""The step before the stages: finds the namespace's guards, and whether Berth is called there at all."""

from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain.containers import requests_bandwidth
from webhook.domain.errors import quoted
from webhook.expanders.guards import Guards, stray_placement
from webhook.expanders.mutation import PodMutation
from webhook.expanders.scope import is_worker


def guards_of(config: Config, reader: ClusterReader, namespace: str) -> Guards:
    """Raises Refusal if the namespace cannot be read. With no policy in the config, it is not fetched for this."""
    return Guards(config, namespace, reader.namespace(namespace, fetch=bool(config.policies or config.require_policy)))


def apply_policy(config: Config, mutation: PodMutation, reader: ClusterReader) -> bool:
    """Returns whether the stages are to run."""
    mutation.guards = guards = guards_of(config, reader, mutation.namespace)
    if mutation.is_template:
        return not guards.lacks_policy
    mutation.refusals += stray_placement(mutation.subject.labels)
    if guards.policy_name is not None:
        mutation.refusals += guards.unknown_policy()
    elif guards.lacks_policy:  # In a cluster the chart's admission policy says this.
        annotations = mutation.annotations
        mutation.refusals += guards.levels(config.qos.levels.matching(annotations))
        mutation.refusals += [*guards.oom_priority(annotations), *guards.class_id(annotations)]
        if is_worker(mutation.subject.labels) or requests_bandwidth(mutation.pod):
            mutation.refusals.append(guards.required_policy())
        return False
    elif config.policies and mutation.subject.from_manifest and reader.namespace(mutation.namespace) is None:
        mutation.warn(f"Namespace {quoted(mutation.namespace)} not found, so no policy was applied")
    return True
