"""The last release, installed from git history with its own locked dependencies."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.harness.processes import ROOT
from tests.harness.programs import CACHE

LAST, LAST_VERSION = "df1e4a1", "0.3.0"


class Release(NamedTuple):
    commit: str
    source: Path
    command: tuple


def last_release():
    return release_at(LAST)


def release_at(commit):
    archive = shutil.which("git") and subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"this checkout's history lacks the release at commit {commit}")
    folder = CACHE / f"release-{commit}-{sys.implementation.cache_tag}"
    source, programs = folder / "source", folder / "venv" / "bin"
    source.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
            subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
            install = programs / "pip", "install", "-q"
            locks = (f"--requirement={source}/requirements/{name}.txt" for name in ("runtime", "build"))
            subprocess.run([*install, "--require-hashes", *locks], check=True)
            subprocess.run([*install, "--no-deps", "--no-build-isolation", source], check=True)
            (folder / "complete").touch()
    return Release(commit, source, (str(programs / "berth"),))
