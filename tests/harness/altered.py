"""Berth with one mechanism switched off or sped up: `python -m tests.harness.altered HOW serve ...`"""

import sys
from collections import Counter

from webhook.advertising.desired import DesiredStatuses
from webhook.apiserver import watch
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.cli.main import main
from webhook.cluster.fit import check_fit
from webhook.domain import nic_labels
from webhook.domain.fit import Unschedulable
from webhook.extender.requeuer import PodRequeuer
from webhook.returning import waiting
from webhook.returning.marks import NodeMarks
from webhook.returning.room import RoomKeeper


def altered(how):
    return sys.executable, "-m", __name__, how


async def _reserve_nothing(self, pod, node, demand):
    """Check the cache as bind does, and claim nothing."""
    answer = check_fit(self.cache, pod, node)
    if isinstance(answer, Unschedulable):
        raise DoesNotFit(answer)
    return pod.occupant()._replace(nic=answer[0].id if answer else "")


def _pending_requests(self, info, labels, restriction=""):
    return Counter(pod.demand.mbps for pod in self._cache.pending.values() if pod.demand.mbps)


async def _choose_nobody(self):
    return []


async def _do_nothing(self, *_):
    pass


async def _crash(self):
    raise RuntimeError("a bug")


if __name__ == "__main__":
    match sys.argv.pop(1):
        case "no-claims":
            ClaimStore.add_entry = _reserve_nothing
        case "no-requeuing":
            PodRequeuer.choose = _choose_nobody
        case "crashing":
            PodRequeuer.choose = _crash
        case "unaware-of-autoscalers":
            DesiredStatuses._requests_elsewhere = _pending_requests
            nic_labels.terms_excluding = lambda key, values: nic_labels.terms_at_least(key, int(max(values)) + 1)[::-1]
            NodeMarks.reconcile = _do_nothing
        case "no-kept-room":
            RoomKeeper.check = _do_nothing
            waiting._has_no_other_gate = lambda pod: False
        case "impatient":
            watch.WATCH_SECONDS, watch.SILENCE_SECONDS = 2, 3
        case unknown:
            sys.exit(f"no such alteration: {unknown}")
    main()
