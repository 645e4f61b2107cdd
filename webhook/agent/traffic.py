"""Notices, from the kernel's counters, traffic that does not go the way that the classes assume."""

from collections.abc import Hashable, Mapping

from webhook.agent import classes
from webhook.agent.tc import Found

_TELLING_BYTES = 2**20  # Less than this may be only DNS, ARP or calls to the API server.


class TrafficWatch:
    """A finding stands until as many bytes have shown the opposite."""

    def __init__(self) -> None:
        self.bypassed: set[str] = set()  # NICs.
        self.wrong_nic: dict[int, str] = {}  # By class.
        self._last: dict[Hashable, int] = {}
        self._gathered: dict[Hashable, tuple[int, int]] = {}

    def look(
        self,
        found: Mapping[str, Mapping[int, Found]],
        own_nic: Mapping[int, str],
        elsewhere: Mapping[tuple[int, str], int],
    ) -> None:
        counters: dict[Hashable, int] = {(nic, n): each.sent_bytes for nic in found for n, each in found[nic].items()}
        counters |= elsewhere.items()
        # A counter that has fallen was reset.
        new = {key: now - last if now >= (last := self._last.get(key, now)) else now for key, now in counters.items()}
        gathered, self._last, self._gathered = self._gathered, counters, {}

        def is_mostly_wrong(key: Hashable, wrong: int, right: int) -> bool | None:
            earlier_wrong, earlier_right = gathered.get(key, (0, 0))
            wrong, right = wrong + earlier_wrong, right + earlier_right
            if wrong + right < _TELLING_BYTES:
                self._gathered[key] = wrong, right
                return None
            return wrong > right

        self.bypassed &= found.keys()
        for nic in found:
            unclassified = new.get((nic, classes.UNCLASSIFIED), 0)
            # Frames that are not IP are unclassified too, so on a quiet NIC they are not added up.
            if unclassified >= _TELLING_BYTES:
                self.bypassed.add(nic)
            elif is_mostly_wrong(nic, unclassified, new.get((nic, classes.ROOT), 0) - unclassified) is False:
                self.bypassed.discard(nic)
        self.wrong_nic = {number: nic for number, nic in self.wrong_nic.items() if number in own_nic}
        for number, nic in own_nic.items():
            by_other = {other: new[each, other] for each, other in elsewhere if each == number}
            verdict = is_mostly_wrong(number, sum(by_other.values()), new.get((nic, number), 0))
            if verdict:
                self.wrong_nic[number] = max(by_other, key=by_other.__getitem__)
            elif verdict is False:
                self.wrong_nic.pop(number, None)
