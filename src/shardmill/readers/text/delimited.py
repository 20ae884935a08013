"""CSV and TSV. A file's first rows show its layout: delimiter, quoting, header and columns.

TSV without quoting is read where it lies. Anywhere else a cell may hold a line break, so the file is copied first.
"""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import ClassVar

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Texts
from shardmill.readers.text.base import (
    BrokenRecord,
    Faults,
    Keys,
    Opened,
    Reader,
    TextBatch,
    column_index,
    decoded,
    parsed_lines,
    some_names,
)
from shardmill.readers.text.cells import (
    NO_DELIMITER,
    Columns,
    Dialect,
    has_spreadsheet_quotes,
    head_of,
    is_header,
    rows_of,
    without_header,
    without_quotes,
)
from shardmill.readers.text.plain import valid_lines
from shardmill.readers.text.records import Numbered, RecordReader
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.lines import stripped
from shardmill.storage.inputs.shards import Shard
from shardmill.storage.inputs.sources import Source

_SAMPLE_ROWS = 50
_DELIMITERS = "\t,;|"

Row = tuple[int, list[str]]


class Csv(RecordReader):
    """A table with a spreadsheet's quoting. Its delimiter may also be a semicolon, a tab or `|`."""

    suffixes: ClassVar[tuple[str, ...]] = ("csv",)
    usual_delimiter: ClassVar[str] = ","

    def recognises(self, source: Source) -> bool:
        """Sentences have commas too, so only the name tells CSV. Among them, a tab in the first line overrules it."""
        if not super().recognises(source) or self.keys.holds in ("document", "conversation"):
            return super().recognises(source)
        return b"\t" not in head_of(source).strip().partition(b"\n")[0]

    def format_of(self, source: Source) -> str:
        return "CSV (judging by its name)"

    def top_fields(self, source: Source) -> list[str]:
        sample = head_of(source)
        delimiters = dict.fromkeys(self.usual_delimiter + _DELIMITERS)
        # Only the header is wanted, and telling a dialect properly may take a pass over the file.
        rows = (
            row for each in delimiters for _, row in _first_rows(sample.lstrip().partition(b"\n")[0], Dialect(each))
        )
        return [name.strip() for name in max(rows, key=len, default=[])]

    def open(self, source: Source, cache: Cache) -> Opened:
        if self.keys.holds == "conversation":
            (first, *others), header = self.keys.names, self.top_fields(source)
            keys = replace(self.keys, names=(first, *(name for name in others if _places(name, header))))
            layout = _layout_of(source, keys, self.usual_delimiter)
            return self.copied(source, cache, self.unit, partial(layout.records, source, keys))
        layout = _layout_of(source, self.keys, self.usual_delimiter)
        if layout.dialect.is_quoted or self.keys.with_fields:
            opened = self.copied(source, cache, self.unit, partial(layout.records, source, self.keys))
        else:
            opened = Opened(layout.below_header(source), _TabSeparated(self.keys, layout.columns))
        return replace(opened, warnings={"header": layout.warning} if layout.warning else {})


class Tsv(Csv):
    """A table of tab-separated cells."""

    suffixes = ("tsv",)
    usual_delimiter = "\t"
    knows_its_columns = True

    def recognises(self, source: Source) -> bool:
        """It takes every file of pairs that no other reader does."""
        return self.keys.holds == "pair" or (
            self.keys.holds in ("document", "conversation") and super().recognises(source)
        )

    def open(self, source: Source, cache: Cache) -> Opened:
        if self.keys.names:
            return super().open(source, cache)
        table, warnings = without_quotes(source, cache)
        if (body := without_header(table)) != table:
            warnings["header"] = f"{source.name} has a header. It and any title above it were not read."
        return Opened(body, _TwoColumns(self.keys), warnings=warnings)


@dataclass(frozen=True)
class _TabSeparated(Reader):
    """Chosen columns of a table in which each row is a line."""

    columns: Columns

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        return TextBatch.of(parsed_lines(shard, faults, self._texts), len(self.columns.indexes))

    def _texts(self, line: bytes) -> list[bytes] | None:
        text = decoded(line).removesuffix("\r")
        return [cell.encode() for cell in self.columns.of(text.split("\t"))] if text.strip(" ") else None


class _TwoColumns(Reader):
    """A source, a tab and a target, found by array. A blank line is an empty pair, and further cells must be empty."""

    def read(self, shard: Shard, faults: Faults) -> TextBatch:
        batch = valid_lines(shard, faults)
        lines, data = batch.texts, batch.texts.data
        tabs = np.append(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\t")), [len(data)] * 2)
        first_tab = np.searchsorted(tabs, lines.starts)
        middle, end = np.minimum(tabs[first_tab], lines.stops), np.minimum(tabs[first_tab + 1], lines.stops)
        has_one_column = (middle == lines.stops) & (stripped(lines).lengths > 0)
        is_broken = has_one_column | (stripped(Texts(data, end, lines.stops)).lengths > 0)
        for row, line in zip(batch.rows[is_broken].tolist(), lines.take(is_broken).as_bytes(), strict=True):
            columns = line.count(b"\t") + 1
            cause = (
                f"expected 2 tab-separated columns, found {columns}. Each line must be a source sentence, one tab, "
                "and its target. To choose among columns, pass --columns. To drop such lines, pass --on_error skip."
            )
            faults.add(row, BrokenRecord("malformed", cause))
        pairs = batch.with_texts(Texts(data, lines.starts, middle), Texts(data, np.minimum(middle + 1, end), end))
        return pairs.take(~is_broken) if is_broken.any() else pairs


@dataclass(frozen=True)
class _Layout:
    dialect: Dialect
    columns: Columns
    # The line where the header starts, or 0.
    header_line: int = 0
    warning: str = ""

    def records(self, source: Source, keys: Keys) -> Iterator[Numbered]:
        others: dict[int, str] = {}
        with source.stream() as stream:
            for line, cells in rows_of(stream, self.dialect, width=self.columns.width):
                if line == self.header_line and keys.with_fields and isinstance(cells, list):
                    others = {at: name for at, name in enumerate(cells) if name and at not in self.columns.indexes}
                if line <= self.header_line:
                    continue
                try:
                    if isinstance(cells, BrokenRecord):
                        raise cells
                    wanted: Iterable[tuple[str, str]] = zip(keys.names, self.columns.of(cells), strict=True)
                    if others:
                        wanted = [*((name, cells[at]) for at, name in others.items() if at < len(cells)), *wanted]
                    yield line, {name: decoded(cell.encode(errors="surrogateescape")) for name, cell in wanted}
                except BrokenRecord as fault:
                    yield line, fault

    def below_header(self, source: Source) -> Source:
        """For a table without quoting, where a row is a line."""
        start = source.start
        for _ in range(self.header_line):
            start = source.line_end(start)
        return replace(source, start=start, lines_before=self.header_line)


def _layout_of(source: Source, keys: Keys, usual_delimiter: str) -> _Layout:
    """A table has a header if a key is a name, or if the numbered cells of its first row are usual headings."""
    sample = head_of(source)
    dialects = [_dialect(source, sample, delimiter) for delimiter in dict.fromkeys(usual_delimiter + _DELIMITERS)]
    readings = [(dialect, _first_rows(sample, dialect)) for dialect in dialects]
    # Tabs are rare in text, so a TSV file that has them needs no comparison with the commas of its sentences.
    if usual_delimiter != "\t" or not _evenness(readings[0][1]):
        readings.sort(key=lambda reading: -_evenness(reading[1]))
    one_column = dialects[0] if usual_delimiter == "\t" else Dialect(NO_DELIMITER)
    if all(column_index(name) is not None for name in keys.names):
        dialect, rows = readings[0]
        # A delimiter that the file's name does not suggest must split the first row too.
        is_by_chance = dialect.delimiter != usual_delimiter and any(len(cells) == 1 for _, cells in rows[:1])
        if keys.names == ("1",) and is_by_chance:
            dialect, rows = one_column, _first_rows(sample, one_column)
        return _by_numbers(source, keys, dialect, rows)
    for dialect, rows in readings:
        if table := _by_header(source, keys, dialect, rows):
            # Whatever splits the rows under a header of one column is part of their text.
            return replace(table, dialect=one_column) if table.columns.width == 1 else table
    first_row = next((cells for _, cells in readings[0][1]), [])
    missing = next((name for name in keys.names if not _places(name, first_row)), keys.names[0])
    raise InputError(
        f"{source.name} has no column `{missing}`. Its first row is: {some_names(first_row)}. "
        f"Give {keys.flag} column names from the header or, if there is no header, column numbers counted from 1."
    )


def _dialect(source: Source, sample: bytes, delimiter: str) -> Dialect:
    first, *others = sample.lstrip().partition(b"\n")[0].split(delimiter.encode())
    if delimiter == "\t":
        return Dialect(delimiter, is_quoted=b"\t" in sample and has_spreadsheet_quotes(source))
    return Dialect(delimiter, is_spaced=bool(first and others) and all(cell.startswith(b" ") for cell in others))


def _first_rows(sample: bytes, dialect: Dialect) -> list[Row]:
    rows = islice(rows_of(io.BytesIO(sample), dialect), _SAMPLE_ROWS)
    return [(line, cells) for line, cells in rows if isinstance(cells, list)]


def _evenness(rows: list[Row]) -> int:
    """How many rows agree on a width of two or more."""
    return max(Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)


def _by_numbers(source: Source, keys: Keys, dialect: Dialect, rows: list[Row]) -> _Layout:
    indexes = tuple(int(name) - 1 for name in keys.names)
    widths = Counter(len(cells) for _, cells in rows)
    if widths and max(widths) <= max(indexes):
        raise InputError(f"{source.name} has no column {max(indexes) + 1}: it has {max(widths)}. See {keys.flag}.")
    width = widths.most_common(1)[0][0] if widths and dialect.delimiter != "\t" else 0
    first = [cells[index].strip() for _, cells in rows[:1] for index in indexes if index < len(cells)]
    if not is_header(first):
        return _Layout(dialect, Columns(indexes, width))
    warning = f"The first row of {source.name} ({some_names(first)}) was taken for a header, and not read as data."
    return _Layout(dialect, Columns(indexes, width), rows[0][0], warning)


def _by_header(source: Source, keys: Keys, dialect: Dialect, rows: list[Row]) -> _Layout | None:
    for number, (line, cells) in enumerate(rows):
        places = [_places(name, cells) for name in keys.names]
        # Under a wrong delimiter, a row may hold the name by chance.
        if not all(places) or (number and len(cells) == 1 and _evenness(rows)):
            continue
        for name, found in zip(keys.names, places, strict=True):
            if len(found) > 1:
                raise InputError(f"{source.name}, line {line}: {len(found)} columns are called `{name}`. Rename one.")
        # R quotes names and text but not numbers, which the rows alone do not tell from quotations.
        if any(cells[index].startswith('"') for [index] in places):
            dialect = replace(dialect, is_quoted=True)
        warning = f"{source.name} has its header on line {line}. The rows above it were not read." if number else ""
        return _Layout(dialect, Columns(tuple(index for [index] in places), len(cells)), line, warning)
    return None


def _places(name: str, header: list[str]) -> list[int]:
    if (index := column_index(name)) is not None:
        return [index] if index < len(header) else []
    exact = [place for place, cell in enumerate(header) if cell == name]
    return exact or [place for place, cell in enumerate(header) if cell.strip(' "').casefold() == name.casefold()]
