"""How options are declared, how the rest of the package reads a declaration, and hints for a misspelt name."""

import os
import reprlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform, get_args, get_origin

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from shardmill.tables import Table

Declared = TypeVar("Declared")
# On or off, with a default that depends on the other options.
Switch = bool | Literal["auto"]
# What another flow, or a tool that shardmill replaces, calls the same option.
_SYNONYMS = {
    "jsonkeys": "text_key",
    "jsonlkeys": "text_key",
    "destdir": "output",
    "outputdir": "output",
    "numworkers": "workers",
    "o": "output",
    "output": "h5_prefix",
    "tokenizer": "model_name",
    "modelname": "tokenizer",
}


def shortened(value: object) -> str:
    """A wrong value as a message quotes it, however long or deeply nested it is."""
    quoter = reprlib.Repr()
    quoter.maxstring = quoter.maxother = 200
    quoter.maxlevel = 3
    return quoter.repr(value)


def _path_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _path_list(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [value]
    return [_path_text(item) for item in values if item != ""]


def _named_values(value: object) -> object:
    if not isinstance(value, dict):
        return _path_list(value)
    listed = {name: each if isinstance(each, list | tuple) else [each] for name, each in value.items()}
    return [f"{name}={'' if each is None else _path_text(each)}" for name, values in listed.items() for each in values]


Location = Annotated[str, BeforeValidator(_path_text)]
Locations = Annotated[list[str], BeforeValidator(_path_list)]
# NAME=VALUE words, or a mapping from each name to a value or a list of them.
NamedValues = Annotated[list[str], BeforeValidator(_named_values)]


@dataclass(frozen=True)
class Parts:
    """Marks an option that names one part of a table, or a list of them: `Annotated[str, Parts(TOKEN_FORMATS)]`."""

    table: Table[Any]
    # Values that name no part, such as `auto`.
    also: tuple[str, ...] = ()
    # False where a value says more than a name, as in --steps. Whatever parses it then checks the name.
    is_choice: bool = True

    @property
    def choices(self) -> tuple[str, ...]:
        return (*self.also, *self.table.names)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return AfterValidator(self._checked).__get_pydantic_core_schema__(source, handler)

    def _checked(self, value: str | list[str]) -> str | list[str]:
        if self.is_choice and not set([value] if isinstance(value, str) else value) <= set(self.choices):
            *others, last = map(repr, self.choices)
            raise ValueError(f"expected {', '.join(others)} or {last}")
        return value


def option(default: Any, help: str, *, required: bool = False, short: str = "", group: str = "", **bounds: Any) -> Any:
    """Even a required option has a default, because a YAML file may be what supplies it.

    `group` is the heading that it stands under in --help and on the options page. A simple job's options have none.
    """
    extra: dict[str, Any] = {"required": required, "short": short, "group": group}
    return Field(default, description=help, json_schema_extra=extra, **bounds)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def options_class(cls: type[Declared]) -> type[Declared]:
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)
    pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=config)
    return cls


@dataclass(frozen=True)
class Option:
    name: str
    type: Any
    default: Any
    help: str
    required: bool
    short: str
    bounds: dict[str, float]
    is_path: bool = False
    group: str = ""
    # Whether its values have the form NAME=VALUE.
    is_named: bool = False
    parts: Parts | None = None

    @property
    def choices(self) -> tuple[str, ...]:
        if self.type == Switch:
            return "auto", "true", "false"
        if self.parts and self.parts.is_choice:
            return self.parts.choices
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    @property
    def is_list(self) -> bool:
        return get_origin(self.type) is list


def declared(cls: type) -> dict[str, Option]:
    """A flow's own options, then the ones that it inherits."""
    fields: dict[str, FieldInfo] = vars(cls)["__pydantic_fields__"]
    names = dict.fromkeys(name for base in cls.__mro__ for name in getattr(base, "__annotations__", {}))
    return {name: _option(name, fields[name]) for name in names if name in fields}


def by_group(options: Iterable[Option]) -> dict[str, list[Option]]:
    """The options without a heading come first."""
    groups: dict[str, list[Option]] = {"": []}
    for each in options:
        groups.setdefault(each.group, []).append(each)
    return groups


def _option(name: str, field: FieldInfo) -> Option:
    extra = field.json_schema_extra
    assert isinstance(extra, dict)
    assert field.description
    limits = ("ge", "gt", "le", "lt")
    bounds = {limit: getattr(rule, limit) for rule in field.metadata for limit in limits if hasattr(rule, limit)}
    return Option(
        name=name,
        type=field.annotation,
        default=field.default,
        help=field.description,
        required=bool(extra["required"]),
        short=str(extra["short"]),
        bounds=bounds,
        is_path=any(getattr(rule, "func", None) in (_path_text, _path_list) for rule in field.metadata),
        group=str(extra["group"]),
        is_named=any(getattr(rule, "func", None) is _named_values for rule in field.metadata),
        parts=next((rule for rule in field.metadata if isinstance(rule, Parts)), None),
    )


def suggestion(key: str, known: Collection[str], dashes: str = "") -> str:
    """The name that the user meant, where there is little doubt. A wrong hint is worse than none."""
    typed = _letters(key)
    candidates = (
        [name for name in known if _letters(name) == typed or name == _SYNONYMS.get(typed)]
        or [name for name in known if _one_typo_apart(typed, _letters(name))]
        or [name for name in known if len(typed) > 3 and _letters(name).startswith(typed)]
    )
    return f" Did you mean {dashes}{candidates[0]}?" if len(candidates) == 1 else ""


def _letters(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _one_typo_apart(typed: str, name: str) -> bool:
    """Whether one letter is missing, extra, wrong or out of place."""
    return abs(len(typed) - len(name)) <= 1 and not _with_one_letter_removed(typed).isdisjoint(
        _with_one_letter_removed(name)
    )


def _with_one_letter_removed(word: str) -> set[str]:
    """Includes the word itself."""
    return {word[:at] + word[at + 1 :] for at in range(len(word) + 1)}
