"""The command-line flags of a flow."""

import argparse
import inspect
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from shardmill.errors import InputError
from shardmill.options.common import CommonOptions
from shardmill.options.declare import Option, Switch, by_group, declared, suggestion


class _Store(argparse.Action):
    """Keeps a flag's last value, as argparse does, and tells the parser of each."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        value = self.const if self.nargs == 0 else values
        setattr(namespace, self.dest, value)
        is_switch = self.const is not None
        parser.values_given.setdefault(self.dest, []).append(str(value).lower() if is_switch else str(value))


class Parser(argparse.ArgumentParser):
    """Reports a usage error as one short message, like any other bad input."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self.values_given: dict[str, list[str]] = {}
        self.with_parts: list[Option] = []
        self.register("action", None, _Store)

    def format_help(self) -> str:
        """Only this imports the parts, for their summaries."""
        return "\n".join([super().format_help(), *map(_parts_help, self.with_parts)])

    def warnings(self) -> list[str]:
        return [
            f"--{name} takes one value, but was given {', '.join(f'`{value}`' for value in values)}. "
            "Only the last is used."
            for name, values in self.values_given.items()
            if len(set(values)) > 1
        ]

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Also prints the warnings, for the commands that have no summary to put them in."""
        flags = super().parse_args(args, namespace)
        for warning in self.warnings():
            print(f"Warning: {warning}", file=sys.stderr)
        return flags

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _parts_help(option: Option) -> str:
    assert option.parts
    table, lines = option.parts.table, [f"--{option.name} takes:"]
    width = max(map(len, table.names)) + 4
    for name in table.names:
        try:
            summary = table.summary(name)
        except ImportError as error:
            summary = f"It cannot be loaded: {error}."
        first = f"  {name}".ljust(width)
        lines.append(textwrap.fill(summary, 100, initial_indent=first, subsequent_indent=" " * width) or first)
    return "\n".join(lines) + "\n"


def flags_and_warnings(cls: type[CommonOptions], arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, as text. `resolve` converts and checks them."""
    parser = Parser(
        prog=f"shardmill {cls.flow}",
        usage="%(prog)s [options]",
        description=inspect.getdoc(cls),
        epilog="Flags may be written with _ or -. Turn a boolean flag off with --no-NAME or --NAME false. "
        "A path may be a URL; s3:// needs the `s3` extra.",
        argument_default=argparse.SUPPRESS,
    )
    common = declared(CommonOptions)
    options = [
        replace(each, group="Every flow") if each == common.get(each.name) else each for each in declared(cls).values()
    ]
    for title, members in by_group(options).items():
        group = parser.add_argument_group(title) if title else parser
        for option in members:
            add_flag(group, option)
    parser.with_parts = [option for option in options if option.parts]
    flags, unknown = parser.parse_known_args(arguments)
    if unknown:
        flag = unknown[0].partition("=")[0]
        hint = suggestion(flag.lstrip("-"), declared(cls), "--") if flag.startswith("-") else ""
        raise InputError(f"Unknown argument {flag}.{hint} See `{parser.prog} --help`.")
    return vars(flags), parser.warnings()


def add_flag(parser: "Parser | argparse._ArgumentGroup", option: Option) -> None:
    shape: dict[str, Any] = {"dest": option.name, "metavar": value_name(option)}
    if option.type in (bool, Switch):
        shape |= {"nargs": "?", "const": True}
        off = {f"--no{dash}{name}" for dash in "-_" for name in (option.name, option.name.replace("_", "-"))}
        parser.add_argument(*off, dest=option.name, nargs=0, const=False, help=argparse.SUPPRESS)
    elif option.is_list:
        shape |= {"nargs": "+", "action": "extend"}
    note = " Required." if option.required else f" Default: `{default_as_typed(option)}`." if option.default else ""
    names = [f"-{option.short}", f"--{option.name}"] if option.short else [f"--{option.name}"]
    parser.add_argument(*names, help=(option.help + note).replace("%", "%%"), **shape)
    if "_" in option.name:
        parser.add_argument(f"--{option.name.replace('_', '-')}", help=argparse.SUPPRESS, **shape)


def default_as_typed(option: Option) -> str:
    """The default as it would be written on the command line."""
    if option.is_list:
        return " ".join(option.default or ())
    return str(option.default).lower() if option.type is bool else str(option.default)


def value_name(option: Option) -> str:
    names = {bool: "true|false", int: "N", float: "X", str: "TEXT"}
    return "|".join(option.choices) or names.get(
        option.type, "NAME=VALUE" if option.is_named else "PATH" if option.is_path else "TEXT"
    )
