"""The options that choose steps: --steps, and the user's own function."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

FILTERS_GROUP = "Filters"
FILTER_VERSION_HELP = (
    "Any text, such as `1`. With it, the answers of --filter are cached until you change this text. "
    "By default the function is called in every run."
)


class GivenFunction(str):
    """A function that was passed from Python. As text it is the function's name, which is what a manifest records."""

    function: Callable[..., Any]


def _function_or_name(value: object) -> str:
    if isinstance(value, GivenFunction):
        return value
    if callable(value):
        named = value if hasattr(value, "__qualname__") else type(value)
        # A method of a built-in type, such as `str.lower`, has no module.
        given = GivenFunction(f"{getattr(named, '__module__', 'builtins')}:{named.__qualname__}")
        given.function = value
        return given
    if isinstance(value, str):
        module, _, name = value.rpartition(":")
        if not value or (module and all(part.isidentifier() for part in name.split("."))):
            return value
    raise ValueError("expected module:function, such as my_filters:keep for `keep` in my_filters.py")


Function = Annotated[str, PlainValidator(_function_or_name)]


def _step_entries(value: object) -> object:
    """A mapping, `{NAME: {KEY: VALUE}}`, becomes the text that the flag takes."""
    entries: list[object] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(entry, dict):
            entries += [entry] * (entry != "")
        elif all(isinstance(settings, dict | None) for settings in entry.values()):
            for name, settings in entry.items():
                entries.append(",".join([name, *(f"{key}={_setting(each)}" for key, each in (settings or {}).items())]))
        else:
            raise ValueError("expected each step's settings under its name, as in `length: {min_words: 30}`")
    return entries


def _setting(value: object) -> str:
    items = value if isinstance(value, list | tuple) else [value]
    return "+".join(re.sub(r"[,+\\]", r"\\\g<0>", str(item)) for item in items)


StepEntries = Annotated[list[str], BeforeValidator(_step_entries)]
STEPS_HELP = (
    "Steps that drop or change records, in order. An entry is NAME or NAME,KEY=VALUE,... with + between the items of "
    "a list. NAME may be your own module:Name."
)
