"""Runs `ip`, `tc` and `nft`."""

import re
import subprocess

from webhook.domain.errors import HostError

SAFE_NAME = re.compile(r"[\w.:@-]+")  # A name that needs no escaping in their scripts.
_SECONDS = 60
# What the programs say when the kernel lacks a feature, or the agent a right.
_CAUSES = {
    "Operation not permitted": "the agent needs the capability NET_ADMIN",
    "kind is unknown": "the kernel lacks a module; sch_htb is needed, and sch_ingress to redirect",
    "Unknown device type": "the kernel lacks the module ifb",
    "classifier not found": "the kernel lacks the module cls_u32",
    "Failed to load TC action": "the kernel lacks the module act_mirred",
    "Protocol not supported": "the kernel lacks the module nf_tables",
}


def run(*command: str, script: str = "", may_fail: bool = False) -> str:
    try:
        done = subprocess.run(command, input=script, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    except FileNotFoundError:
        raise HostError(f"{command[0]} is not installed; enforcing needs iproute2 and nftables") from None
    except subprocess.TimeoutExpired:
        raise HostError(f"{command[0]} did not end within {_SECONDS} s") from None
    if done.returncode and not may_fail:
        said = " ".join(done.stderr.strip().splitlines()[:2])[:300]
        cause = next((f"{cause}; " for sign, cause in _CAUSES.items() if sign in done.stderr), "")
        raise HostError(f"{cause}{command[0]} said: {said}")
    return done.stdout
