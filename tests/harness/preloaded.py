"""What a forked Berth finds already imported."""

import gc
import importlib
import pkgutil

import tests.harness.forks  # noqa: F401
import webhook

for module in pkgutil.walk_packages(webhook.__path__, "webhook."):
    if module.name != "webhook.__main__":
        importlib.import_module(module.name)
gc.freeze()
