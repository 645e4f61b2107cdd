"""Starts Berth by forking a process that has imported it already, which saves a second of CPU each time."""

import multiprocessing.connection
import os
import runpy
import signal
import subprocess
import sys
import threading
from contextlib import suppress

_MODULES = ("webhook", "tests.harness.altered", "tests.harness.on_a_node")
_context = multiprocessing.get_context("forkserver")
_lock = threading.Lock()  # An exit status can be read only once, and starting a process reads those of the others.
_enabled = False


def enable():
    """For tests. A benchmark must measure a process that started by itself."""
    global _enabled
    _enabled = True
    _context.set_forkserver_preload(["tests.harness.preloaded"])


def can_fork(command, env):
    is_berth = list(command[:3]) in ([sys.executable, "-m", module] for module in _MODULES)
    return _enabled and is_berth and not any(name.startswith("PYTHON") for name in env)


def _run(command, env, folder, files):
    multiprocessing.current_process().daemon = False  # The agent starts processes of its own.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(files):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if number else os.O_RDONLY), number)
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    sys.argv = command[2:]
    runpy.run_module(command[2], run_name="__main__")


class Fork:
    """What the tests use of subprocess.Popen. `files` are the paths of its input, output and errors."""

    def __init__(self, command, env, folder, files):
        self._command = command
        self._process = _context.Process(target=_run, args=(command, env, folder, files), daemon=True)
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None and not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self._command, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
