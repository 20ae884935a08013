"""The report: report.html, which needs no other file, no network and no script, and Markdown for Prefect's UI."""

import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from shardmill.errors import printable
from shardmill.options.common import CommonOptions
from shardmill.options.declare import declared
from shardmill.report.drops import Drop
from shardmill.report.figures import draw
from shardmill.report.plots import Plot
from shardmill.report.review import Threshold
from shardmill.report.summary import (
    Cells,
    Summary,
    headline_of,
    location,
    other_details,
    other_warnings,
    rows,
    shown,
    sources_table,
    with_symbols,
)
from shardmill.storage.publishing.manifest import RunDescription

if TYPE_CHECKING:
    from jinja2 import Template

_FLAG = re.compile(r"(?<!\S)(--\w+)")


def as_html(
    summary: Summary,
    plots: Sequence[Plot],
    record: RunDescription,
    kind: type[CommonOptions],
    drops: Sequence[Drop] = (),
    name_prefix: str = "",
    funnel: Sequence[Plot] = (),
    thresholds: Sequence[Threshold] = (),
) -> bytes:
    """`record` is the manifest, less its files. `name_prefix` stands before the name of each file in its folder."""
    defaults = {name: option.default for name, option in declared(kind).items()}
    options = record["options"]
    details = with_symbols(other_details(summary))
    page = _template().render(
        summary,
        headline=headline_of(summary),
        warnings=other_warnings(summary),
        sources=sources_table(summary["details"]),
        scope={name: details.pop(name) for name in ("checked", "not_checked") if name in details},
        details=details,
        drops=drops,
        name_prefix=name_prefix,
        funnel=list(map(draw, funnel)),
        thresholds=[(each, draw(each.plot)) for each in thresholds],
        figures=list(map(draw, plots)),
        flow=record["flow"],
        created=record["created"].replace("T", " ").replace("+00:00", " UTC"),
        chosen={name: _as_given(value) for name, value in options.items() if value != defaults[name]},
        defaults={name: _as_given(value) for name, value in options.items() if value == defaults[name]},
        versions=record["versions"],
    )
    return printable(page).encode()


@cache
def _template() -> "Template":
    # Workers import this module too, and draw nothing.
    from jinja2 import Environment, StrictUndefined

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"shown": shown, "words": lambda name: str(name).replace("_", " "), "share": _share}
    environment.filters["split_at_flags"] = _FLAG.split
    return environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))


def _share(count: int, whole: int) -> str:
    """Never 0% or 100%, unless it is so."""
    percent = 100 * count / max(1, whole)
    return "under 0.1%" if 0 < percent < 0.1 else "over 99.9%" if 99.9 < percent < 100 else f"{percent:.3g}%"


def _as_given(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(str, value)) or "–"
    return str(value).lower() if isinstance(value, bool) else str(value) or "–"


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


def _table(table: Cells) -> list[str]:
    if not table:
        return []
    heading, *body = table
    return [_row(heading), "| --- |" + " ---: |" * (len(heading) - 1), *map(_row, body)]


def _image(plot: Plot) -> str:
    return f"![{_plain(plot.title)}](data:image/svg+xml;base64,{b64encode(draw(plot).as_file()).decode()})"


def _plain(text: str) -> str:
    """A character reference is text in every dialect, so data can form no markup and no link."""
    return re.sub(r"[\n&<>\[\]\\`*_~|#!:@$]|(?<=www)\.", lambda found: f"&#{ord(found[0])};", printable(text))
