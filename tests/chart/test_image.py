"""The image, built with buildah. It takes minutes and a base image, so it runs only when IMAGE_BASE names one."""

import base64
import json
import os
import subprocess

import psutil
import pytest

from tests.harness import objects as o
from tests.harness.berth import Server, generate_certs
from tests.harness.processes import ROOT

BASE = os.environ.get("IMAGE_BASE")


def buildah(*arguments):
    return subprocess.check_output(["buildah", *map(str, arguments)], text=True).strip()


@pytest.mark.skipif(not BASE, reason="IMAGE_BASE names no base image; see docs/development.md")
def test_the_image_serves_a_review_as_a_user_who_can_write_nothing(tmp_path):
    mounted = generate_certs(tmp_path / "mounted")
    (mounted / "tls.key").chmod(0o644)
    (mounted / "cluster.yaml").write_text((ROOT / "examples" / "cluster.yaml").read_text())
    (mounted / "config.yaml").write_text((ROOT / "examples" / "config.yaml").read_text())
    buildah("build", f"--build-arg=BASE={BASE}", f"--iidfile={tmp_path}/id", ROOT)
    image = (tmp_path / "id").read_text().removeprefix("sha256:")
    container = buildah("from", image)
    try:
        buildah("run", "--user=0", container, "chmod", "555", "/tmp", "/var/tmp")
        command = "buildah", "run", f"--volume={mounted}:/mnt:ro", container, "--", "berth"
        flags = "--cert-dir=/mnt", "--config=/mnt/config.yaml", "--objects=/mnt/cluster.yaml", "--drain-seconds=0"
        with Server(tmp_path, mounted, *flags, command=command) as server:
            inner = psutil.Process(server.child.pid).children(recursive=True)[-1]
            try:
                patch = json.loads(base64.b64decode(server.ask("/mutate", o.review(o.worker()))["response"]["patch"]))
                assert {"op": "add", "path": "/metadata/labels/berth.dev~1claim", "value": "pending"} in patch
                assert (inner.name(), inner.uids().effective) == ("berth", 65532)
            finally:
                inner.terminate()
                server.child.wait(60)
    finally:
        buildah("rm", container)
        buildah("rmi", image)
