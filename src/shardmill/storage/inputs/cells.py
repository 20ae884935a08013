"""The rows of a CSV or TSV file, and the wanted cells of a row."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO

from shardmill.storage.inputs.broken import SKIP, BrokenRecord, decoded
from shardmill.storage.inputs.extracts import Numbered

MAX_ROW_BYTES = 64 << 20
# The csv module takes a lone CR for a line end. No decoded text holds this character, so it can stand in for one.
_LONE_CR = "\ud800"
# Likewise, the delimiter of a table with one column.
NO_DELIMITER = "\ud801"


@dataclass(frozen=True)
class Columns:
    """The wanted cells, counted from 0."""

    indexes: tuple[int, ...]
    # A row with more cells has a stray delimiter, which may have moved the wanted ones. 0 allows any number.
    width: int = 0
    # Whether a blank line is a row of empty cells, and not passed over.
    counts_blank: bool = False

    def of(self, cells: list[str]) -> list[str]:
        if len(cells) <= max(self.indexes):
            if not "".join(cells).strip():
                return [""] * len(self.indexes)
        elif not self.width or not "".join(cells[self.width :]).strip():
            return [cells[index] for index in self.indexes]
        expected = self.width or f"at least {max(self.indexes) + 1}"
        raise BrokenRecord("malformed", f"expected {expected} columns, found {len(cells)}. {SKIP}")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    is_quoted: bool = True
    # Whether a space follows each delimiter.
    is_spaced: bool = False

    def reader(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=True,
        )

    def match_row(self, text: str) -> re.Match[str] | None:
        """None if the quoting is broken. The group `open` is a last cell whose quote is not closed yet."""
        quote, end = ' *"' if self.is_spaced else '"', re.escape(self.delimiter)
        opened = f'{quote}(?:[^"]++|"")*+'
        cell = f'(?:{opened}"|(?!{quote})[^{end}]*+)'
        return re.fullmatch(f"(?:{cell}{end})*+(?:{cell}\n?|(?P<open>{opened}))", text)


class _RowTooLong(csv.Error):
    pass


def tab_texts(columns: Columns, line: bytes) -> list[bytes] | None:
    """For TSV without quoting. None for a blank line."""
    text = decoded(line).removesuffix("\r")
    if not text.strip(" ") and not columns.counts_blank:
        return None
    return [cell.encode() for cell in columns.of(text.split("\t"))]


def rows_of(stream: IO[bytes], dialect: Dialect, first_line: int = 1, width: int = 0) -> Iterator[Numbered]:
    """Each row that is not a blank line, with the line where it starts. Bytes that are not UTF-8 are escaped.

    What follows broken quoting may be the rest of that row, so it must have the table's `width` to count as a row.
    """
    # The module's own limit on a cell is 128 kB.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    texts = map(_as_text, stream)
    number, again, in_doubt = first_line, list[str](), False
    while True:
        taken: list[str] = []
        try:
            for cells in dialect.reader(_noted(chain(again, texts), taken)):
                if taken[0].strip(" \n"):
                    in_doubt = in_doubt and len(cells) < width
                    yield number, _fragment() if in_doubt else [cell.replace(_LONE_CR, "\r") for cell in cells]
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            if isinstance(error, _RowTooLong) and (further := _pass_rest_of_row(stream, taken, dialect)) is not None:
                yield number, BrokenRecord("malformed", f"{error}. {SKIP}")
                number, again = number + len(taken) + further, []
                continue
            yield number, BrokenRecord("malformed", f"its quoting is broken ({error}). {SKIP}")
        # A quote that was never closed has swallowed sound rows. The last line may open a sound cell of several lines.
        swallowed, again, in_doubt = taken[1:-1], taken[1:][-1:], True
        for offset, line in enumerate(swallowed, 1):
            alone = io.BytesIO(line.replace(_LONE_CR, "\r").encode(errors="surrogateescape"))
            for at, row in rows_of(alone, dialect, number + offset):
                yield at, _fragment() if isinstance(row, list) and len(row) < width else row
        number += 1 + len(swallowed)


def _as_text(line: bytes) -> str:
    return line.decode(errors="surrogateescape").replace("\r\n", "\n").replace("\r", _LONE_CR)


def _fragment() -> BrokenRecord:
    return BrokenRecord("malformed", f"it seems to be part of the broken row above. {SKIP}")


def _pass_rest_of_row(stream: IO[bytes], taken: list[str], dialect: Dialect) -> int | None:
    """Read to the end of a long row, and count those lines. If it has no sound end, go back and return None."""
    position, further = stream.tell(), 0
    # Each line after a row's first begins inside a quoted cell.
    match = dialect.match_row(taken[0] if len(taken) == 1 else f'"{taken[-1]}')
    while match and match["open"] and (line := stream.readline()):
        match, further = dialect.match_row(f'"{_as_text(line)}'), further + 1
    if match and not match["open"]:
        return further
    stream.seek(position)
    return None


def _noted(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    size = 0
    for line in lines:
        size = size + len(line) if taken else len(line)
        taken.append(line)
        if size > MAX_ROW_BYTES:
            raise _RowTooLong(f"the row is longer than the limit of {MAX_ROW_BYTES >> 20} MB")
        yield line


def wanted_cells(rows: Iterable[Numbered], columns: Columns) -> Iterator[Numbered]:
    for number, cells in rows:
        try:
            if isinstance(cells, BrokenRecord):
                raise cells
            yield number, [decoded(cell.encode(errors="surrogateescape")) for cell in columns.of(cells)]
        except BrokenRecord as fault:
            yield number, fault
