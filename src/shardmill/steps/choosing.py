"""From the entries of --steps, `NAME,KEY=VALUE,…` or `module:Name,…`, to steps."""

import re
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields
from typing import Any, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from shardmill.errors import InputError
from shardmill.steps.base import Step, step_class
from shardmill.steps.user_code import USER_ERRORS, UserCode, explained
from shardmill.tables import Table


def chosen_steps(table: Table[Step], entries: Sequence[str], of_flags: Sequence[Step] = ()) -> list[Step]:
    """The steps that flags such as --dedup add come last, unless --steps has placed the same step."""
    steps: list[Step] = []
    for entry in entries:
        try:
            steps += _step_of(table, entry).settled(steps)
        except ValueError as error:
            raise InputError(f"--steps {entry}: {error}.") from None
    return with_flags(steps, of_flags)


def with_flags(steps: Sequence[Step], of_flags: Sequence[Step]) -> list[Step]:
    return [*steps, *(each for each in of_flags if each not in steps)]


def _step_of(table: Table[Step], entry: str) -> Step:
    name, *words = _split(entry, ",")
    cls = _class_of(table, name)
    known, types = {key_of(each): each for each in fields(cls)}, get_type_hints(cls, include_extras=True)
    settings: dict[str, Any] = {}
    for key, has_value, text in (word.partition("=") for word in words):
        if key not in known or not has_value or known[key].name in settings:
            takes = f"It takes each of these once, as KEY=VALUE: {', '.join(known)}." if known else "It takes none."
            takes += "" if has_value else " Put + between the items of a list."
            raise InputError(f"--steps {entry}: `{key}` is not a setting of {name}. {takes}")
        try:
            settings[known[key].name] = _parsed(text, types[known[key].name])
        except ValidationError as error:
            raise InputError(f"--steps {entry}: {key}: {error.errors()[0]['msg']}.") from None
    for key, declared in known.items():
        if declared.name not in settings and declared.default is MISSING and declared.default_factory is MISSING:
            raise InputError(f"--steps {entry}: this step needs a value for `{key}`, as in {name},{key}=VALUE.")
    return cls(**settings)


def key_of(setting: Field[Any]) -> str:
    """Its name in --steps, which may be one that a field cannot have, such as `keep`."""
    return str(setting.metadata.get("key", setting.name))


def _split(text: str, separator: str) -> list[str]:
    """Not where a backslash comes before the separator."""
    return re.findall(rf"(?:^|[{separator}])((?:\\.|[^{separator}])*)", text, re.DOTALL)


def _parsed(text: str, kind: Any) -> Any:
    items = [re.sub(r"\\([,+\\])", r"\1", item) for item in _split(text, "+")]
    value = items if get_origin(kind) in (list, tuple, set, frozenset) else "+".join(items)
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(value)


def _class_of(table: Table[Step], name: str) -> type[Step]:
    if name in table.built_in:
        return table.load(name)
    if ":" not in name and name not in table.names:
        raise InputError(
            f"--steps: there is no step `{name}`. Choose from {', '.join(table.names)}, or give module:Name."
        )
    try:
        # A step of another package is loaded like the user's own, so that its measures are not used after an edit.
        return step_class(UserCode.named(name if ":" in name else table.place_of(name)))
    except USER_ERRORS as error:
        raise InputError(f"--steps {name} cannot be loaded: {explained(error)}.") from None
