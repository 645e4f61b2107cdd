"""A real registry, and the release that the machine installs from it."""

import json
import os
import shutil
from contextlib import contextmanager, suppress

import urllib3

from tests.harness.checkout import committed_copy, git, make_release
from tests.harness.processes import ROOT, Process, free_port
from tests.harness.release import LAST
from tests.node.build import BUILDAH, FOLDER, buildah

STORE, CHECKOUT, _LAST = FOLDER / "registry", FOLDER / "checkout", FOLDER / "last-release"
BASE = "localhost/berth-base"
# The same in the process that pushes and in the tests, which it starts in a new network namespace.
PORT = int(os.environ.setdefault("TEST_REGISTRY_PORT", str(free_port())))
HOST = f"127.0.0.1:{PORT}"
REGISTRY = f"{HOST}/platform"


@contextmanager
def serving(address):
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(STORE)}},
        "http": {"addr": f"{address}:{PORT}"},
    }
    (path := FOLDER / "registry.yaml").write_text(json.dumps(config))
    (log := FOLDER / "registry.log").write_text("")
    registry = Process(["docker-registry", "serve", path], log)

    def answers():
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://{HOST}/v2/", retries=False).status == 200

    try:
        registry.wait_for(answers, "the registry")
        yield registry
    finally:
        registry.kill()


def release(registry=REGISTRY, folder=CHECKOUT):
    return make_release(folder, f"REGISTRY={registry}", f"BASE={BASE}", **BUILDAH)


def publish():
    """`make release` of the last release, and of the checkout."""
    for folder in (STORE, CHECKOUT, _LAST):
        shutil.rmtree(folder, ignore_errors=True)
    with serving("127.0.0.1"):
        git(ROOT, "clone", "--quiet", "--no-checkout", ".", _LAST)
        git(_LAST, "checkout", "--quiet", LAST)
        for folder in (_LAST, committed_copy(CHECKOUT)):
            done = release(folder=folder)
            assert done.returncode == 0, done.stderr
            print(done.stdout, end="", flush=True)
    for name in buildah("images", "--format={{.Name}}:{{.Tag}}").split():
        if name.startswith("127.0.0.1:") and not name.startswith(HOST):
            buildah("rmi", name)  # An earlier run's.
