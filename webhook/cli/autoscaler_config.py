"""Print what Karpenter or Cluster Autoscaler needs to know of a node pool, so that it can scale it from zero."""

from typing import Any

from webhook.autoscaling.pools import PROVIDERS
from webhook.cli.options import Parser, in_range, one_of
from webhook.cli.session import add_report_options, open_session
from webhook.domain.errors import BadInput
from webhook.domain.inventories import MAX_SPEED
from webhook.domain.selectors import parse_selector
from webhook.files.documents import to_json
from webhook.reports.autoscaler_config import as_yaml, autoscaler_config
from webhook.terminal import write

_KARPENTER, _CLUSTER_AUTOSCALER = "karpenter", "cluster-autoscaler"


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-l", "--selector", required=True, help="The pool's labels, such as pool=cache.")
    parser.add_argument("--autoscaler", help="Print for this one only.", **one_of(_KARPENTER, _CLUSTER_AUTOSCALER))
    parser.add_argument("--provider", help="For Cluster Autoscaler: print for this one only.", **one_of(*PROVIDERS))
    help_text = "Say so if a request of this size fits no NIC of the pool. Repeatable."
    size = in_range(int, 1, MAX_SPEED)
    parser.add_argument("--request", help=help_text, action="append", default=[], type=size, metavar="MBPS")
    add_report_options(parser)


def run(selector: str, autoscaler: str | None, provider: str | None, request: list[int], **options: Any) -> int:
    if not (wanted := parse_selector(selector)).requirements:
        raise BadInput("--selector is empty; name the pool by a label, such as pool=cache")
    if provider and autoscaler == _KARPENTER:
        raise BadInput("--provider is for Cluster Autoscaler; Karpenter's settings are the same everywhere")
    with open_session(**options) as session:
        session.cluster.read(session.report, session.berth_namespace)
    result = autoscaler_config(session.report.cache, wanted, request)
    if provider or autoscaler == _CLUSTER_AUTOSCALER:
        del result["karpenter"]
    if autoscaler == _KARPENTER:
        del result["clusterAutoscaler"]
    write(to_json(session.labelled(result)) if session.prints_json else as_yaml(result, provider))
    return 0
