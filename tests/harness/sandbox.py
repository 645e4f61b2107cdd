"""`make sandbox`: a control plane with Berth and made-up nodes, until Ctrl-C."""

import shutil
import signal
import sys
from contextlib import suppress

from tests.harness import objects
from tests.harness.berth import generate_certs
from tests.harness.plane import ControlPlane
from tests.harness.processes import ROOT
from tests.harness.programs import program
from tests.harness.rig import Rig


def main():
    folder = ROOT / ".sandbox"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ControlPlane(folder) as plane, Rig(plane, folder, generate_certs(folder / "certs")) as rig:
        plane.install_crd(objects.crd("Dataset"))
        plane.create(objects.dataset("imagenet", "ml"))
        plane.create_all([objects.node(f"node-{n}", [objects.nic(address=f"192.0.2.{n}")]) for n in range(1, 6)])
        server = rig.berth()
        rig.webhook(server)
        rig.scheduler(server)
        plane.scheduler()
        (folder / "kubectl").symlink_to(program("kubectl"))
        print(
            f"Ready. In another terminal:\n\n"
            f"  export KUBECONFIG={plane.kubeconfig} PATH={folder}:{ROOT}/.venv/bin:$PATH\n"
            f"  kubectl apply -f examples/worker.yaml\n  berth status\n\n"
            f"Berth rereads {server.config} when it changes. Pods are bound, but never start,\n"
            f"so delete them with --force. Ctrl-C stops everything.",
            flush=True,
        )
        with suppress(KeyboardInterrupt):
            signal.pause()


if __name__ == "__main__":
    main()
