"""Prints the module `keywords`, from the options' declarations. `make docs` saves it."""

import json
import textwrap
from typing import Any, get_type_hints

from shardmill.options import FLOWS
from shardmill.options.atoms import PythonLiteral
from shardmill.options.common import CommonOptions
from shardmill.options.declare import Location, Locations, Option, Switch, declared
from shardmill.options.filters import Function

_HEAD = '''"""Each flow's options as keywords, for editors and type checkers. `make docs` generates this file.

No key is required, because a `config` file may supply it. None counts as not given.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

Location = str | PathLike[str]
'''
# What the validators of these types accept, which is more than they store.
_ACCEPTED = [
    (Location, "Location"),
    (Locations, "Location | Sequence[Location]"),
    (Function, "str | Callable[..., Any]"),
    (PythonLiteral, "Location | dict[Any, Any] | list[Any]"),
]


def source() -> str:
    common = declared(CommonOptions)
    classes = [_typed_dict("CommonKeywords", "TypedDict", CommonOptions, list(common.values()))]
    for flow, options in FLOWS.items():
        added = [option for name, option in declared(options).items() if name not in common]
        classes.append(_typed_dict(f"{flow.title()}Keywords", "CommonKeywords", options, added))
    return "\n\n".join([_HEAD, *classes])


def _typed_dict(name: str, base: str, declaration: type, options: list[Option]) -> str:
    hints = get_type_hints(declaration, include_extras=True)
    lines = [f"class {name}({base}, total=False):"]
    for option in options:
        lines.append(f"    {option.name}: {_accepted_type(option, hints[option.name])} | None")
        help_lines = textwrap.wrap(option.help, width=110)
        closing = '"""' if len(help_lines) == 1 else '\n    """'
        lines.append('    """' + "\n    ".join(help_lines) + closing)
    return "\n".join(lines) + "\n"


def _accepted_type(option: Option, hint: Any) -> str:
    if option.type == Switch:
        return 'bool | Literal["auto"]'
    if option.choices:
        names = (*option.parts.also, *option.parts.table.built_in) if option.parts else option.choices
        return f"Sequence[Literal{json.dumps(names)}]" if option.is_list else f"Literal{json.dumps(names)}"
    if option.name == "shard_size":
        return "str | int"
    plain = "Sequence[str]" if option.is_list else option.type.__name__
    return next((accepted for declared_as, accepted in _ACCEPTED if hint == declared_as), plain)


if __name__ == "__main__":
    print(source(), end="")
