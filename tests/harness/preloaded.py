"""What a forked Berth finds already imported, with the validators that it would build at their first use."""

import gc
import importlib
import inspect
import pkgutil
from contextlib import suppress

from pydantic import BaseModel
from typing_extensions import is_typeddict

import tests.harness.forks  # noqa: F401
import webhook
from webhook.domain import schemas
from webhook.domain.errors import BadInput

for name in [module.name for module in pkgutil.walk_packages(webhook.__path__, "webhook.")]:
    if name == "webhook.__main__":
        continue
    for _, each in inspect.getmembers(importlib.import_module(name), inspect.isclass):
        if each.__module__ != name:
            continue
        if issubclass(each, BaseModel):
            each.model_rebuild()
        elif is_typeddict(each) and type(each).__module__ == "typing_extensions":  # pydantic takes no other.
            with suppress(BadInput):
                schemas.parse(each, {})
gc.freeze()
