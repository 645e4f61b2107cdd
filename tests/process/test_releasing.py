"""What `make release` refuses before it asks a registry. tests/node has the rest."""

import re

import pytest
import yaml

from tests.harness.berth import Server, berth
from tests.harness.checkout import committed_copy, git, make_release
from tests.harness.processes import ROOT, free_port
from webhook import __version__


@pytest.fixture
def copy(tmp_path):
    return committed_copy(tmp_path)


def refusal(copy, registry=None):
    done = make_release(copy, f"REGISTRY={f'127.0.0.1:{free_port()}/team' if registry is None else registry}")
    assert done.returncode and "Traceback" not in done.stderr and not (copy / "dist").exists()
    return done.stderr


def test_a_registry_must_have_a_host(copy):
    for registry in ("", "team", "https://example.test/team", "example.test/Team", "example.test/a b"):
        assert "REGISTRY must be host/path" in refusal(copy, registry)


@pytest.mark.parametrize("name", ["README.md", "webhook/new.py"])
def test_a_dirty_tree_is_refused(copy, name):
    (copy / name).write_text("changed")
    assert re.search(rf"not committed:\n.*{name}", refusal(copy))


def test_the_tag_the_changelog_and_the_chart_must_agree_with_the_version(copy):
    git(copy, "tag", "v99.0.0")
    assert f"has the tag v99.0.0, but webhook/__init__.py says {__version__}" in refusal(copy)
    git(copy, "tag", f"v{__version__}")
    git(copy, "commit", "--quiet", "--allow-empty", "--message=Later")
    assert f"the tag v{__version__} exists on another commit" in refusal(copy)
    (copy / "webhook/__init__.py").write_text('__version__ = "100.0.0"\n')
    git(copy, "commit", "--quiet", "--all", "--message=Next")
    assert "CHANGELOG.md lacks the line '## 100.0.0'" in refusal(copy)
    (copy / "CHANGELOG.md").write_text("## 100.0.0\n")
    git(copy, "commit", "--quiet", "--all", "--message=Next")
    assert "Chart.yaml lacks the line 'version: 100.0.0'" in refusal(copy)


def test_everything_shows_one_version(tmp_path, certs):
    chart = yaml.safe_load((ROOT / "charts/berth/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    assert f'org.opencontainers.image.version="{__version__}"' in (ROOT / "Dockerfile").read_text()
    assert berth("--version").stdout == f"berth {__version__}\n"
    with Server(tmp_path, certs, "--objects=examples/cluster.yaml") as server:
        assert server.status()["version"] == __version__ and server.metrics()["berth_build_info", __version__] == 1
