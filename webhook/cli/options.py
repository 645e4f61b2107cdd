"""The options that several commands share."""

import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from webhook.config.load import Source
from webhook.config.network import KatalystFlags, flag_name
from webhook.domain.errors import BadInput, printable


def option(flag: str, help_text: str, *more: str, **settings: Any) -> Any:
    """A flag, and the BERTH_ variable that it beats."""
    variable = "BERTH_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, *more, help=help_text, envvar=variable, **settings)


Kubeconfig = Annotated[str | None, option("--kubeconfig", "The cluster to use.", metavar="FILE")]
Objects = Annotated[
    list[str] | None, option("--objects", "A snapshot to use in place of a cluster. Repeatable.", metavar="FILE")
]


def one_cluster(kubeconfig: str | None, objects: list[str] | None) -> None:
    if kubeconfig and objects:
        raise BadInput("give --kubeconfig or --objects, not both")


def complain(text: str) -> None:
    print(f"berth: {printable(text)}", file=sys.stderr)


def warn(text: str) -> None:
    complain(f"warning: {text}")


def write(text: str) -> None:
    """UTF-8 whatever the locale, since the reader is usually another program."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def _parameter(name: str, kind: Any, declaration: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, declaration]
    )


def _config_parameters() -> list[inspect.Parameter]:
    parameters = [_parameter("config", str | None, option("--config", "The config file.", metavar="FILE"))]
    for name, field in KatalystFlags.model_fields.items():
        flag, help_text = (
            flag_name(name),
            f"{field.description} Default: {field.default if field.default != [] else 'none'}.",
        )
        if field.annotation is bool:
            parameters.append(_parameter(name, bool | None, option(f"{flag}/--no-{flag[2:]}", help_text)))
        else:
            parameters.append(_parameter(name, str | None, option(flag, help_text, metavar="VALUE")))
    return parameters


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --config and Katalyst's flags. They reach it as its first argument, a Source."""

    def run(config: str | None, **arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in KatalystFlags.model_fields}
        given = {name: str(value) for name, value in flags.items() if value is not None}
        command(Source(config, given, warn), **arguments)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *_config_parameters()]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
