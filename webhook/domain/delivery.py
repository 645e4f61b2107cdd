"""The agent's report of the bandwidth that its node's kernel guarantees, as stored in berth.dev/enforcement."""

from enum import StrEnum
from typing import Literal, Required

import orjson
from typing_extensions import TypedDict

from webhook.domain import keys, schemas
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json, annotations_of, dig


class Direction(StrEnum):
    SENDING = "sending"
    RECEIVING = "receiving"


class NicReport(TypedDict, total=False):
    mbps: float  # What its classes share. Absent if there is a problem.
    problem: str


class PodReport(TypedDict, total=False):
    nic: str
    mbps: float  # What is guaranteed, which is less than the request only if there is a problem.
    capped: bool
    problem: str


class DirectionReport(TypedDict, total=False):
    problem: str  # Why nothing is enforced.
    nics: dict[str, NicReport]
    pods: dict[str, PodReport]  # Bandwidth pods by UID.


class LinkReport(TypedDict):
    speed: int
    source: str  # Of the speed.
    devices: list[str]


class Report(DirectionReport, total=False):
    """Its own `problem`, `nics` and `pods` are about sending."""

    v: Required[Literal[1]]
    boot: str  # Classes do not survive a reboot, so a report holds only for this boot.
    idle: bool  # No pod asks for anything, so nothing is shaped.
    links: dict[str, LinkReport]
    receiving: DirectionReport


def part_for(direction: Direction, report: Report) -> DirectionReport:
    if direction is Direction.SENDING or "problem" in report:
        return report
    return report.get("receiving") or {"problem": "its agent is older than 0.4.0, and shapes only sending"}


def write_report(report: Report) -> str:
    return orjson.dumps(report, option=orjson.OPT_SORT_KEYS).decode()


def read_report(node: Json) -> Report | None:
    """None if the node's agent does not enforce. A report that cannot be trusted gives only a problem."""
    if (text := annotations_of(node).get(keys.ENFORCEMENT)) is None:
        return None
    try:
        report = schemas.parse(Report, orjson.loads(text))
    except (orjson.JSONDecodeError, BadInput) as error:
        return {"v": 1, "problem": f"the annotation {keys.ENFORCEMENT} cannot be read: {error}"}
    if dig(node, "status", "nodeInfo", "bootID") not in (None, "", report.get("boot")):
        return {"v": 1, "problem": "the agent has not reported since the node restarted"}
    return report


def problems_of(report: DirectionReport) -> list[str]:
    """Why the node, or one of its NICs, is not enforced. Empty only if all are."""
    if problem := report.get("problem"):
        return [problem]
    nics = report.get("nics") or {}
    found = [f"{name}: {nic.get('problem', 'no class')}" for name, nic in nics.items() if nic.keys() != {"mbps"}]
    return found if nics else ["the agent lists no NIC"]
