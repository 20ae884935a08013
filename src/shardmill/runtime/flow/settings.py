"""Options on their way into a run, and out of it into manifests and Prefect's records."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic import Field

from shardmill.errors import InputError, printable, redact
from shardmill.options.common import CommonOptions
from shardmill.options.declare import Option, OptionError, declared
from shardmill.options.resolve import Options, resolve
from shardmill.storage.files import read_bytes

# What the command has to say about its flags, for the run's summary.
flag_warnings: ContextVar[Sequence[str]] = ContextVar("flag_warnings", default=())
# The default of each of a flow's parameters. Unlike None, it puts no default in the form.
BLANK = Field()
# Prefect refuses a run whose parameters take more than 512 KiB.
_MOST_RECORDED_ITEMS = 20
_MOST_RECORDED_CHARACTERS = 1000


@contextmanager
def option_errors_as_bad_input() -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise InputError(str(error)) from None


def load_options(cls: type[Options], given: Mapping[str, Any]) -> Options:
    with option_errors_as_bad_input():
        return resolve(cls, given, read_bytes)


def chosen_in_form(cls: type[CommonOptions], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A deployed run's parameters, without those that were left blank. A `config` file or the default fills those."""
    options = declared(cls)
    trimmed = {name: _trimmed(options[name], value) if name in options else value for name, value in parameters.items()}
    return {name: value for name, value in trimmed.items() if value not in (BLANK.default, None, "", [])}


def _trimmed(option: Option, value: Any) -> Any:
    """In the form, Enter adds a line break to a box. Text that is only line breaks is meant, as a token may be."""
    if isinstance(value, list):
        return [trimmed for item in value if (trimmed := _trimmed(option, item)) not in ("", None)]
    if not isinstance(value, str):
        return value
    return value.strip() if option.is_path else value.strip("\r\n") or value


def abridged(value: Any) -> Any:
    """A value as Prefect records it. The run itself and the manifest have all of it."""
    if isinstance(value, list):
        left_out = len(value) - _MOST_RECORDED_ITEMS
        shown = [abridged(item) for item in value[:_MOST_RECORDED_ITEMS]]
        return [*shown, f"and {left_out:,} more"] if left_out > 0 else shown
    if isinstance(value, str) and len(value) > _MOST_RECORDED_CHARACTERS:
        return f"{value[:_MOST_RECORDED_CHARACTERS]}…"
    return value


def public_values(options: CommonOptions) -> dict[str, Any]:
    """Every option, without the credentials that a URL may hold."""
    return {name: public_value(name, vars(options)[name]) for name in declared(type(options))}


def public_value(name: str, value: Any) -> Any:
    # A cluster's settings may hold a token in any place, and they have no effect on the output.
    return '{"not recorded": true}' if name == "dask_settings" and value else without_credentials(value)


def without_credentials(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [without_credentials(item) for item in value]
    if isinstance(value, dict):
        return {name: without_credentials(item) for name, item in value.items()}
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return redact(value) if isinstance(value, str) else value


def run_name(options: CommonOptions) -> str:
    """Such as "tlm to data-out". Prefect bans the characters / % & < > from names."""
    # A whole path would leave no room on the page for the outcome, which follows the name.
    last_folders = "/".join(redact(options.output_prefix).rstrip("/").split("/")[-2:])
    output = re.sub(r"[/%&<>:]+", "-", printable(last_folders)).strip("-")
    return f"{options.flow} to {output or '.'}"
