"""The rows and cells of a CSV or TSV file, and the evidence of a header and of a spreadsheet's quoting."""

import csv
import io
import locale
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import IO

from shardmill.errors import InputError
from shardmill.readers.text.base import SKIP, BrokenRecord
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.sources import MAX_LINE_BYTES, Source, as_text, converted

MAX_ROW_BYTES = 64 << 20
# The csv module takes a lone CR for a line end. No decoded text holds this character, so it can stand in for one.
_LONE_CR = "\ud800"
# Likewise, the delimiter of a table with one column.
NO_DELIMITER = "\ud801"

# The line where a row starts, and its cells.
NumberedRow = tuple[int, list[str] | BrokenRecord]

_EVIDENCE_BYTES = 1 << 20
_TITLE_LINES = 5
_QUOTED = rb'"(?:[^"]++|"")*+"'
# A cell and what ends it. A quoted one may hold tabs and line breaks.
_CELL = re.compile(rb"(" + _QUOTED + rb'|[^"\t\n]*?)(\t|\r?\n|\Z)')
_ROLE = r"(source|target|src|tgt|trg|sentence|text|translation|original|input|output|lang(uage)?)"
# As in source_text, sentence1 or text.en.
_HEADING = re.compile(rf"{_ROLE}([ ._-]?({_ROLE}|\d)|[._-]\w+)?|english|en", re.IGNORECASE)
_LANGUAGE_TAG = re.compile(r"[a-z]{2,3}[-_][A-Z][A-Za-z]{1,3}")


@dataclass(frozen=True)
class Columns:
    """The wanted cells, counted from 0."""

    indexes: tuple[int, ...]
    # A row with more cells has a stray delimiter, which may have moved the wanted ones. 0 allows any number.
    width: int = 0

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


def rows_of(stream: IO[bytes], dialect: Dialect, first_line: int = 1, width: int = 0) -> Iterator[NumberedRow]:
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


def head_of(source: Source) -> bytes:
    """The whole lines that a table is judged by."""
    return source.read(source.start, min(source.stop, source.line_end(source.start + _EVIDENCE_BYTES)))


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


def has_spreadsheet_quotes(source: Source) -> bool:
    """Whether quotation marks are a spreadsheet's, and not the text's.

    A plain sentence may also be in quotation marks. So a file counts as quoted only if it has no stray quotation
    mark, and either every cell is quoted, a cell has doubled quotation marks, or a quoted cell holds a tab or a line
    break that unquoted columns could not explain.
    """
    head = head_of(source)
    if b'"' not in head:
        return False
    # The evidence may end inside a cell.
    rows = _rows(head) or (source.start + len(head) < source.stop and _rows(head + b'"')) or []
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


def without_quotes(source: Source, cache: Cache) -> tuple[Source, dict[str, str]]:
    """A TSV file with a line for each row, and for that file a warning if it had to change."""
    if b"\t" not in source.head() or not has_spreadsheet_quotes(source):
        return source, {}

    def unquote(target: Path) -> None:
        # The module's own limit on a cell is 128 kB.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        # Latin-1 carries any byte through, so that bad UTF-8 is reported later like any other.
        with source.stream() as raw, target.open("w", encoding="latin-1", newline="") as plain:
            rows = csv.reader(io.TextIOWrapper(raw, "latin-1", newline=""), "excel-tab", strict=True)
            try:
                plain.writelines("\t".join(re.sub("[\t\r\n]+", " ", cell) for cell in row) + "\n" for row in rows)
            except csv.Error as error:
                raise InputError(f"{source.name}, line {rows.line_num}: its quoting is broken ({error}).") from None

    warning = f"{source.name} uses spreadsheet-style quoting, which was removed."
    return as_text(converted(source, cache, "unquote", unquote), "utf-8", cache), {source.name: warning}
