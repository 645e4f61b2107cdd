"""Berth with one mechanism switched off or sped up: `python -m tests.harness.altered HOW serve ...`"""

import sys

from webhook.cli.main import main
from webhook.cluster import watch
from webhook.domain.fit import Misfit
from webhook.scheduling import ledger, waker


def altered(how):
    return sys.executable, "-m", __name__, how


async def _reserve_nothing(self, pod, node):
    """Check the cache as bind does, and claim nothing."""
    answer = self.view.site(node).without(pod.uid).judge(pod.demand)
    if isinstance(answer, Misfit):
        raise ledger.NoRoom(answer)
    return pod.occupant()._replace(nic=answer[0].id if answer else "")


async def _choose_nobody(self, now):
    return []


if __name__ == "__main__":
    match sys.argv.pop(1):
        case "no-claims":
            ledger.Ledger.reserve = _reserve_nothing
        case "no-waking":
            waker.Waker.choose = _choose_nobody
        case "impatient":
            watch.WATCH_SECONDS, watch.SILENCE_SECONDS = 2, 3
        case unknown:
            sys.exit(f"no such alteration: {unknown}")
    main()
