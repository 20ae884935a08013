"""Options on their way into a run, and out of it into manifests and Prefect's records."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from shardmill.errors import InputError, redact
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

    def public(value: Any) -> Any:
        if isinstance(value, list):
            return [public(item) for item in value]
        return redact(value) if isinstance(value, str) else value

    return {name: public(vars(options)[name]) for name in declared(type(options))}
