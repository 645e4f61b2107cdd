"""What an autoscaler must know of a node pool to scale it from zero, in each autoscaler's own form."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from webhook.domain import keys, nic_labels
from webhook.domain.nics import Inventory
from webhook.domain.objects import Json

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
PROVIDERS = ("aws", "azure", "gce")
_TAINT_VALUE, _EFFECT = "true", "NoSchedule"


class Machine(NamedTuple):
    """One sort of node in the pool."""

    instance_type: str
    nics: tuple[int, ...]  # Allocatable Mbps.
    largest: tuple[int, ...]

    @property
    def mbps(self) -> int:
        """Not the sum of its NICs. With that, a request that fits none of them would buy nodes without end."""
        return max(self.nics)


def machine_of(labels: Mapping[str, str], inventory: Inventory) -> Machine:
    nics = tuple(sorted(nic.allocatable for nic in inventory.nics))
    return Machine(labels.get(INSTANCE_TYPE, ""), nics, nic_labels.largest_nics(inventory))


def _labels(machines: Collection[Machine]) -> dict[str, str]:
    """Only those on which all machines agree."""
    by_key = zip(nic_labels.KEYS, *(machine.largest for machine in machines), strict=True)
    return {key: str(values[0]) for key, *values in by_key if len(set(values)) == 1}


def _name(parts: Iterable[str]) -> str:
    return re.sub("[^a-z0-9]+", "-", "-".join(["berth", *parts]).lower())[:200].strip("-")


def for_karpenter(pool: Mapping[str, str], machines: Collection[Machine], has_nodes: bool) -> Json:
    """`pool` has the labels that the NodePool gives its nodes. Any change to its template would drift those it has."""
    by_type: dict[str, list[int]] = {}
    for machine in sorted(machines):
        by_type.setdefault(machine.instance_type, []).append(machine.mbps)
    overlays = []
    for instance_type, figures in by_type.items():
        matched = {**pool, **({INSTANCE_TYPE: instance_type} if instance_type else {})}
        requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in matched.items()]
        overlays.append(
            {
                "apiVersion": "karpenter.sh/v1alpha1",
                "kind": "NodeOverlay",
                "metadata": {"name": _name(matched.values())},
                # Where overlays overlap, the one that names an instance type wins.
                "spec": {
                    "weight": 20 if instance_type else 10,
                    "requirements": requirements,
                    "capacity": {keys.BANDWIDTH: str(min(figures))},
                },
            }
        )
    taint = {"key": keys.STARTUP_TAINT, "value": _TAINT_VALUE, "effect": _EFFECT}
    template = {
        "metadata": {"labels": {} if has_nodes else _labels(machines)},
        "spec": {} if has_nodes else {"startupTaints": [taint]},
    }
    return {"nodePool": {"spec": {"template": template}}, "nodeOverlays": overlays}


def for_cluster_autoscaler(pool: Mapping[str, str], machines: Collection[Machine]) -> Json:
    """It uses these only while a group has no node."""
    mbps = str(min(machine.mbps for machine in machines))
    labels = _labels(machines)
    tags = {f"resources/{keys.BANDWIDTH}": mbps} | {f"label/{key}": value for key, value in labels.items()}
    aws = {f"k8s.io/cluster-autoscaler/node-template/{key}": value for key, value in tags.items()}
    node_labels = ",".join(f"{key}={value}" for key, value in {**pool, **labels}.items())
    return {
        "resources": {keys.BANDWIDTH: mbps},
        "labels": labels,
        "startupTaint": f"{keys.STARTUP_TAINT}={_TAINT_VALUE}:{_EFFECT}",
        "aws": aws,
        # Azure allows no slash in a tag's name.
        "azure": {key.replace("_", "~2").replace("/", "_"): value for key, value in aws.items()},
        "gce": {"AUTOSCALER_ENV_VARS": f"extended_resources={keys.BANDWIDTH}={mbps};node_labels={node_labels}"},
    }
