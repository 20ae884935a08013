"""The option that takes the user's own function."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import PlainValidator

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
