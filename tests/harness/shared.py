"""Cases and CRDs taken from running Fluid and Katalyst. They lie beside the checkout, where it has them."""

import json

import pytest
import yaml

from tests.harness.processes import ROOT

_FOLDER = ROOT.parent / "shared"
_ABSENT = "../shared, with the upstream cases and CRDs, is absent"


def shared_path(name):
    if not (_FOLDER / name).exists():
        pytest.skip(_ABSENT)
    return _FOLDER / name


def shared(name):
    return yaml.safe_load(shared_path(name).read_text())


def cases(name, *topics):
    path = _FOLDER / "cases" / name
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=_ABSENT))]
    found = [case for case in json.loads(path.read_text()) if not topics or case["topic"] in topics]
    return [pytest.param(case, id=case["name"]) for case in found]
