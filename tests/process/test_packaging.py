"""Berth works outside the checkout, and so does a plug-in that is a package of its own."""

import json
import shutil
import site
import subprocess
import sys

import pytest

from tests.harness import objects as o
from tests.harness.berth import Server, berth
from tests.harness.offline import annotations
from tests.harness.processes import ROOT, environment


def pip(*arguments):
    command = [
        sys.executable,
        "-m",
        "pip",
        *map(str, arguments),
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run(command, check=True, capture_output=True)


def from_wheel(folder):
    pip("wheel", ROOT, "--wheel-dir", folder)
    return next(folder.glob("*.whl"))


def from_git(folder):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_berth_mutates_and_serves(source, tmp_path, certs):
    target = tmp_path / "installed"
    pip("install", source(tmp_path), "--target", target)
    # -S leaves out the link to the checkout that the development install has made.
    command = sys.executable, "-S", str(target / "bin" / "berth")
    env = {"PYTHONPATH": ":".join([str(target), *site.getsitepackages()])}
    done = berth("mutate", "-", "-o", "json", stdin=json.dumps(o.worker()).encode(), command=command, env=env)
    assert json.loads(done.stdout)["spec"]["schedulerName"] == "berth"
    with Server(tmp_path, certs, "--objects=examples/cluster.yaml", command=command, env=env) as server:
        assert server.ask("/mutate", o.review(o.worker()))["response"]["patch"]


def test_the_example_plug_in_is_found_by_its_entry_points(tmp_path):
    pip("install", ROOT / "examples" / "plugin", "--target", tmp_path)
    (tmp_path / "config.yaml").write_text(
        "qos: {expanders: [{name: spot, options: {taint: cheap}}, {name: team-pool}]}"
    )
    pods = [o.worker(labels={"team": "ml"}, tolerations=[{"key": key}]) for key in ("cheap", "other")]
    done = berth(
        "mutate",
        "-",
        "-o",
        "json",
        f"--config={tmp_path}/config.yaml",
        stdin=json.dumps(pods).encode(),
        env={"PYTHONPATH": str(tmp_path)},
    )
    found = [
        (notes[o.LEVEL], notes.get(o.K + "cpu_enhancement"))
        for notes in map(annotations, json.loads(done.stdout)["items"])
    ]
    assert found == [("reclaimed_cores", None), ("shared_cores", '{"cpuset_pool":"ml"}')]


def test_the_demo_shows_the_change_and_each_nodes_verdict():
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "demo.py"], capture_output=True, text=True, env=environment(), check=True
    )
    assert "+        namespaceSelector: {}" in done.stdout
    assert "node-1  berth: node held" in done.stdout and "node-3  fits" in done.stdout
