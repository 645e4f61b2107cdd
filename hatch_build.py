"""Adds the CEL library to the dependencies only where it has a wheel, since it has no source release.

An environment marker cannot say that, because none tells glibc from musl.
"""

import re
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import sys_tags

# The marker is for a wheel or a lock file that is made here and installed elsewhere.
_CEL = 'cel-expr-python>=0.1.4; python_version < "3.15"'
_WHEELS = re.compile(
    r"(cp31[1-4])-\1-(manylinux_2_27_x86_64|manylinux_2_26_aarch64|macosx_\d+_\d+_(x86_64|arm64)|win_amd64)"
)


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        has_wheel = any(_WHEELS.fullmatch(str(tag)) for tag in sys_tags())
        metadata["dependencies"] = self.config["dependencies"] + [_CEL] * has_wheel
