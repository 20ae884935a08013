"""report.html."""

from collections.abc import Sequence
from html import escape
from typing import Any

from shardmill.report.plots import Plot
from shardmill.report.summary import Summary, as_text


def as_html(summary: Summary, plots: Sequence[Plot], record: dict[str, Any]) -> bytes:
    return f"<pre>{escape(as_text(summary))}</pre>".encode()
