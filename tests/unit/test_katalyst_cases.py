"""Berth gives the values that Katalyst's own code gave."""

import json

import pytest

from tests.harness.objects import LEVEL, OPEN_GUARDS, Q, node
from tests.harness.offline import admit, annotations, cache_of, codes, config_of, mutated
from tests.harness.shared import cases
from webhook.binding.steps import allocation_keys
from webhook.cluster.pods import read_pod
from webhook.domain import enhancements
from webhook.domain.fit import Occupant, Unschedulable, check_demand
from webhook.domain.nics import capacity

FAMILY_OF = {"numa_exclusive": "memory", "namespace_type": "network"}
NETWORK_KEYS = {
    "class_id_annotation": "netClassAnnotationKey",
    "egress_rate": "egressCapacityRate",
    "ingress_rate": "ingressCapacityRate",
    "reserved_mbps": "reservedBandwidth",
}


def config_for(case):
    given = case.get("config", {})
    aliases = given.get("enhancement_aliases", {})
    qos = {
        **OPEN_GUARDS,
        "levelSelectors": given.get("level_selectors"),
        "enhancementAliases": {f: [aliases[key]] for f, key in enhancements.ANNOTATIONS.items() if key in aliases},
        "enhancementDefaults": {FAMILY_OF[k]: {k: v} for k, v in given.get("enhancement_defaults", {}).items()},
    }
    network = {ours: given[theirs] for theirs, ours in NETWORK_KEYS.items() if theirs in given}
    network |= {f"classId{level.title().replace('_', '')}": n for level, n in given.get("class_ids", {}).items()}
    return {"qos": qos, "network": network}


def families_of(pod, config):
    found, aliases = annotations(pod), config_of(config).qos.aliases
    sources = {family: enhancements.source(found, family, aliases[family]) for family in enhancements.FAMILIES}
    return {family: json.loads(found[key]) if key else {} for family, key in sources.items()}


@pytest.mark.parametrize("case", cases("katalyst.json", "level", "enhancement", "class_id", "bandwidth"))
def test_admission_agrees(case):
    pod, config = case["input"], config_for(case)
    pod["metadata"]["labels"] = {"berth.dev/inject": "true"}
    verdict = admit(pod, config=config)
    if "error" in case["expected"]:
        assert codes(verdict) == [case["expected"]["error"]]
        return
    assert codes(verdict) == []
    found = annotations(verdict.result)
    after = families_of(verdict.result, config)
    config["qos"].pop("enhancementDefaults")
    got = {
        "level": found[LEVEL],
        "class_id": int(found[Q + "netcls_id"]),
        "mbps": int(found[Q + "net_bandwidth"]) if Q + "net_bandwidth" in found else None,
        "effective": enhancements.flatten(after),
        "oom_priority": enhancements.oom_priority(found[LEVEL], after["memory"]),
        **families_of(mutated(pod, config=config), config),
    }
    assert {key: got[key] for key in case["expected"]} == case["expected"]


def cache_for(case):
    names = {"speed_mbps": "speed", "netns_name": "netns", "netns_path": "netnsPath"}
    nics = [{names.get(key, key): value for key, value in nic.items()} for nic in case["input"]["nics"]]
    return cache_of([node("n", nics)], config_for(case))


@pytest.mark.parametrize("case", cases("katalyst.json", "capacity"))
def test_capacity_agrees(case):
    cache = cache_for(case)
    inventory, rates = cache.inventory("n"), cache.config.network.rates
    nics = {
        nic.interface.name: {
            "egress_mbps": capacity(nic.interface.speed, rates.egress),
            "ingress_mbps": capacity(nic.interface.speed, rates.ingress),
            "capacity_mbps": nic.capacity,
            "allocatable_mbps": nic.allocatable,
        }
        for nic in inventory.nics
    }
    assert ({"error": inventory.fault} if inventory.fault else {"nics": nics}) == case["expected"]


@pytest.mark.parametrize("case", cases("katalyst.json", "nic_choice"))
def test_the_choice_of_nic_agrees(case):
    cache = cache_for(case)
    pod = read_pod(case["input"]["pod"], cache.config)
    held = [
        Occupant(n["name"], "1", "x", "x", None, n.get("allocated_mbps", 0), n["name"]) for n in case["input"]["nics"]
    ]
    answer = check_demand(cache.node_info("n", held), pod.demand)
    if isinstance(answer, Unschedulable):
        assert {"error": answer.code} == case["expected"]
        return
    written = allocation_keys(cache, pod, "n", answer[0].id)
    assert {
        "candidates": sorted(nic.interface.name for nic in answer),
        "nic": answer[0].interface.name,
        "annotations": {key: value for key, value in written.items() if key.startswith(Q)},
    } == case["expected"]
