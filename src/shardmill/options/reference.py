"""Prints the options page: `python -m shardmill.options.reference > docs/options.md`."""

import inspect
from collections.abc import Iterable

from shardmill.options import FLOWS
from shardmill.options.common import CommonOptions
from shardmill.options.declare import Option, by_group, declared
from shardmill.options.flags import default_as_typed, value_name

_INTRODUCTION = """# Options

`make docs` generates this page from the declarations in `src/shardmill/options/`.

Each option has the same name as a flag, a YAML key, a Python keyword argument and a field in Prefect's run form.
Flags and YAML keys may be written with `_` or `-`. Turn a boolean flag off with `--no-NAME` or `--NAME false`.
A path may be an fsspec URL; `s3://` needs the `s3` extra. Relative paths, including those in a YAML file, are relative
to the working folder.
"""
_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def page() -> str:
    common = declared(CommonOptions)
    sections = [_INTRODUCTION, f"## Every flow\n\n{_table(common.values())}"]
    first_flow_with: dict[str, str] = {}
    for name, cls in FLOWS.items():
        flow_options = [option for option in declared(cls).values() if option != common.get(option.name)]
        for title, members in by_group(flow_options).items():
            heading = f"### {name}: {title.lower()}" if title else f"## {name}\n\n{inspect.getdoc(cls)}"
            first = first_flow_with.setdefault(table := _table(members), name)
            sections.append(f"{heading}\n\n" + (table if first == name else f"The same as for `{first}`.\n"))
    return "\n".join(sections)


def _table(options: Iterable[Option]) -> str:
    rows = ["| option | value | default | meaning |", "| --- | --- | --- | --- |"]
    for option in options:
        flag = f"`--{option.name}`" + (f", `-{option.short}`" if option.short else "")
        bounds = "".join(f", {_SIGNS[kind]} {limit}" for kind, limit in option.bounds.items())
        ellipsis = "..." if option.is_list else ""
        value = value_name(option).replace("|", ", ") + ellipsis + bounds
        shown = default_as_typed(option)
        default = "required" if option.required else f"`{shown}`" if shown else ""
        rows.append(f"| {flag} | {value} | {default} | {option.help} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    print(page(), end="")
