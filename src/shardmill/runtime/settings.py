"""Options on their way into a run, and out of it into manifests and Prefect's records."""

import json
import os
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from inspect import Parameter
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from shardmill.errors import redact
from shardmill.options.common import CommonOptions
from shardmill.options.declare import Option, Switch, declared
from shardmill.options.resolve import Options, resolve
from shardmill.storage.files import read_bytes

# What the command has to say about its flags, for the run's summary.
flag_warnings: ContextVar[Sequence[str]] = ContextVar("flag_warnings", default=())
# The default of each of a flow's parameters. Unlike None, it puts no default in the form.
BLANK = Field()
# Prefect refuses a run whose parameters take more than 512 KiB.
_MOST_RECORDED_ITEMS = 20
_MOST_RECORDED_CHARACTERS = 1000


def load_options(cls: type[Options], given: Mapping[str, Any]) -> Options:
    return resolve(cls, given, read_bytes)


def form_parameters(cls: type[CommonOptions]) -> list[Parameter]:
    """A default in the form would be sent like a chosen value, and so would hide what a `config` file says."""
    controls = {name: _control(option) for name, option in declared(cls).items()}
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=BLANK, annotation=each) for name, each in controls.items()]


def _help(option: Option) -> str:
    """The form shows a blank in place of the default, and one kind of box for several types."""
    kinds = {bool: "Switch", int: "Integer", float: "Number", str: "Text"}
    kind = "List" if option.is_list else "Choice" if option.choices else kinds[option.type]
    spelt = option.default if isinstance(option.default, str) else json.dumps(option.default)
    default = "empty" if option.default in ("", []) else spelt
    note = "required, here or in a config file" if option.required else f"default: {default}"
    return f"{option.help} ({kind}; {note})"


def _control(option: Option) -> Any:
    """The annotation from which Prefect makes the option's part of the form. Each `anyOf` becomes a row of tabs."""
    limits: dict[str, Any] = option.bounds
    details: list[Any] = [Field(default_factory=lambda: None, title=option.name, description=_help(option), **limits)]
    if option.type in (bool, Switch):
        # A plain switch cannot be blank. The form shows no input for the type `object`, and sends no value.
        tabs: list[dict[str, Any]] = [
            {"title": "not set", "type": "object", "maxProperties": 0},
            {"title": "set", "type": "boolean", "default": True},
        ]
        automatic = {"title": "auto", "type": "string", "enum": ["auto"], "default": "auto"}
        details.append(WithJsonSchema({"anyOf": tabs + [automatic] * (option.type == Switch)}))
    elif option.is_named:
        # It shows a JSON editor for a value of no type.
        words = {"title": "list", "type": "array", "items": {"type": "string"}}
        details.append(WithJsonSchema({"anyOf": [words, {"title": "JSON mapping"}]}))
    elif option.parts and option.choices:
        choice: Any = Literal[option.choices]
        return Annotated[list[choice] if option.is_list else choice, *details]
    return Annotated[option.type, *details]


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
    return '{"not recorded": true}' if name == "dask_settings" and value else _without_credentials(value)


def _without_credentials(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_credentials(item) for item in value]
    if isinstance(value, dict):
        return {name: _without_credentials(item) for name, item in value.items()}
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    return redact(value) if isinstance(value, str) else value
