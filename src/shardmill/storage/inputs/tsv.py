"""Two tab-separated columns, as scripts and spreadsheets write them."""

import csv
import io
import locale
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Texts
from shardmill.storage import files
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.lines import Lines, stripped
from shardmill.storage.inputs.sources import MAX_LINE_BYTES, Source, as_text, converted

_EVIDENCE_BYTES = 1 << 20
_TITLE_LINES = 5
_QUOTED = rb'"(?:[^"]++|"")*+"'
# A cell and what ends it. A quoted one may hold tabs and line breaks.
_CELL = re.compile(rb"(" + _QUOTED + rb'|[^"\t\n]*?)(\t|\r?\n|\Z)')
_ROLE = r"(source|target|src|tgt|trg|sentence|text|translation|original|input|output|lang(uage)?)"
# As in source_text, sentence1 or text.en.
_HEADING = re.compile(rf"{_ROLE}([ ._-]?({_ROLE}|\d)|[._-]\w+)?|english|en", re.IGNORECASE)
_LANGUAGE_TAG = re.compile(r"[a-z]{2,3}[-_][A-Z][A-Za-z]{1,3}")


def is_header(cells: Sequence[str]) -> bool:
    """Whether these cells of a first row are all usual names of columns: a role, or a language."""
    names = [cell.strip(' "\r\n') for cell in cells]
    return len(set(names)) == len(names) > 0 and all(
        _HEADING.fullmatch(name) or _LANGUAGE_TAG.fullmatch(name) or name.lower() in locale.locale_alias
        for name in names
    )


def without_header(source: Source) -> Source:
    """For a file of pairs whose columns the user has not named."""
    start = source.start
    # A title, or an empty row, may stand above the header.
    for line in range(1, _TITLE_LINES + 2):  # noqa: B007
        stop = source.line_end(start)
        cells = source.read(start, stop).decode(errors="replace").split("\t")
        if len(cells := [cell.strip() for cell in cells if cell.strip()]) > 1 or stop >= source.stop:
            break
        start = stop
    if len(cells) != 2 or not all(re.fullmatch(r"[\w. -]{2,30}", cell) for cell in cells):
        return source
    is_two_words = not any(" " in cell for cell in cells)
    if is_header(cells) or (is_two_words and "English" in cells and all(map(str.istitle, cells))):
        return replace(source, start=stop, lines_before=source.lines_before + line)
    if is_two_words and any(map(_HEADING.fullmatch, cells)):
        raise InputError(
            f"{source.name}, line {line} ({', '.join(cells)}) may be a header or a pair. If it is a header, pass "
            f"--columns {' '.join(cells)}. If it is a pair, pass --columns 1 2. With --sources, write NAME=A,B."
        )
    return source


def is_quoted(source: Source) -> bool:
    """Whether quotation marks are a spreadsheet's, and not the text's.

    A plain sentence may also be in quotation marks. So a file counts as quoted only if it has no stray quotation
    mark, and either every cell is quoted, a cell has doubled quotation marks, or a quoted cell holds a tab or a line
    break that unquoted columns could not explain.
    """
    stop = min(source.stop, source.line_end(source.start + _EVIDENCE_BYTES))
    head = source.read(source.start, stop)
    if b'"' not in head:
        return False
    # The evidence may end inside a cell.
    rows = _rows(head) or (stop < source.stop and _rows(head + b'"')) or []
    cells = [cell for row in rows for cell in row if cell]
    quoted = [cell[1:-1] for cell in cells if cell.startswith(b'"')]
    # A speech that runs over several plain rows has both kinds of break.
    broken = any(len(row) > 1 and (b"\t" in cell) != (b"\n" in cell) for row in rows for cell in row)
    return len(quoted) == len(cells) > 2 or any(b'""' in cell for cell in quoted) or broken


def _rows(data: bytes) -> list[list[bytes]]:
    """The cells, with their quotes. Empty if a mark is stray."""
    rows: list[list[bytes]] = [[]]
    position = 0
    while cell := _CELL.match(data, position):
        rows[-1].append(cell[1])
        if not cell[2]:
            return rows
        if cell[2] != b"\t":
            rows.append([])
        position = cell.end()
    return []


def unquoted(source: Source, cache: Cache) -> Source:
    def unquote(target: Path) -> None:
        # The module's own limit on a cell is 128 kB.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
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
    tabs = np.append(np.flatnonzero(np.frombuffer(texts.data, np.uint8) == ord("\t")), [len(texts.data)] * 2)
    first_tab = np.searchsorted(tabs, texts.starts)
    middle, end = np.minimum(tabs[first_tab], texts.stops), np.minimum(tabs[first_tab + 1], texts.stops)
    has_one_column = (middle == texts.stops) & (stripped(texts).lengths > 0)
    has_extra_columns = stripped(Texts(texts.data, end, texts.stops)).lengths > 0
    bad_rows = np.flatnonzero(has_one_column | has_extra_columns)
    if len(bad_rows):
        row = int(bad_rows[0])
        columns = texts.data.count(b"\t", texts.starts[row], texts.stops[row]) + 1
        raise InputError(
            f"{lines.where(row)}: expected 2 tab-separated columns, found {columns}. "
            "Each line must be a source sentence, one tab, and its target. To choose among columns, pass --columns. "
            "To drop such lines, pass --on_error skip."
        )
    if column == 0:
        return Texts(texts.data, texts.starts, middle)
    return Texts(texts.data, np.minimum(middle + 1, end), end)
