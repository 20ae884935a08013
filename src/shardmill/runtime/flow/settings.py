"""Options on their way into a run, and out of it into manifests and Prefect's records."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from shardmill.errors import InputError, printable, redact
from shardmill.options.common import CommonOptions
from shardmill.options.declare import OptionError, declared
from shardmill.options.resolve import Options, resolve
from shardmill.storage.files import read_bytes


@contextmanager
def option_errors_as_bad_input() -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise InputError(str(error)) from None


def load_options(cls: type[Options], given: Mapping[str, Any]) -> Options:
    with option_errors_as_bad_input():
        return resolve(cls, given, read_bytes)


def public_values(options: CommonOptions) -> dict[str, Any]:
    """Every option, without the credentials that a URL may hold."""
    return {name: without_credentials(vars(options)[name]) for name in declared(type(options))}


def without_credentials(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [without_credentials(item) for item in value]
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return redact(value) if isinstance(value, str) else value


def run_name(options: CommonOptions) -> str:
    """Such as "tlm to data-out". Prefect bans the characters / % & < > from names."""
    output = re.sub(r"[/%&<>:]+", "-", printable(redact(options.output_prefix))).strip("-")
    return f"{options.flow} to {output or '.'}"
