"""Writes what is generated from the declarations: the pages of options and of parts, and the typed keywords.

`make docs` runs this in the repository's root.
"""

import dataclasses
import inspect
import json
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from shardmill.options import FLOWS
from shardmill.options.atoms import PythonLiteral
from shardmill.options.declare import Location, Locations, Option, Switch, by_group, declared
from shardmill.options.filters import Function
from shardmill.options.flags import default_as_typed, value_name
from shardmill.steps.base import Step
from shardmill.steps.choosing import key_of
from shardmill.tables import Table

_OPTIONS_HEAD = """# Options

`make docs` generates this page from the declarations in `src/shardmill/options/`.

Each option has the same name as a flag, a YAML key, a Python keyword argument and a field in Prefect's run form.
Flags and YAML keys may be written with `_` or `-`. Turn a boolean flag off with `--no-NAME` or `--NAME false`.
A path may be an fsspec URL; `s3://` needs the `s3` extra. Relative paths, including those in a YAML file, are relative
to the working folder. [Parts](parts.md) describes each reader, step and format.
"""
_PARTS_HEAD = """# Readers, steps and formats

`make docs` generates this page from the tables of parts. [Architecture](architecture.md) says how to add your own.
"""
_KEYWORDS_HEAD = '''"""Each flow's options as keywords, for editors and type checkers. `make docs` generates this file.

No key is required, because a `config` file may supply it. None counts as not given.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

Location = str | PathLike[str]
'''
_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
# What the validators of these types accept, which is more than they store.
_ACCEPTED = [
    (Location, "Location"),
    (Locations, "Location | Sequence[Location]"),
    (Function, "str | Callable[..., Any]"),
    (PythonLiteral, "Location | dict[Any, Any] | list[Any]"),
]


def options_page() -> str:
    sections = [_OPTIONS_HEAD]
    for flows, options in _options_by_flows().items():
        name = "Every flow" if len(flows) == len(FLOWS) else " and ".join(flows)
        purpose = f"\n\n{inspect.getdoc(FLOWS[name])}" if name in FLOWS else ""
        for title, members in by_group(options).items():
            heading = f"### {name}: {title.lower()}" if title else f"## {name}{purpose}"
            sections.append(f"{heading}\n{_table(['option', 'value', 'default', 'meaning'], map(_row, members))}")
    return "\n".join(sections)


def _options_by_flows() -> dict[tuple[str, ...], list[Option]]:
    """Each option once, under the flows that declare it alike. The most widely shared come first."""
    of_flow = {name: declared(cls) for name, cls in FLOWS.items()}
    shared: dict[tuple[str, ...], dict[str, Option]] = {}
    for option in (each for options in of_flow.values() for each in options.values()):
        flows = tuple(name for name, options in of_flow.items() if options.get(option.name) == option)
        shared.setdefault(flows, {})[option.name] = option
    return {flows: list(shared[flows].values()) for flows in sorted(shared, key=len, reverse=True)}


def _row(option: Option) -> list[str]:
    flag = f"`--{option.name}`" + (f", `-{option.short}`" if option.short else "")
    bounds = "".join(f", {_SIGNS[kind]} {limit}" for kind, limit in option.bounds.items())
    value = value_name(option).replace("|", ", ") + "..." * option.is_list + bounds
    shown = default_as_typed(option)
    return [flag, value, "required" if option.required else f"`{shown}`" if shown else "", option.help]


def _table(heading: list[str], rows: Iterable[list[str]]) -> str:
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (heading, ["---"] * len(heading), *rows))
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n" + "\n".join(lines) + "\n" if len(lines) > 2 else ""


def parts_page() -> str:
    sections, described = [_PARTS_HEAD], set[str]()
    for table in _tables():
        repeated = [name for name, place in table.built_in.items() if place in described]
        described.update(table.built_in.values())
        new = (name for name in table.built_in if name not in repeated)
        rows = [[f"`{name}`", table.summary(name), _settings(table.load(name))] for name in new]
        also = f"\nAs above: {', '.join(f'`{name}`' for name in repeated)}.\n" if repeated else ""
        columns = 3 if any(settings for _, _, settings in rows) else 2
        body = _table(["name", "what it is", "settings"][:columns], (row[:columns] for row in rows))
        title = table.group.removeprefix("shardmill.").replace("_", " ").capitalize()
        sections.append(f"## {title}\n{body}{also}")
    return "\n".join(sections)


def _tables() -> Iterator[Table[Any]]:
    root = Path(__file__).parent
    for path in (
        path for kind in ("readers", "steps", "formats") for path in sorted(root.glob(f"{kind}/**/__init__.py"))
    ):
        package = import_module(".".join(path.parent.relative_to(root.parent).parts))
        yield from [value for value in vars(package).values() if isinstance(value, Table)]


def _settings(part: type) -> str:
    settings = dataclasses.fields(part) if issubclass(part, Step) else ()
    return ", ".join(f"`{key_of(each)}={_setting(each.default)}`".replace("=`", "`") for each in settings)


def _setting(default: object) -> str:
    if isinstance(default, tuple):
        return "+".join(map(str, default))
    return "" if default in (dataclasses.MISSING, None) else str(default)


def keywords_source() -> str:
    classes, shared = [_KEYWORDS_HEAD], _options_by_flows()
    names = {flows: "Common" if len(flows) == len(FLOWS) else "And".join(map(str.title, flows)) for flows in shared}
    for flows, options in shared.items():
        hints = get_type_hints(FLOWS[flows[0]], include_extras=True)
        keys = [f"{each.name}: {_accepted_type(each, hints[each.name])} | None" for each in options]
        bases = [f"{names[wider]}Keywords" for wider in reversed(shared) if set(flows) < set(wider)]
        heading = f"class {names[flows]}Keywords({', '.join(bases) or 'TypedDict'}, total=False):"
        classes.append("\n    ".join([heading, *keys, *["wait_for: Any"] * (not bases)]) + "\n")
    return "\n\n".join(classes)


def _accepted_type(option: Option, hint: Any) -> str:
    if option.type == Switch:
        return 'bool | Literal["auto"]'
    if option.choices:
        names = (*option.parts.also, *option.parts.table.built_in) if option.parts else option.choices
        one = f"Literal{json.dumps(names)}"
        return f"{one} | Sequence[{one}]" if option.is_list else one
    if option.name == "shard_size":
        return "str | int"
    plain = "Sequence[str]" if option.is_list else option.type.__name__
    return next(
        (
            accepted
            for declared_as, accepted in _ACCEPTED
            if hint in (declared_as, Annotated[declared_as, option.parts])
        ),
        plain,
    )


GENERATED = {
    "docs/options.md": options_page,
    "docs/parts.md": parts_page,
    "src/shardmill/options/keywords.py": keywords_source,
}

if __name__ == "__main__":
    for path, generate in GENERATED.items():
        Path(path).write_text(generate(), "utf-8")
