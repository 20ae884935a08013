"""The layout of a CSV or TSV file, as its first rows show it: delimiter, quoting, header and columns."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.inputs import tsv
from shardmill.storage.inputs.cells import NO_DELIMITER, Columns, Dialect, rows_of, wanted_cells
from shardmill.storage.inputs.extracts import Numbered
from shardmill.storage.inputs.keys import Keys, column_index, some_names
from shardmill.storage.inputs.sources import Source

_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 50
_DELIMITERS = "\t,;|"

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    columns: Columns
    # The line where the header starts, or 0.
    header_line: int
    warnings: list[str]

    def records(self, source: Source) -> Iterator[Numbered]:
        with files.open_stream(source.url) as stream:
            stream.seek(source.start)
            rows = (row for row in rows_of(stream, self.dialect, width=self.columns.width) if row[0] > self.header_line)
            yield from wanted_cells(rows, self.columns)

    def below_header(self, source: Source) -> Source:
        """For a table without quoting, where a row is a line."""
        start = source.start
        for _ in range(self.header_line):
            start = source.line_end(start)
        return replace(source, start=start, lines_before=self.header_line)


def table_of(source: Source, keys: Keys, usual_delimiter: str) -> Table:
    """A table has a header if a key is a name, or if the numbered cells of its first row are usual headings."""
    sample = source.read(source.start, min(source.stop, source.line_end(source.start + _SAMPLE_BYTES)))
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
        return Dialect(delimiter, is_quoted=b"\t" in sample and tsv.is_quoted(source))
    return Dialect(delimiter, is_spaced=bool(first and others) and all(cell.startswith(b" ") for cell in others))


def _first_rows(sample: bytes, dialect: Dialect) -> list[Row]:
    rows = islice(rows_of(io.BytesIO(sample), dialect), _SAMPLE_ROWS)
    return [(line, cells) for line, cells in rows if isinstance(cells, list)]


def _evenness(rows: list[Row]) -> int:
    """How many rows agree on a width of two or more."""
    return max(Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)


def _by_numbers(source: Source, keys: Keys, dialect: Dialect, rows: list[Row]) -> Table:
    indexes = tuple(int(name) - 1 for name in keys.names)
    widths = Counter(len(cells) for _, cells in rows)
    if widths and max(widths) <= max(indexes):
        raise InputError(f"{source.name} has no column {max(indexes) + 1}: it has {max(widths)}. See {keys.flag}.")
    width = widths.most_common(1)[0][0] if widths and dialect.delimiter != "\t" else 0
    first = [cells[index].strip() for _, cells in rows[:1] for index in indexes if index < len(cells)]
    if not tsv.is_header(first):
        return Table(dialect, Columns(indexes, width), header_line=0, warnings=[])
    warning = f"The first row of {source.name} ({some_names(first)}) was taken for a header, and not read as data."
    return Table(dialect, Columns(indexes, width), header_line=rows[0][0], warnings=[warning])


def _by_header(source: Source, keys: Keys, dialect: Dialect, rows: list[Row]) -> Table | None:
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
        warnings = [f"{source.name} has its header on line {line}. The rows above it were not read."] if number else []
        return Table(dialect, Columns(tuple(index for [index] in places), len(cells)), line, warnings)
    return None


def _places(name: str, header: list[str]) -> list[int]:
    if (index := column_index(name)) is not None:
        return [index] if index < len(header) else []
    exact = [place for place, cell in enumerate(header) if cell == name]
    return exact or [place for place, cell in enumerate(header) if cell.strip(' "').casefold() == name.casefold()]
