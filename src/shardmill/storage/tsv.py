"""Two tab-separated columns, as scripts and spreadsheets write them."""

import csv
import io
import re
from pathlib import Path

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Texts
from shardmill.storage import files
from shardmill.storage.cache import Cache
from shardmill.storage.lines import Lines, stripped
from shardmill.storage.sources import Source, as_text, converted

_EVIDENCE_BYTES = 1 << 20
_QUOTED = re.compile(rb'"[^"]*(?:""[^"]*)*"')


def is_quoted(source: Source) -> bool:
    """Whether quotation marks are a spreadsheet's, and not the text's.

    A sentence may well stand in quotation marks. So it takes every field being quoted, or doubled
    marks inside a field with no stray mark anywhere.
    """
    head = source.read(source.start, min(source.stop, source.line_end(source.start + _EVIDENCE_BYTES)))
    fields = [field for field in re.split(rb"\t|\r?\n", head) if field]
    marked = [field for field in fields if b'"' in field]
    if not all(map(_QUOTED.fullmatch, marked)):
        return False
    return len(marked) == len(fields) > 2 or any(b'""' in field[1:-1] for field in marked)


def unquoted(source: Source, cache: Cache) -> Source:
    def unquote(target: Path) -> None:
        # Latin-1 carries any byte through, so that bad UTF-8 is reported later like any other.
        with files.open_stream(source.url) as raw, target.open("w", encoding="latin-1", newline="") as plain:
            raw.seek(source.start)
            rows = csv.reader(io.TextIOWrapper(raw, "latin-1", newline=""), "excel-tab", strict=True)
            try:
                plain.writelines("\t".join(re.sub("[\t\r\n]+", " ", cell) for cell in row) + "\n" for row in rows)
            except csv.Error as error:
                raise InputError(f"{source.name}, line {rows.line_num}: its quoting is broken ({error}).") from None

    return as_text(converted(source, cache, "unquote", unquote), "utf-8", cache)


def tsv_column(lines: Lines, column: int) -> Texts:
    """One of two tab-separated columns. A blank line is two empty ones, and further ones must be empty."""
    texts = lines.texts
    tabs = np.append(np.flatnonzero(np.frombuffer(texts.data, np.uint8) == 9), [len(texts.data)] * 2)
    first_tab = np.searchsorted(tabs, texts.starts)
    middle, end = np.minimum(tabs[first_tab], texts.stops), np.minimum(tabs[first_tab + 1], texts.stops)
    has_one = (middle == texts.stops) & (stripped(texts).lengths > 0)
    has_more = stripped(Texts(texts.data, end, texts.stops)).lengths > 0
    for row in np.flatnonzero(has_one | has_more)[:1].tolist():
        columns = texts.data.count(b"\t", texts.starts[row], texts.stops[row]) + 1
        raise InputError(
            f"{lines.where(row)}: expected 2 tab-separated columns, found {columns}. "
            "Each line must be a source sentence, one tab, and its target."
        )
    if column == 0:
        return Texts(texts.data, texts.starts, middle)
    return Texts(texts.data, np.minimum(middle + 1, end), end)
