"""Works out the classes that the node's pods need, has them set up, and reports what the kernel then shows."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from webhook.agent import cgroups, classes, nft, rules, shaper, tc
from webhook.agent.cgroups import Cgroup
from webhook.agent.commands import SAFE_NAME
from webhook.agent.devices import read_devices
from webhook.agent.evidence import Evidence, Promise
from webhook.agent.links import Link, Listing
from webhook.agent.meter import Totals
from webhook.agent.pods import NodePod, owners_of_addresses
from webhook.agent.samples import bytes_on_wire, classes_by_nic, take_sample
from webhook.config.network import Network
from webhook.domain import qos
from webhook.domain.delivery import Direction, DirectionReport, LinkReport, NicReport, PodReport, Report, part_for
from webhook.domain.errors import HostError
from webhook.domain.nics import Nic, build_inventory, nic_id

_MOST_REPAIRS = 3  # In a row.


class Reading(NamedTuple):
    """The result of one pass."""

    report: Report
    found: Mapping[Direction, Mapping[str, Mapping[int, tc.Found]]] = {}  # By NIC and class.
    classes: Mapping[str, int] = {}  # By UID.
    pods: Sequence[NodePod] = ()
    waits_for_a_cgroup: bool = False


class _Plan(NamedTuple):
    members: rules.Members
    trees: shaper.Trees
    wrong_ways: list[tuple[int, str]]
    nic_of: dict[str, str]  # By UID, for each bandwidth pod.
    not_known: dict[str, str]  # By UID, why a pod's packets cannot be told from the node's.


class Enforcer:
    def __init__(self, node_namespaces: Sequence[str]) -> None:
        self._node_namespaces = node_namespaces  # Their pods' traffic counts as the node's own.
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._classes: dict[str, int] = {}
        self._shaper, self._evidence = shaper.Shaper(), {each: Evidence(each) for each in Direction}
        self._can_match_sockets = False
        self._links: dict[str, LinkReport] = {}
        self._plan: _Plan | None = None
        self._repairs = 0

    def take_over(self, report: Report) -> None:
        """`report` is the node's, from before this agent started."""
        if report.get("boot") == self._boot:
            self._links = report.get("links", {})
            for direction, evidence in self._evidence.items():
                evidence.take_over(part_for(direction, report), time.monotonic())

    def reconcile(
        self, listing: Listing, pods: Sequence[NodePod], network: Network, totals: Mapping[str, Totals]
    ) -> Reading:
        try:
            reading = self._reconcile(listing, pods, network, totals)
        except HostError as error:
            reading = Reading(self.failure(error))
            shaper.mend()
        return reading._replace(pods=pods)

    def failure(self, error: HostError) -> Report:
        return {"v": 1, "boot": self._boot, "problem": str(error)}

    def _reconcile(
        self, listing: Listing, pods: Sequence[NodePod], network: Network, totals: Mapping[str, Totals]
    ) -> Reading:
        inventory = build_inventory(listing.listed, network.rates, "agent")
        if inventory.detail or not listing.listed:
            shaper.clear()
            raise HostError(inventory.detail or "no NIC has the default route, or matches agent.include")
        usable, names = {nic.id: nic for nic in inventory.nics}, [nic_id(i.netns, i.name) for i in listing.listed]
        problems = {name: why for name in names if (why := _obstacle(usable.get(name), listing))}
        links = {link: usable[link.nic] for link in listing.links if link.nic not in problems}
        report: Report = {"v": 1, "boot": self._boot, "links": self._note_links(links, network)}
        plan = self._make_plan(listing, links, pods, network, [*usable, *names])

        if not any(each.mbps or (self._has_a_class(each) and each.level != qos.SHARED) for each in pods):
            shaper.clear()
            self._plan = None
            sending, receiving = (_nics(names, problems, plan.trees[each]) for each in Direction)
            return Reading(
                report | {"idle": True, "nics": sending, "pods": {}, "receiving": {"nics": receiving, "pods": {}}}
            )

        shaped = self._shaper.apply(listing, plan.trees, plan.members, plan.wrong_ways)
        self._count_repairs(plan, shaped)
        parts, after = {}, read_devices()
        for direction, evidence in self._evidence.items():
            shares = self._shares(plan, direction, shaped[direction])
            rates = _rates({link: plan.trees[direction][link] for link in shaped[direction].found})
            promises = {uid: Promise(plan.nic_of[uid], self._classes[uid], each.mbps) for uid, each in shares.items()}
            sample = take_sample(direction, listing.devices, shaped[direction], self._shaper, totals)
            evidence.look(time.monotonic(), sample, bytes_on_wire(direction, after, shaped[direction]), rates, promises)
            at_fault = evidence.of_nics | shaped[direction].problems | problems
            parts[direction] = DirectionReport(
                nics=_nics(names, at_fault, plan.trees[direction]),
                pods=_pods(plan, shares, at_fault, evidence.of_pods, capped=network.shape),
            )
        report["nics"], report["pods"] = parts[Direction.SENDING]["nics"], parts[Direction.SENDING]["pods"]
        report["receiving"] = parts[Direction.RECEIVING]
        found = {direction: classes_by_nic(each) for direction, each in shaped.items()}
        return Reading(report, found, self._classes, waits_for_a_cgroup=cgroups.NOT_FOUND in plan.not_known.values())

    def _note_links(self, links: Mapping[Link, Nic], network: Network) -> dict[str, LinkReport]:
        found: dict[str, LinkReport] = {}
        for link, nic in links.items():
            new = LinkReport(speed=classes.speed_of(nic, network), source=link.speed_source, devices=[])
            found.setdefault(link.nic, new)["devices"].extend(link.carriers)
        if found != self._links:
            for evidence in self._evidence.values():
                evidence.forget_losses()
        self._links = found
        return found

    def _count_repairs(self, plan: _Plan, shaped: Mapping[Direction, shaper.Shaped]) -> None:
        changed = [direction for direction, each in shaped.items() if each.was_changed]
        self._plan, self._repairs = plan, self._repairs + 1 if changed and plan == self._plan else 0
        for direction in changed:
            self._evidence[direction].skip()
        if self._repairs > _MOST_REPAIRS:
            raise HostError("something else keeps removing or changing the agent's classes or rules")

    def _has_a_class(self, pod: NodePod) -> bool:
        """Other than the node's."""
        return bool(pod.mbps) or pod.namespace not in self._node_namespaces

    def _find_cgroups(self, pods: Sequence[NodePod]) -> dict[str, list[Cgroup] | str]:
        on_host = [each for each in pods if each.host_network and self._has_a_class(each)]
        if on_host and not self._can_match_sockets:
            try:
                nft.check(nft.SENDING, rules.SOCKET_PROBE)
            except HostError:
                return {each.uid: cgroups.NO_MODULE for each in on_host}
            self._can_match_sockets = True
        return cgroups.find_cgroups(on_host)

    def _make_plan(
        self, listing: Listing, links: Mapping[Link, Nic], pods: Sequence[NodePod], network: Network, names: list[str]
    ) -> _Plan:
        """`names` has the listed NICs. A pod that was given none of them uses the first."""
        on_host, owners = self._find_cgroups(pods), owners_of_addresses(pods)
        not_known = {uid: found for uid, found in on_host.items() if isinstance(found, str)}
        known = {*owners.values(), *on_host} - not_known.keys()
        nic_of = {each.uid: each.nic if each.nic in names else names[0] for each in pods if each.mbps}
        requesting = [each for each in pods if each.mbps and each.uid in known]
        self._classes = classes.assign_classes(requesting, self._classes)
        by_uid = {each.uid: classes.LEVELS[each.level] if self._has_a_class(each) else classes.NODE for each in pods}
        by_uid |= self._classes
        members = rules.Members(
            {address: by_uid[uid] for address, uid in owners.items()},
            {each: by_uid[uid] for uid, found in on_host.items() if not isinstance(found, str) for each in found},
            list(self._classes.values()),
        )

        def tree(nic: Nic, direction: Direction) -> classes.Tree:
            own = [each for each in requesting if nic_of[each.uid] == nic.id]
            others = [each for each in requesting if nic_of[each.uid] != nic.id]
            return classes.build_tree(nic, network, direction, own, others, self._classes)

        carriers = {
            name: {each for link in listing.links if link.nic == name for each in link.carriers} for name in names
        }
        wrong_ways = [
            (number, way)
            for uid, number in self._classes.items()
            for way, under in listing.ways_out.items()
            if under.isdisjoint(carriers[nic_of[uid]]) and SAFE_NAME.fullmatch(way)
        ]
        trees = {each: {link: tree(nic, each) for link, nic in links.items()} for each in Direction}
        return _Plan(members, trees, wrong_ways, nic_of, not_known)

    @staticmethod
    def _shares(plan: _Plan, direction: Direction, shaped: shaper.Shaped) -> dict[str, classes.Share]:
        return {uid: share for link in shaped.found for uid, share in plan.trees[direction][link].shares.items()}


def _obstacle(nic: Nic | None, listing: Listing) -> str:
    if nic is None:
        return "it is down, or has no address"
    if nic.interface.netns:
        return "it is in another network namespace"
    if not all(SAFE_NAME.fullmatch(name) for link in listing.links if link.nic == nic.id for name in link.carriers):
        return "its name has characters that tc and nft would misread"
    return "" if nic.capacity else "its speed is unknown; set network.links"


def _rates(trees: Mapping[Link, classes.Tree]) -> dict[str, float]:
    """By NIC, the Mbps that its classes share."""
    rates = Counter[str]()
    for link, tree in trees.items():
        rates[link.nic] += tree.classes[classes.ROOT].rate
    return {nic: round(kbit / 1000, 1) for nic, kbit in rates.items()}


def _nics(
    names: Sequence[str], problems: Mapping[str, str], trees: Mapping[Link, classes.Tree]
) -> dict[str, NicReport]:
    rates = _rates(trees)
    return {
        name: NicReport(problem=problems[name]) if name in problems else NicReport(mbps=rates[name]) for name in names
    }


def _pods(
    plan: _Plan,
    shares: Mapping[str, classes.Share],
    of_nics: Mapping[str, str],
    of_pods: Mapping[str, str],
    capped: bool,
) -> dict[str, PodReport]:
    """It lacks a pod that has no address yet."""
    reports: dict[str, PodReport] = {}
    for uid, nic in plan.nic_of.items():
        if problem := of_nics.get(nic) or plan.not_known.get(uid) or of_pods.get(uid):
            reports[uid] = {"nic": nic, "mbps": 0, "problem": problem}
        elif uid in shares:
            reports[uid] = {"nic": nic, "mbps": shares[uid].mbps}
            if capped:
                reports[uid]["capped"] = True
            if shares[uid].problem:
                reports[uid]["problem"] = shares[uid].problem
    return reports
