"""`make release`: builds the image, the chart and the wheel from the last commit, and pushes the first two."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness.programs import program
from webhook import __version__

ROOT = Path(__file__).parent
_REGISTRY = re.compile(r"(?P<host>[a-z0-9][a-z0-9.-]*)(?P<port>:[0-9]+)?(/[a-z0-9]+([._-]+[a-z0-9]+)*)*")
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]+){3}")
# How buildah and helm say that a registry answered, and has no such tag.
_ABSENT = re.compile(r"manifest unknown|name unknown|: not found")


class ReleaseError(Exception):
    pass


def run(*command: str | Path) -> str:
    if not shutil.which(command[0]):
        raise SystemExit(f"make release: {command[0]} is not installed")
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise ReleaseError(
            f"{Path(command[0]).name} {command[1]} failed:\n{(done.stdout + done.stderr)[-3000:].strip()}"
        )
    return done.stdout.strip()


class Registry:
    def __init__(self, address: str) -> None:
        found = _REGISTRY.fullmatch(address := address.removeprefix("oci://").rstrip("/"))
        if not found or not (found["port"] or "." in found["host"] or found["host"] == "localhost"):
            raise ReleaseError(
                f"REGISTRY must be host/path in lower case, such as example.com/platform, not {address!r}"
            )
        self.repository, self.charts = f"{address}/berth", f"oci://{address}/charts"
        self.image = f"{self.repository}:{__version__}"
        # Like Docker, demand TLS of every registry but one on this machine.
        is_local = _LOOPBACK.fullmatch(found["host"])
        self.buildah_flags, self.helm_flags = (["--tls-verify=false"], ["--plain-http"]) if is_local else ([], [])

    def require_unused_version(self) -> None:
        chart = f"{self.charts}/berth"
        look_ups = {
            self.image: ["buildah", "pull", "--quiet", "--policy=always", *self.buildah_flags, self.image],
            f"{chart}:{__version__}": [
                program("helm"),
                "show",
                "chart",
                chart,
                f"--version={__version__}",
                *self.helm_flags,
            ],
        }
        for name, command in look_ups.items():
            try:
                run(*command)
            except ReleaseError as error:
                if _ABSENT.search(str(error)):
                    continue
                raise ReleaseError(f"cannot tell whether {name} exists: {error}") from None
            raise ReleaseError(
                f"{name} exists, and a release is never replaced; raise the version in webhook/__init__.py"
            )


def require_releasable_commit() -> None:
    if changed := run("git", "status", "--porcelain"):
        raise ReleaseError(f"the tree has changes that are not committed:\n{changed}")
    tag, here = f"v{__version__}", run("git", "tag", "--points-at", "HEAD", "--list", "v[0-9]*").split()
    if here and tag not in here:
        raise ReleaseError(f"this commit has the tag {here[0]}, but webhook/__init__.py says {__version__}")
    if not here and run("git", "tag", "--list", tag):
        raise ReleaseError(f"the tag {tag} exists on another commit; raise the version in webhook/__init__.py")
    for name, line in (("CHANGELOG.md", f"## {__version__}"), ("charts/berth/Chart.yaml", f"version: {__version__}")):
        if line not in (ROOT / name).read_text().splitlines():
            raise ReleaseError(f"{name} lacks the line {line!r}; see Releasing in docs/development.md")


def build(source: Path, registry: Registry, base: str, output: Path) -> Path:
    """Returns the packaged chart."""
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", f"--wheel-dir={output}", source)
    revision = f"--label=org.opencontainers.image.revision={run('git', 'rev-parse', 'HEAD')}"
    base_flags = [f"--build-arg=BASE={base}"] if base else []
    run("buildah", "build", "--layers", revision, *base_flags, f"--tag={registry.image}", source)

    values = source / "charts/berth/values.yaml"
    text, count = re.subn(
        r"(?m)^  repository: berth$", f"  repository: {json.dumps(registry.repository)}", values.read_text()
    )
    if count != 1:
        raise ReleaseError("charts/berth/values.yaml: cannot find image.repository")
    values.write_text(text)
    run(program("helm"), "package", values.parent, f"--destination={output}")
    return output / f"berth-{__version__}.tgz"


def release(address: str, base: str) -> None:
    registry = Registry(address)
    require_releasable_commit()
    registry.require_unused_version()
    print(f"Building {__version__}.", flush=True)
    with tempfile.TemporaryDirectory() as source:
        run("git", "checkout-index", "--all", f"--prefix={source}/")  # So that no ignored file gets in.
        chart = build(Path(source), registry, base, ROOT / "dist")
    # The chart goes last, so that none is ever without its image.
    run("buildah", "push", "--quiet", *registry.buildah_flags, registry.image)
    push = ["push", str(chart), registry.charts, *registry.helm_flags]
    try:
        run(program("helm"), *push)
    except ReleaseError as error:
        raise ReleaseError(f"{error}\nThe image is pushed. To finish, run: helm {' '.join(push)}") from None
    print(f"Pushed {registry.image} and {registry.charts}/berth:{__version__}. The wheel and the chart are in dist/.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--registry", required=True)
    parser.add_argument("--base", default="", help="The image's base, in place of the Dockerfile's.")
    arguments = parser.parse_args()
    try:
        release(arguments.registry, arguments.base)
    except ReleaseError as error:
        sys.exit(f"make release: {error}")
