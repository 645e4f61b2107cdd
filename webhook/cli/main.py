"""The `berth` command. Only the chosen subcommand's module is imported, so that `mutate` starts quickly."""

import argparse
import importlib
import os
import sys

from webhook import __version__
from webhook.domain.errors import BerthError
from webhook.terminal import complain

# Each is a module of this package with `add_arguments(parser)` and `run(**arguments) -> exit status`.
_COMMANDS = {
    "mutate": "Show what the webhook would do to manifests.",
    "serve": "Run the webhook and the scheduler extender.",
    "explain": "Say what Berth changes in a pod and why, and why it waits.",
    "status": "Show Berth's state, and the nodes, NICs and pending pods.",
    "top": "Show what pods and nodes request, send and receive.",
    "audit": "Look for shared nodes, oversold NICs and pods that bypassed Berth.",
    "plan": "Say whether workloads would fit, or nodes could be drained.",
    "repair": "Find, or make, the fewest moves that leave no node shared or oversold.",
    "cleanup": "List, or remove, what Berth has written, once it is uninstalled or off.",
    "check": "Check a config and manifests, with no cluster.",
    "impact": "Say which running pods a config would change or refuse.",
    "agent": "Report this node's NICs, and enforce its pods' bandwidth.",
    "scheduler-config": "Print a KubeSchedulerConfiguration that calls Berth.",
    "autoscaler-config": "Print what an autoscaler needs to scale a node pool from zero.",
    "certs": "Generate certificates for development.",
}


def _run() -> int:
    listing = "".join(f"  {name:<19}{summary}\n" for name, summary in _COMMANDS.items())
    top = argparse.ArgumentParser(
        prog="berth",
        description="Keeps exclusive datasets apart and NICs within their bandwidth.",
        epilog=f"commands:\n{listing}\nexit status: 0; 1 for a refusal or a finding; 2 for bad input or a failure",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"berth {__version__}")
    top.add_argument("command", metavar="COMMAND", nargs="?", choices=_COMMANDS, help="One of the commands below.")
    # Not a subparser: those cannot take files and options in any order.
    top.add_argument("arguments", nargs=argparse.REMAINDER, help="See berth COMMAND --help.")
    chosen = top.parse_args()
    if chosen.command is None:
        top.print_help()
        return 2
    command = importlib.import_module(f"webhook.cli.{chosen.command.replace('-', '_')}")
    parser = argparse.ArgumentParser(prog=f"berth {chosen.command}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    return int(command.run(**vars(parser.parse_intermixed_args(chosen.arguments))))


def main() -> None:
    try:
        sys.exit(_run())
    except BerthError as error:
        complain(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
