"""Berth works outside the checkout, and so does a plug-in that is a package of its own."""

import json
import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from tests.harness import objects as o
from tests.harness.berth import Server, berth
from tests.harness.offline import annotations
from tests.harness.processes import ROOT, environment
from tests.harness.programs import program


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
    assert json.loads(done.stdout)["metadata"]["labels"]["berth.dev/claim"] == "pending"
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


def test_it_installs_as_a_kubectl_plug_in(tmp_path):
    pip("install", from_wheel(tmp_path), "--target", tmp_path / "installed")
    env = {"PATH": str(tmp_path / "installed" / "bin")}
    assert berth("berth", "--version", command=[program("kubectl")], env=env).stdout.startswith("berth ")


def test_the_cel_library_is_required_only_where_it_has_a_wheel(tmp_path, monkeypatch):
    def requires_it(folder):
        with zipfile.ZipFile(from_wheel(tmp_path / folder)) as wheel:
            (text,) = (wheel.read(name).decode() for name in wheel.namelist() if name.endswith("/METADATA"))
        assert "Requires-Dist: aiohttp" in text
        return "Requires-Dist: cel-expr-python>=0.1.4; python_version < '3.15'" in text

    assert requires_it("here")
    if sys.platform == "linux":  # This module is the standard way for a system to say that it is not manylinux.
        (tmp_path / "_manylinux.py").write_text("def manylinux_compatible(*_): return False")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        assert not requires_it("as-on-alpine")


def test_without_the_cel_library_only_a_rule_that_needs_it_fails(tmp_path):
    (tmp_path / "cel_expr_python.py").write_text("raise ImportError")

    def mutate(rule):
        config = json.dumps({"qos": {"rules": [rule | {"level": "reclaimed_cores"}]}}).encode()
        return berth("mutate", "examples/worker.yaml", "--config=-", stdin=config, env={"PYTHONPATH": str(tmp_path)})

    assert "reclaimed_cores" in mutate({"match": {"namespaces": ["ml"]}}).stdout
    done = mutate({"when": "true"})
    assert done.returncode == 2 and "qos.rules[0]: when: a CEL condition needs the package" in done.stderr
