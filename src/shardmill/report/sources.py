"""The sources of a mixture as a table, for the terminal, the page and Prefect's UI alike."""

from collections.abc import Mapping
from typing import Any

Table = list[list[str]]

_FORMATS = {"records": ",", "tokens": ",", "share": ".1%", "passes": ",.2f"}


def sources_table(details: Mapping[str, Any]) -> Table:
    """A heading, and a row per source. Empty if the run mixed nothing."""
    try:
        rows = [
            [name, *(format(source[column], style) for column, style in _FORMATS.items())]
            for name, source in details["sources"].items()
        ]
    except (KeyError, AttributeError, TypeError, ValueError):
        # A flow of the user's own may mean something else by `sources`.
        return []
    return [["name", *_FORMATS], *rows] if rows else []


def aligned(table: Table) -> str:
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in table)
