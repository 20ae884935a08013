"""The summary as Markdown, for Prefect's UI."""

import re

from shardmill.errors import printable
from shardmill.report.summary import Summary, rows


def as_markdown(summary: Summary) -> str:
    warnings = [f"- {_plain(warning)}" for warning in summary["warnings"]]
    table = [f"| {_plain(name)} | {_plain(value)} |" for name, value in rows(summary)]
    heading = [f"| output | {_plain(summary['output'] or '.')} |", "| --- | --- |"]
    return "\n".join([*["### Warnings", *warnings, ""] * bool(warnings), "### Summary", *heading, *table])


def _plain(text: str) -> str:
    """A character reference is text in every dialect, so data can form no markup and no link."""
    return re.sub(r"[\n&<>\[\]\\`*_~|#!:@$]|(?<=www)\.", lambda found: f"&#{ord(found[0])};", printable(text))
