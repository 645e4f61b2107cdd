"""`make test-node`: build, and then run this folder's tests in a network namespace with no link to anything else."""

import os
import shutil
import sys

from tests.harness.programs import program
from tests.node.build import NEEDS, build_root
from tests.node.registry import publish

if missing := sorted({package for name, package in NEEDS.items() if not shutil.which(name)}):
    sys.exit(f"make test-node needs these Debian packages: apt-get install {' '.join(missing)}")
if os.geteuid():
    sys.exit("make test-node needs root, to make a file system, images and a network namespace")
for name in ("etcd", "kubelet", "kubectl", "helm"):
    program(name)
print("Building the machine and a release. The first time, this takes some minutes.", flush=True)
build_root()
publish()
os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", "pytest", "--verbose", "tests/node", *sys.argv[1:]])
