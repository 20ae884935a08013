"""The rows of a CSV or TSV file, and the wanted cells of a row."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from shardmill.storage.inputs.broken import SKIP, BrokenRecord, decoded
from shardmill.storage.inputs.extracts import Numbered

MAX_ROW_BYTES = 64 << 20
# The csv module takes a lone CR for a line end. No decoded text holds this character, so it can stand in for one.
_LONE_CR = "\ud800"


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


def tab_texts(columns: Columns, line: bytes) -> list[bytes] | None:
    """For TSV without quoting. None for a blank line."""
    text = decoded(line).removesuffix("\r")
    if not text.strip(" ") and not columns.counts_blank:
        return None
    return [cell.encode() for cell in columns.of(text.split("\t"))]


def rows_of(lines: Iterable[bytes], dialect: Dialect, first_line: int = 1) -> Iterator[Numbered]:
    """Each row that is not a blank line, with the line where it starts. Bytes that are not UTF-8 are escaped."""
    # The module's own limit on a cell is 128 kB.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    texts = (line.decode(errors="surrogateescape").replace("\r\n", "\n").replace("\r", _LONE_CR) for line in lines)
    number, again = first_line, list[str]()
    while True:
        taken: list[str] = []
        try:
            for cells in dialect.reader(_noted(chain(again, texts), taken)):
                if taken[0].strip(" \n"):
                    yield number, [cell.replace(_LONE_CR, "\r") for cell in cells]
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            yield number, BrokenRecord("malformed", f"its quoting is broken ({error}). {SKIP}")
        # A quote that was never closed has swallowed sound rows. The last line may open a sound cell of several lines.
        swallowed, again = taken[1:-1], taken[1:][-1:]
        for offset, line in enumerate(swallowed, 1):
            yield from rows_of(
                [line.replace(_LONE_CR, "\r").encode(errors="surrogateescape")], dialect, number + offset
            )
        number += 1 + len(swallowed)


def _noted(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    size = 0
    for line in lines:
        size = size + len(line) if taken else len(line)
        taken.append(line)
        if size > MAX_ROW_BYTES:
            raise csv.Error(f"the row is longer than the limit of {MAX_ROW_BYTES >> 20} MB")
        yield line


def wanted_cells(rows: Iterable[Numbered], columns: Columns) -> Iterator[Numbered]:
    for number, cells in rows:
        try:
            if isinstance(cells, BrokenRecord):
                raise cells
            yield number, [decoded(cell.encode(errors="surrogateescape")) for cell in columns.of(cells)]
        except BrokenRecord as fault:
            yield number, fault
