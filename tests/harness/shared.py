"""Recorded cases. Most are in tests/cases; upstream CRDs and recorded reviews lie beside the checkout, if at all."""

import json

import pytest
import yaml

from tests.harness.processes import ROOT

CASES = ROOT / "tests" / "cases"


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip("../shared, with the upstream CRDs and recorded reviews, is absent")
    return yaml.safe_load(path.read_text())


def fault(name):
    """The objects of a List in tests/cases/faults."""
    return yaml.safe_load((CASES / "faults" / name).read_text())["items"]


def cases(name, *topics):
    found = [case for case in json.loads((CASES / name).read_text()) if not topics or case["topic"] in topics]
    assert found, (name, topics)
    return [pytest.param(case, id=case["name"]) for case in found]
