"""The `berth` command. Each command imports what it needs when it runs, so that `mutate` starts quickly."""

import os
import sys
from typing import Annotated

import typer

from webhook import __version__
from webhook.cli import agent, mutate, reports, serve, setup
from webhook.cli.options import complain, with_config
from webhook.domain.errors import BadInput

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
certs = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Certificates for development.")

app.command()(with_config(mutate.mutate))
app.command()(with_config(serve.serve))
app.command()(with_config(reports.explain))
app.command()(with_config(reports.status))
app.command()(with_config(reports.audit))
app.command()(with_config(agent.agent))
app.command()(with_config(setup.scheduler_config))
certs.command()(setup.generate)
app.add_typer(certs, name="certs")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"berth {__version__}")
        raise typer.Exit


@app.callback()
def berth(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Keeps exclusive datasets apart and NICs within their bandwidth, as a webhook and a scheduler extender.

    Exit status: 0; 1 for a refusal or a finding; 2 for bad input.
    """


def _go_style(argument: str) -> str:
    """Katalyst's flags are Go's, where a switch may be given as --flag=true."""
    name, _, value = argument.partition("=")
    if name == "--skip-network-state-corruption" and value.lower() in ("true", "false"):
        return name if value.lower() == "true" else f"--no-{name[2:]}"
    return argument


def main() -> None:
    try:
        app([_go_style(argument) for argument in sys.argv[1:]], prog_name="berth")
    except BadInput as error:
        complain(str(error))
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
