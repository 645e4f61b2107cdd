"""Puts trees, redirects and rules into the kernel, in an order in which no step can cut the node off.

It keeps no file. After a restart it finds the trees in place, and replaces each table in one transaction.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from webhook.agent import nft, redirects, rules, tc
from webhook.agent.classes import Tree
from webhook.agent.commands import SAFE_NAME
from webhook.agent.devices import read_devices
from webhook.agent.links import Link, Listing
from webhook.domain.delivery import Direction
from webhook.domain.errors import HostError

_PASSES_BETWEEN_TRIES = 20
Trees = Mapping[Direction, Mapping[Link, Tree]]


class Shaped(NamedTuple):
    """One direction, as it was read back."""

    found: dict[Link, dict[int, tc.Found]]
    problems: dict[str, str]  # By NIC.
    hooked: dict[Link, list[str]]  # The devices whose packets should all pass the link's tree.
    was_changed: bool = False  # Something that is now in place had to be added or changed.


def clear() -> None:
    """Remove all that an agent has set up, and nothing else."""
    _remove_all_but({}, set(), tc.read_qdiscs(), nft.TO_IFB, nft.RECEIVING, nft.SENDING)


def mend() -> None:
    """Stop sending packets to an IFB that is down or gone. This needs to know no pod."""
    devices = read_devices()
    up = {each.name for each in redirects.own_ifbs(devices) if each.up}
    present = redirects.read_redirects(devices, tc.read_qdiscs())
    redirects.remove_others(
        present, {nic: ifb for nic, each in present.items() for ifb in each.targets.values() if ifb in up}
    )
    if not nft.forwarding_targets() <= up:
        nft.remove(nft.TO_IFB)


def _remove_all_but(to_ifb: Mapping[str, str], with_tree: set[str], qdiscs: tc.Qdiscs, *tables: str) -> None:
    devices = read_devices()
    ifbs = {each.name for each in redirects.own_ifbs(devices)}
    redirects.remove_others(redirects.read_redirects(devices, qdiscs), to_ifb)
    for name in devices.keys() - with_tree - ifbs:
        if tc.is_berths(qdiscs.get(name, ())):
            tc.remove_root(name)
    if tables:
        nft.remove(*tables)
    for name in ifbs - with_tree:
        redirects.remove_ifb(name)


class Shaper:
    def __init__(self) -> None:
        self.sending, self.to_ifb = nft.Table(nft.SENDING), nft.Table(nft.TO_IFB)
        self._receiving, self._filters = nft.Table(nft.RECEIVING), tc.SourceFilters()
        self._has_written = False
        self._receiving_failures, self._receiving_problem = 0, ""

    def apply(
        self, listing: Listing, trees: Trees, members: rules.Members, wrong_ways: Sequence[tuple[int, str]]
    ) -> dict[Direction, Shaped]:
        self._has_written, qdiscs = False, tc.read_qdiscs()
        self._set_ifbs_up(listing)
        ways, tunnels = (
            [name for name in names if SAFE_NAME.fullmatch(name)]
            for names in (listing.ways_out, [each.name for each in listing.tunnels])
        )
        lines = rules.for_sending(members, ways, tunnels, wrong_ways)
        if not any(map(tc.is_berths, qdiscs.values())):
            nft.check(nft.SENDING, lines)  # So that a first attempt that fails leaves the node as it was.
        with_tree: set[str] = set()
        sending, to_ifb = self._shape_sending(trees[Direction.SENDING], members, qdiscs, with_tree)
        if sending.found:
            self._has_written |= self.sending.ensure(lines)
        sending = sending._replace(was_changed=self._has_written)
        # Received flows are learned from the classes of sent packets.
        wanted = {link: tree for link, tree in trees[Direction.RECEIVING].items() if link in sending.found}
        receiving = self._shape_receiving(listing, wanted, members, qdiscs, with_tree)
        receiving.problems.update(sending.problems)

        unused = [nft.TO_IFB, nft.RECEIVING] * (not receiving.found) + [nft.SENDING] * (not sending.found)
        is_as_read = not self._has_written and not sending.problems
        _remove_all_but(to_ifb, with_tree, qdiscs if is_as_read else tc.read_qdiscs(), *unused)
        return {Direction.SENDING: sending, Direction.RECEIVING: receiving}

    def _set_ifbs_up(self, listing: Listing) -> None:
        for ifb in redirects.own_ifbs(listing.devices):
            if not ifb.up:
                redirects.set_up(ifb.name)
                self._has_written = True

    def _shape_sending(
        self, trees: Mapping[Link, Tree], members: rules.Members, qdiscs: tc.Qdiscs, with_tree: set[str]
    ) -> tuple[Shaped, dict[str, str]]:
        """Also returns the IFB of each NIC that needs one."""
        shaped, to_ifb = Shaped({}, {}, {}), dict[str, str]()
        for number, (link, tree) in enumerate(trees.items()):
            (device, *more), had_written = link.carriers, self._has_written
            needs_ifb = bool(more) or tc.has_someone_elses(qdiscs.get(device, []))
            try:
                if needs_ifb:
                    if problem := redirects.obstacle(link.carriers, qdiscs):
                        raise HostError(problem)
                    device = self._ifb(Direction.SENDING, number)
                found = self._set_tree(device, Direction.SENDING, tree, qdiscs, members.by_address)
                if needs_ifb:
                    self._redirect(link.carriers, device, qdiscs)
                    to_ifb |= dict.fromkeys(link.carriers, device)
            except HostError as error:
                shaped.problems[link.nic], self._has_written = str(error), had_written
                continue
            with_tree.add(device)
            shaped.found[link], shaped.hooked[link] = found, list(link.carriers)
        return shaped, to_ifb

    def _shape_receiving(
        self,
        listing: Listing,
        trees: Mapping[Link, Tree],
        members: rules.Members,
        qdiscs: tc.Qdiscs,
        with_tree: set[str],
    ) -> Shaped:
        shaped, ifbs = Shaped({}, {}, {}), dict[str, str]()
        # With several links, it is not known by which a tunnel's packet came.
        tunnels = [each for each in listing.tunnels if len(trees) == 1 and SAFE_NAME.fullmatch(each.name)]
        if self._receiving_failures > 1 and self._receiving_failures % _PASSES_BETWEEN_TRIES:
            self._receiving_failures += 1  # Each try makes a device and removes it, which wakes other programs.
            return Shaped({}, {link.nic: self._receiving_problem for link in trees}, {})
        try:
            for number, (link, tree) in enumerate(trees.items()):
                ifb = self._ifb(Direction.RECEIVING, number)
                shaped.found[link] = self._set_tree(ifb, Direction.RECEIVING, tree, qdiscs)
                shaped.hooked[link] = [*link.carriers, *(each.name for each in tunnels)]
                ifbs |= dict.fromkeys(shaped.hooked[link], ifb)
            if ifbs:
                devices = {**listing.devices, **{each.name: each for each in redirects.own_ifbs(read_devices())}}
                self._has_written |= self._receiving.ensure(rules.for_receiving(members, ifbs, tunnels))
                targets = {name: devices[ifb] for name, ifb in ifbs.items()}
                self._has_written |= self.to_ifb.ensure(rules.to_ifbs(targets, tunnels, devices))
        except HostError as error:
            self._receiving_failures, self._receiving_problem = self._receiving_failures + 1, str(error)
            return Shaped({}, {link.nic: str(error) for link in trees}, {})
        self._receiving_failures = 0
        with_tree.update(ifbs.values())
        return shaped._replace(was_changed=self._has_written)

    def _ifb(self, direction: Direction, number: int) -> str:
        name = redirects.ifb_name(direction, number)
        if name not in {each.name for each in redirects.own_ifbs(read_devices())}:
            redirects.add_ifb(name)
            self._has_written = True
        return name

    def _redirect(self, nics: Sequence[str], ifb: str, qdiscs: tc.Qdiscs) -> None:
        present = redirects.read_redirects({}, qdiscs, nics)
        right = redirects.remove_others(present, dict.fromkeys(nics, ifb))
        for nic in (nic for nic in nics if nic not in right):
            self._has_written = True
            redirects.add(nic, ifb)

    def _set_tree(
        self,
        device: str,
        direction: Direction,
        tree: Tree,
        qdiscs: tc.Qdiscs,
        by_address: Mapping[str, int] | None = None,
    ) -> dict[int, tc.Found]:
        """Returns the classes as read back."""
        present = qdiscs.get(device, [])
        if not tc.is_berths(present):
            self._has_written = True
            tc.add_root(device)
        found = tc.read_classes(device, present)
        if tc.set_classes(device, direction, tree.classes, found):
            self._has_written, found = True, tc.read_classes(device, present)
        if not all(number in found and found[number].matches(each) for number, each in tree.classes.items()):
            raise HostError("the kernel's classes are not those that were just set")
        if by_address is not None:  # A class can be removed only once no filter names it.
            self._has_written |= self._filters.ensure(device, by_address)
        with suppress(HostError):
            tc.remove_classes(device, found.keys() - tree.classes.keys())
        return {number: found[number] for number in tree.classes}
