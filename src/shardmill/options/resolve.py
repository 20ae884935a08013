"""From flags, keywords and YAML files to checked options."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from shardmill.errors import InputError
from shardmill.options.common import CommonOptions
from shardmill.options.declare import declared, shortened, suggestion
from shardmill.options.yaml_files import Setting, add_settings, read_document

Options = TypeVar("Options", bound=CommonOptions)


def resolve(cls: type[Options], given: Mapping[str, Any], read_file: Callable[[str], bytes]) -> Options:
    """A given value overrides a file, which overrides the default. None counts as not given."""
    chosen = chosen_settings(cls, given, read_file)
    implied = cls.implied_settings({name: setting.value for name, setting in chosen.items()}, read_file)
    return validate(cls, implied | chosen)


def chosen_settings(
    cls: type[Options], given: Mapping[str, Any], read_file: Callable[[str], bytes]
) -> dict[str, Setting]:
    """The given values, over those of the `config` files among them."""
    options = declared(cls)
    for name in given:
        if name not in options:
            raise InputError(f"Unknown option `{name}`.{suggestion(name, options)}")
    config = given.get("config") or []
    settings: dict[str, Setting] = {}
    for name in map(str, config if isinstance(config, list | tuple) else [config]):
        add_settings(settings, name, read_document(name, read_file, "--config"), options.keys() - {"config"})
    settings |= {name: Setting(value, "") for name, value in given.items() if value is not None}
    return {name: setting for name, setting in settings.items() if setting.value is not None}


def validate(cls: type[Options], settings: Mapping[str, Setting]) -> Options:
    values = {name: setting.value for name, setting in settings.items() if setting.value is not None}
    for option in declared(cls).values():
        if option.required and not values.get(option.name):
            raise InputError(f"--{option.name} is required. {option.help}")
    try:
        return cls(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        # Worded to follow the name of an option.
        cause = fault["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
        if not fault["loc"]:
            raise InputError(f"{cause[0].upper()}{cause[1:]}.") from None
        name = str(fault["loc"][0])
        where = f"{settings[name].origin}: {name}" if settings[name].origin else f"--{name}"
        raise InputError(f"{where}: {cause}; got {shortened(values[name])}.") from None
