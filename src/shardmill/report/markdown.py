"""The summary and the plots as Markdown, for Prefect's UI."""

import re
from base64 import b64encode
from collections.abc import Sequence

from shardmill.errors import printable
from shardmill.report.figures import figure_of
from shardmill.report.plots import Plot
from shardmill.report.sources import Table, sources_table
from shardmill.report.summary import Summary, headline_of, location, other_warnings, rows


def as_markdown(summary: Summary, plots: Sequence[Plot] = ()) -> str:
    heading = [f"| output | {_plain(location(summary))} |", "| --- | --- |"]
    sections = {
        "Findings": [f"- {_plain(finding)}" for finding in summary["findings"]],
        "Warnings": [f"- {_plain(warning)}" for warning in other_warnings(summary)],
        "Summary": heading + list(map(_row, rows(summary, with_sources=False))),
        "Sources": _table(sources_table(summary["details"])),
        "Plots": list(map(_image, plots)),
    }
    filled = ["\n".join([f"### {name}", *lines]) for name, lines in sections.items() if lines]
    return "\n\n".join([f"## {headline_of(summary).text}", *filled])


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_plain, cells))} |"


def _table(table: Table) -> list[str]:
    if not table:
        return []
    heading, *body = table
    return [_row(heading), "| --- |" + " ---: |" * (len(heading) - 1), *map(_row, body)]


def _image(plot: Plot) -> str:
    figure = figure_of(plot)
    data = b64encode(figure.drawing.as_file(figure.title, figure.note)).decode()
    return f"![{_plain(figure.title)}](data:image/svg+xml;base64,{data})"


def _plain(text: str) -> str:
    """A character reference is text in every dialect, so data can form no markup and no link."""
    return re.sub(r"[\n&<>\[\]\\`*_~|#!:@$]|(?<=www)\.", lambda found: f"&#{ord(found[0])};", printable(text))
