"""The `network` section. Its first 17 keys are Katalyst's flags."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from webhook.config.base import NUMBER, Key, Labels, Section, Uint32, form
from webhook.domain import keys
from webhook.domain.errors import BadInput
from webhook.domain.inventories import MAX_SPEED, check_distinct
from webhook.domain.nics import Interface, Rates, SharedLimit, nic_id
from webhook.domain.objects import includes

_QRM = "qrm.katalyst.kubewharf.io/"
_LABELLED_SPEED = re.compile(r"[1-9][0-9]{0,8}")
_Rate = Annotated[float, Field(gt=0, le=1), NUMBER]
_Speed = Annotated[int, Field(ge=0, le=MAX_SPEED), NUMBER]


class DefaultNic(Section):
    name: Annotated[str, form(r"[^/\s]{1,255}", "an interface's name")] = Field(description="The interface.")
    speed: _Speed = Field(description="Line speed in Mbps.")
    netns: str = Field("", description="Its network namespace; empty for the host's.")
    netns_path: str = Field("", description="That namespace's path.")


class DefaultInventory(Section):
    node_labels: Labels = Field({}, description="The node has all of these labels.")
    nics: list[DefaultNic] = Field(description="The NICs of such a node.")

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        try:
            check_distinct([nic_id(nic.netns, nic.name) for nic in self.nics])
        except BadInput as error:
            raise ValueError(str(error)) from None
        return self

    @cached_property
    def interfaces(self) -> list[Interface]:
        return [Interface(nic.name, nic.speed, netns=nic.netns, netns_path=nic.netns_path) for nic in self.nics]


class LinkSpeed(Section):
    node_labels: Labels = Field({}, description="The node has all of these labels.")
    mbps: Annotated[int, Field(gt=0, le=MAX_SPEED), NUMBER] = Field(
        description="What such a node carries each way, over all of its NICs."
    )


class KatalystFlags(Section):
    policy: Literal["static"] = Field("static", description="The allocation policy. Katalyst has only this one.")
    class_id_reclaimed_cores: Uint32 = Field(0, description="Class id of `reclaimed_cores` pods.")
    class_id_shared_cores: Uint32 = Field(0, description="Class id of `shared_cores` pods.")
    class_id_dedicated_cores: Uint32 = Field(0, description="Class id of `dedicated_cores` pods.")
    class_id_system_cores: Uint32 = Field(0, description="Class id of `system_cores` pods.")
    reserved_bandwidth: Uint32 = Field(0, description="Mbps withheld on each node's first usable NIC.")
    egress_capacity_rate: _Rate = Field(0.94, description="Usable share of line speed, outbound: above 0, up to 1.")
    ingress_capacity_rate: _Rate = Field(0.9, description="Usable share of line speed, inbound: above 0, up to 1.")
    net_class_annotation_key: Key = Field(
        keys.KATALYST + "net_class_id", description="Where a pod states its class id."
    )
    net_attributes_keys: list[Key] = Field([], description="Pod annotations to carry into the allocation's record.")
    ipv4_allocation_anno_key: Key = Field(_QRM + "inet_addr", description="Where the NIC's IPv4 addresses go.")
    ipv6_allocation_anno_key: Key = Field(_QRM + "inet_addr_ipv6", description="Where its IPv6 addresses go.")
    ns_path_allocation_anno_key: Key = Field(_QRM + "netns_path", description="Where its namespace's path goes.")
    nic_name_allocation_anno_key: Key = Field(_QRM + "nic_name", description="Where its name goes.")
    class_id_allocation_anno_key: Key = Field(_QRM + "netcls_id", description="Where the class id goes.")
    bandwidth_allocation_anno_key: Key = Field(_QRM + "net_bandwidth", description="Where the Mbps go.")
    skip_network_state_corruption: bool = Field(False, description="Rebuild a node's claim if it cannot be read.")


def flag_name(field: str) -> str:
    prefix = "--" if field == "skip_network_state_corruption" else "--network-resource-plugin-"
    return prefix + field.replace("_", "-")


class Network(KatalystFlags):
    links: list[LinkSpeed] = Field(
        [], description="Speeds that replace what a node's NICs report. The first match applies."
    )
    default_speed: _Speed = Field(0, description="Mbps to assume for a NIC that reports no speed.")
    inventories: list[DefaultInventory] = Field(
        [], description="NICs of nodes that report none. The first match applies."
    )
    advertise: bool | None = Field(
        None,
        description="Publish each node's bandwidth as an extended resource. Unset means on wherever the Binding "
        "webhook is.",
    )
    inventory_wait_seconds: int = Field(
        60, ge=0, le=3600, description="How long a ready node with no inventory keeps Berth's startup taint."
    )
    shape: bool = Field(False, description="Also write the annotations by which a CNI plug-in limits traffic.")

    @model_validator(mode="after")
    def _keys_are_distinct(self) -> Self:
        taken = [keys.LEVEL, keys.APPLIED, keys.MAIN_CONTAINER, keys.KATALYST + "nic_selection_result"]
        for key in (self.net_class_annotation_key, *self.result_keys):
            if key in taken:
                raise ValueError(f"annotation key {key} would have two meanings")
            taken.append(key)
        return self

    @cached_property
    def bind_keys(self) -> tuple[str, ...]:
        """The four keys that are known only once a NIC is chosen."""
        return (
            self.nic_name_allocation_anno_key,
            self.ipv4_allocation_anno_key,
            self.ipv6_allocation_anno_key,
            self.ns_path_allocation_anno_key,
        )

    @cached_property
    def result_keys(self) -> tuple[str, ...]:
        """The annotations that only Berth may write. A pod's own values for them are dropped."""
        return (
            *self.bind_keys,
            self.class_id_allocation_anno_key,
            self.bandwidth_allocation_anno_key,
            keys.ALLOCATION,
        )

    @cached_property
    def rates(self) -> Rates:
        return Rates(self.egress_capacity_rate, self.ingress_capacity_rate, self.reserved_bandwidth, self.default_speed)

    def shared_limit(self, labels: Mapping[str, str]) -> SharedLimit | None:
        """That of a node with these labels, if the config or its provider states one."""
        for link in self.links:
            if includes(labels, link.node_labels):
                return SharedLimit(link.mbps, "network.links")
        for key in keys.PROVIDER_BANDWIDTH:
            if key in labels and _LABELLED_SPEED.fullmatch(labels[key]):
                return SharedLimit(int(labels[key]), f"the label {key}")
        return None

    def class_id(self, level: str) -> int:
        return int(getattr(self, f"class_id_{level}"))
