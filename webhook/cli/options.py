"""Options and output that several commands share."""

import argparse
import math
import os
from collections.abc import Callable
from typing import Any, TypeVar

from webhook.config.load import Source
from webhook.config.network import KatalystFlags, flag_name
from webhook.domain.errors import BadInput, not_one_of
from webhook.terminal import warn

Number = TypeVar("Number", int, float)
Parser = argparse.ArgumentParser


def _from_environment(flag: str) -> str | None:
    return os.environ.get("BERTH_" + flag.removeprefix("--").replace("-", "_").upper()) or None


def add_option(parser: argparse._ActionsContainer, flag: str, help_text: str, default: Any = None, **more: Any) -> None:
    """Add an option that can also be set by its BERTH_ environment variable. The flag overrides the variable."""
    if default is not None:
        help_text += f" Default: {default}."
    if (from_environment := _from_environment(flag)) is not None:
        default, more["required"] = from_environment, False
    parser.add_argument(flag, help=help_text, default=default, **more)


class _Append(argparse.Action):
    """Like argparse's "append", but the first use of the flag replaces the default."""

    def __call__(self, parser: Parser, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, [value] if earlier is self.default else [*earlier, value])


def add_list_option(parser: Parser, flag: str, help_text: str, metavar: str) -> None:
    """Add an option that can be repeated. Its environment variable separates values with spaces."""
    default = (_from_environment(flag) or "").split()
    parser.add_argument(flag, help=f"{help_text} Repeatable.", action=_Append, default=default, metavar=metavar)


def in_range(kind: type[Number], low: Number, high: float = math.inf) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return kind(text)

    return number


def one_of(*choices: str) -> dict[str, Any]:
    """Settings for an option with fixed values. Unlike `choices`, they also check its environment variable."""

    def choice(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(not_one_of(text, choices))
        return text

    return {"type": choice, "metavar": "|".join(choices)}


def add_kubeconfig_options(parser: Parser) -> None:
    add_option(parser, "--kubeconfig", "The cluster to use.", metavar="FILE")
    add_option(parser, "--context", "The kubeconfig's context to use. Default: its current one.", metavar="NAME")


def add_cluster_options(parser: Parser) -> None:
    add_kubeconfig_options(parser)
    add_list_option(parser, "--objects", "A snapshot (a file or folder) to use in place of a cluster.", "FILE")


def check_one_cluster(kubeconfig: str | None, context: str | None, objects: list[str]) -> None:
    if objects and (kubeconfig or context):
        raise BadInput(f"give {'--kubeconfig' if kubeconfig else '--context'} or --objects, not both")


def add_config_options(parser: Parser, config_help: str = "The config file.") -> None:
    """Add --config and Katalyst's network flags. A command passes their values on to `config_source`."""
    add_option(parser, "--config", config_help, metavar="FILE")
    group = parser.add_argument_group("Katalyst's network flags", "Each overrides its key in the config file.")
    parser.usage = parser.usage or "%(prog)s [OPTIONS]"
    for name, field in KatalystFlags.model_fields.items():
        flag = flag_name(name)
        help_text = f"{field.description} Default: {field.default if field.default != [] else 'none'}."
        if field.annotation is not bool:
            add_option(group, flag, help_text, dest=name, metavar="VALUE")
            continue
        add_option(group, flag, help_text, dest=name, action=argparse.BooleanOptionalAction)
        for value in ("true", "false"):  # Katalyst's flags are Go's, which writes a switch as --flag=true.
            spellings = (f"{flag}={each}" for each in (value, value.title(), value.upper()))
            group.add_argument(*spellings, dest=name, action="store_const", const=value, help=argparse.SUPPRESS)


def config_source(config: str | None, **flags: object) -> Source:
    return Source(config, {name: str(value) for name, value in flags.items() if value is not None}, warn)
