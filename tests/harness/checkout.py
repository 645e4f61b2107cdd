"""A repository of its own with the checkout's files, committed or not, in which `make release` can run."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.processes import ROOT, environment

_AUTHOR = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def git(folder, *arguments):
    env = environment(GIT_CONFIG_GLOBAL="/dev/null", **_AUTHOR)
    return subprocess.check_output(["git", *arguments], cwd=folder, env=env, text=True)


def committed_copy(folder):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is no git checkout")
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for arguments in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message=A copy"]):
        git(folder, *arguments)
    return folder


def make_release(folder, *variables, **env):
    """With this process's virtual environment, in place of a new one."""
    command = ["make", "--silent", "--old-file=setup", f"BIN={Path(sys.executable).parent}", "release", *variables]
    return subprocess.run(command, cwd=folder, env=environment(**env), capture_output=True, text=True)
