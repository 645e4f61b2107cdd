"""Brings the kernel's classes and rules into line with the node's pods, and reports what it then reads back."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from webhook.agent import cgroups, classes, nft, tc
from webhook.agent.cgroups import Cgroup
from webhook.agent.commands import SAFE_NAME
from webhook.agent.interfaces import Listing
from webhook.agent.pods import Sender, owners_of_addresses
from webhook.agent.traffic import TrafficWatch
from webhook.config.network import Network
from webhook.domain.delivery import NicReport, PodReport, Report
from webhook.domain.errors import HostError
from webhook.domain.nics import Nic, build_inventory, nic_id
from webhook.domain.objects import Json

_BYPASSED = "traffic leaves without passing netfilter, so it cannot be given a class"


class Reading(NamedTuple):
    """The result of one pass."""

    report: Report
    found: Mapping[str, Mapping[int, tc.Found]] = {}  # By NIC.
    pods: Mapping[int, Sender] = {}  # By class.
    senders: Sequence[Sender] = ()
    waits_for_a_cgroup: bool = False


def clear() -> None:
    """Remove all that an agent has set up, and nothing else."""
    for nic, qdiscs in tc.read_qdiscs().items():
        if tc.is_berths(qdiscs):
            tc.remove_root(nic)
    if nft.read():
        nft.remove()


class Enforcer:
    """It keeps no file. After a restart it finds the classes in place, and replaces the table in one transaction."""

    def __init__(self, node_namespaces: Sequence[str]) -> None:
        self._node_namespaces = node_namespaces  # Their pods' traffic counts as the node's own.
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._classes: dict[str, int] = {}
        self._loaded = "", b""  # The last script, and what the kernel made of it.
        self._traffic = TrafficWatch()

    def reconcile(self, listing: Listing, senders: Sequence[Sender], network: Network) -> Reading:
        try:
            reading = self._reconcile(listing, senders, network)
        except HostError as error:
            reading = Reading(self.failure(error))
        return reading._replace(senders=senders)

    def failure(self, error: HostError) -> Report:
        return {"v": 1, "boot": self._boot, "problem": str(error)}

    def _reconcile(self, listing: Listing, senders: Sequence[Sender], network: Network) -> Reading:
        inventory = build_inventory(listing.listed, network.rates, "agent")
        if problem := listing.obstacle or inventory.detail:
            clear()
            raise HostError(problem)
        qdiscs, usable = tc.read_qdiscs(), {nic.id: nic for nic in inventory.nics}
        names = [nic_id(each.netns, each.name) for each in listing.listed]
        problems = {name: why for name in names if (why := _obstacle(usable.get(name), qdiscs.get(name, [])))}
        nics = [usable[name] for name in names if name not in problems]
        for name in qdiscs.keys() - {nic.id for nic in nics}:
            if tc.is_berths(qdiscs[name]):
                tc.remove_root(name)

        # 1. Work out how each pod's packets are known, and which NIC should carry them.
        on_host = cgroups.find_cgroups({each.uid for each in senders if each.host_network and self._has_a_class(each)})
        owners = owners_of_addresses(senders)
        known = {*owners.values(), *(uid for uid, found in on_host.items() if not isinstance(found, str))}
        requesting = [each for each in senders if each.mbps and each.uid in known]
        self._classes = classes.assign_classes(requesting, self._classes)
        nic_of = {
            each.uid: each.nic if each.nic in names else next(iter([*usable, *names]), "")
            for each in senders
            if each.mbps
        }
        trees = {nic.id: self._tree(nic, network, requesting, nic_of) for nic in nics}
        script = nft.script_for(self._rules(listing, list(trees), senders, owners, on_host, nic_of))

        # 2. Classes come before the rules that name them, and go after.
        found: dict[str, dict[int, tc.Found]] = {}
        for name, tree in trees.items():
            try:
                found[name] = _set_tree(name, tree, tc.is_berths(qdiscs.get(name, ())), script)
            except HostError as error:
                problems[name] = str(error)
        table = self._set_table(script if found else "")
        for name, present in found.items():
            stale = present.keys() - trees[name].classes.keys()
            tc.remove_classes(name, stale)
            found[name] = {number: each for number, each in present.items() if number not in stale}

        # 3. Report only what was read back.
        own_nic = {self._classes[each.uid]: nic_of[each.uid] for each in requesting}
        self._traffic.look(found, own_nic, table.wrong_way_bytes if table else {})
        problems |= dict.fromkeys(self._traffic.bypassed, _BYPASSED)
        pods: dict[str, PodReport] = {}
        for sender in (each for each in senders if each.mbps):
            nic, lacks = nic_of[sender.uid], on_host.get(sender.uid)
            if nic in problems or not nic:
                pods[sender.uid] = {"nic": nic, "mbps": 0, "problem": problems.get(nic, "the agent lists no NIC")}
            elif isinstance(lacks, str):
                pods[sender.uid] = {"nic": nic, "mbps": 0, "problem": lacks}
            elif table and self._classes.get(sender.uid) in table.classes:
                pods[sender.uid] = self._pod_report(sender, nic, trees[nic].shares[sender.uid], network)
        reports = {
            name: NicReport(problem=problems[name])
            if name in problems
            else NicReport(mbps=round(found[name][classes.ROOT].settings.rate / 1000, 1))
            for name in names
        }
        by_class = {self._classes[each.uid]: each for each in requesting}
        waits = cgroups.NOT_FOUND in on_host.values()
        return Reading(
            {"v": 1, "boot": self._boot, "nics": reports, "pods": pods}, found, by_class, waits_for_a_cgroup=waits
        )

    def _has_a_class(self, sender: Sender) -> bool:
        """Other than the node's."""
        return bool(sender.mbps) or sender.namespace not in self._node_namespaces

    def _tree(
        self, nic: Nic, network: Network, requesting: Sequence[Sender], nic_of: Mapping[str, str]
    ) -> classes.Tree:
        own = [each for each in requesting if nic_of[each.uid] == nic.id]
        others = [each for each in requesting if nic_of[each.uid] != nic.id]
        return classes.build_tree(nic, network, own, others, self._classes)

    def _rules(
        self,
        listing: Listing,
        nics: Sequence[str],
        senders: Sequence[Sender],
        owners: Mapping[str, str],
        on_host: Mapping[str, list[Cgroup] | str],
        nic_of: Mapping[str, str],
    ) -> nft.Rules:
        by_uid = {each.uid: classes.LEVELS[each.level] if self._has_a_class(each) else classes.NODE for each in senders}
        by_uid |= self._classes
        ways = [name for name in listing.host_nics if SAFE_NAME.fullmatch(name)]
        return nft.Rules(
            nics,
            {address: by_uid[uid] for address, uid in owners.items()},
            {each: by_uid[uid] for uid, found in on_host.items() if not isinstance(found, str) for each in found},
            [(number, way) for uid, number in self._classes.items() for way in ways if way != nic_of[uid]],
        )

    def _set_table(self, script: str) -> nft.Table | None:
        """With no script, there is to be no table."""
        if not script:
            with suppress(HostError):  # Why no NIC has classes is the better message.
                if nft.read():
                    nft.remove()
            return None
        table = nft.read()
        if table is None or self._loaded != (script, table.contents):
            nft.load(script)
            if (table := nft.read()) is None:
                raise HostError("something else removes the nftables table berth")
            self._loaded = script, table.contents
        return table

    def _pod_report(self, sender: Sender, nic: str, share: classes.Share, network: Network) -> PodReport:
        if other := self._traffic.wrong_nic.get(self._classes[sender.uid]):
            advice = "it must bind to the address of its NIC, and the node must route by source"
            return {"nic": nic, "mbps": 0, "problem": f"it sends on {other}, not on {nic}; {advice}"}
        report: PodReport = {"nic": nic, "mbps": share.mbps}
        if network.shape:
            report["capped"] = True
        if share.problem:
            report["problem"] = share.problem
        return report


def _obstacle(nic: Nic | None, qdiscs: Sequence[Json]) -> str:
    if nic is None:
        return "it is down, or has no address"
    if nic.interface.netns:
        return "it is in another network namespace"
    if not SAFE_NAME.fullmatch(nic.id):
        return "its name has characters that tc and nft would misread"
    if not nic.capacity:
        return "its speed is unknown; set agent.defaultSpeed"
    if qdiscs and not tc.is_berths(qdiscs):
        return f"it has the qdisc {qdiscs[0]['kind']} {qdiscs[0]['handle']}, which someone else set up"
    return ""


def _set_tree(nic: str, tree: classes.Tree, has_root: bool, script: str) -> dict[int, tc.Found]:
    """Returns the classes as read back. A first attempt that fails leaves the NIC as it was."""
    if not has_root:
        nft.load(script, only_check=True)
        tc.add_root(nic)
    try:
        found = tc.read_classes(nic)
        if tc.set_classes(nic, tree.classes, found):
            found = tc.read_classes(nic)
        if not all(number in found and found[number].matches(each) for number, each in tree.classes.items()):
            raise HostError("the kernel's classes are not those that were just set")
    except HostError:
        if not has_root:
            tc.remove_root(nic)
        raise
    return found
