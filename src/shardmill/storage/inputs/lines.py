"""The lines of a shard, as spans of its bytes, and the shards of two sides that are cut at the same line."""

import codecs
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.storage import files
from shardmill.storage.cache import Cache, NoFacts, Sink, key_of
from shardmill.storage.inputs.shards import Piece, Shard, count_line_ends, line_end_marks
from shardmill.storage.inputs.sources import Source

_ASCII_SPACE = np.array([chr(byte).isspace() and byte < 128 for byte in range(256)])
_VECTOR_ROUNDS = 4

_BLOCK = 1 << 20


@dataclass(frozen=True)
class Lines:
    """Only LF ends a line. The spans leave out the LF, and keep a CR before it."""

    shard: Shard
    texts: Texts
    piece_offsets: Array

    def where(self, row: int, unit: str = "line") -> str:
        """File and line, for an error message."""
        offset = int(self.texts.starts[row])
        number = int(np.searchsorted(self.piece_offsets, offset, side="right")) - 1
        piece = self.shard.pieces[number]
        within = self.texts.data.count(b"\n", self.piece_offsets[number], offset)
        return f"{piece.source.name}, {unit} {piece.source.line_number(piece.start) + within}"

    def first_bad_byte(self) -> int | None:
        """The offset of the first byte that is not UTF-8."""
        data, offset = memoryview(self.texts.data), 0
        while offset < len(data):
            try:
                offset += codecs.utf_8_decode(data[offset : offset + (1 << 16)], "strict", False)[1]
            except UnicodeDecodeError as error:
                return offset + error.start
        return None


def not_utf8(byte: int) -> str:
    return f"byte 0x{byte:02x} is not UTF-8. Name the file's encoding, such as --encoding cp1252."


def split_lines(shard: Shard) -> Lines:
    """The lines, with their bytes unchecked."""
    contents = [data if data.endswith(b"\n") else data + b"\n" for data in shard.contents()]
    data = b"".join(contents)
    stops = np.concatenate([at + np.flatnonzero(marks) for at, marks in line_end_marks(data)])
    starts = np.concatenate([[0], stops[:-1] + 1])
    return Lines(shard, Texts(data, starts, stops), offsets_of([len(content) for content in contents]))


def read_lines(shard: Shard) -> Lines:
    lines = split_lines(shard)
    if (offset := lines.first_bad_byte()) is not None:
        row = int(np.searchsorted(lines.texts.starts, offset, side="right")) - 1
        raise InputError(f"{lines.where(row)}: {not_utf8(lines.texts.data[offset])}")
    return lines


@cache
def _wide_spaces() -> tuple[Array, Array]:
    """Tables of the byte pairs that can begin, and end, whitespace beyond ASCII."""
    begins, ends = np.zeros((2, 256, 256), bool)
    # Unicode has no whitespace past the ideographic space.
    for space in (chr(code).encode() for code in range(128, 0x3001) if chr(code).isspace()):
        begins[space[0], space[1]] = ends[space[-2], space[-1]] = True
    return begins, ends


def stripped(texts: Texts) -> Texts:
    """Equal to `str.strip` on each text. A few ASCII spaces go by array; the rare rest goes to `str`."""
    view = np.frombuffer(texts.data, np.uint8)
    if not len(view):
        return texts
    starts, stops = texts.starts.copy(), texts.stops.copy()

    def byte_at(offsets: Array) -> Array:
        return view.take(offsets, mode="clip")

    for _ in range(_VECTOR_ROUNDS):
        stops -= (starts < stops) & _ASCII_SPACE[byte_at(stops - 1)]
        starts += (starts < stops) & _ASCII_SPACE[byte_at(starts)]
    begins, ends = _wide_spaces()
    first, last = byte_at(starts), byte_at(stops - 1)
    unsure = _ASCII_SPACE[first] | _ASCII_SPACE[last] | begins[first, byte_at(starts + 1)]
    unsure |= ends[byte_at(stops - 2), last]
    for row in np.flatnonzero(unsure & (starts < stops)).tolist():
        rest = texts.data[starts[row] : stops[row]].decode().lstrip()
        starts[row] = stops[row] - len(rest.encode())
        stops[row] = starts[row] + len(rest.rstrip().encode())
    return Texts(texts.data, starts, stops)


class LineIndex:
    """Line counts by block, so that a line's offset costs one more block."""

    def __init__(self, source: Source, counts: Array) -> None:
        self.source = source
        self._ends_before = offsets_of(counts)
        self.total = self.lines_before(source.size)
        self.content = self.lines_before(source.stop)

    def lines_before(self, offset: int) -> int:
        """How many lines begin before this offset."""
        if offset <= self.source.start:
            return 0
        block, within = divmod(min(offset, self.source.size) - 1 - self.source.start, _BLOCK)
        start = self.source.start + block * _BLOCK
        return int(self._ends_before[block]) + count_line_ends(self.source.read(start, start + within)) + 1

    def offset_of(self, line: int) -> int:
        if line == 0:
            return self.source.start
        if line >= self.total:
            return self.source.size
        block = int(np.searchsorted(self._ends_before, line)) - 1
        start = self.source.start + block * _BLOCK
        data = self.source.read(start, min(start + _BLOCK, self.source.size))
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        return start + int(ends[line - self._ends_before[block] - 1]) + 1


def index_lines(cache: Cache, source: Source) -> LineIndex:
    """Counts the line ends in each block. For a remote file the counts are cached under its stamp."""

    def count(start: int) -> list[int]:
        data = source.read(start, min(start + 8 * _BLOCK, source.size))
        return [count_line_ends(data[at : at + _BLOCK]) for at in range(0, len(data), _BLOCK)]

    def count_all() -> Array:
        return np.array([*chain(*files.in_threads(count, range(source.start, source.size, 8 * _BLOCK)))], np.int64)

    def remember(sink: Sink) -> NoFacts:
        sink.array("counts", count_all())
        return {}

    if files.is_local(source.url):
        return LineIndex(source, count_all())
    return LineIndex(source, cache.fetch("lines", key_of(_BLOCK, source), remember)["counts"])


@dataclass
class _Cursor:
    """A position in one side: the files, how many lines of each are used, and the next line."""

    indexes: list[LineIndex]
    used: list[int]
    file: int = 0
    line: int = 0

    def lines_within(self, budget: int) -> int:
        lines, line = 0, self.line
        for file in range(self.file, len(self.indexes)):
            index = self.indexes[file]
            start = index.offset_of(line)
            if start + budget < index.source.size:
                return lines + min(index.lines_before(start + budget), self.used[file]) - line
            lines, budget, line = lines + self.used[file] - line, budget - (index.source.size - start), 0
        return lines

    def take(self, lines: int) -> Shard:
        pieces = []
        while lines:
            index = self.indexes[self.file]
            if count := min(lines, self.used[self.file] - self.line):
                pieces.append(Piece(index.source, index.offset_of(self.line), index.offset_of(self.line + count)))
            lines, self.line = lines - count, self.line + count
            if self.line == self.used[self.file]:
                self.file, self.line = self.file + 1, 0
        return Shard(pieces)


def cut_aligned(
    lefts: list[LineIndex], rights: list[LineIndex], shard_size: int, keep_blank: bool
) -> list[tuple[Shard, Shard]]:
    """Cut where either side reaches `shard_size`.

    Lists of one length must agree file by file, and others in total. Blank lines at the end are
    dropped: all that can be or, with `keep_blank`, only as many as make the sides equal.
    """
    if len(lefts) == len(rights):
        left_used = right_used = [_lines_to_use([a], [b], keep_blank)[0][0] for a, b in zip(lefts, rights, strict=True)]
    else:
        left_used, right_used = _lines_to_use(lefts, rights, keep_blank)
    cursors = _Cursor(lefts, left_used), _Cursor(rights, right_used)
    shards = []
    remaining = sum(left_used)
    while remaining:
        lines = max(1, min(cursor.lines_within(shard_size) for cursor in cursors))
        shards.append((cursors[0].take(lines), cursors[1].take(lines)))
        remaining -= lines
    return shards


def _lines_to_use(left: list[LineIndex], right: list[LineIndex], keep_blank: bool) -> tuple[list[int], list[int]]:
    """How many lines to use of each file."""
    for count_name in _counts_to_try(left, right, keep_blank):
        heads = [[getattr(index, count_name) for index in side[:-1]] for side in (left, right)]
        least = max(sum(heads[0]) + left[-1].content, sum(heads[1]) + right[-1].content)
        most = min(sum(heads[0]) + left[-1].total, sum(heads[1]) + right[-1].total)
        if least <= most:
            lines = most if keep_blank else least
            return [*heads[0], lines - sum(heads[0])], [*heads[1], lines - sum(heads[1])]
    raise InputError(
        f"The source and target differ in length: {_describe_length(left)}, but {_describe_length(right)}. "
        "Align them line by line."
    )


def _counts_to_try(left: list[LineIndex], right: list[LineIndex], keep_blank: bool) -> tuple[str, str]:
    """Blank lines at the end of an inner file are padding or empty sentences. The exact count goes first."""
    blanks = _inner_blanks(left), _inner_blanks(right)
    surplus = sum(index.content for index in left) - sum(index.content for index in right)
    as_padding = surplus == 0
    as_sentences = surplus + blanks[0].total() - blanks[1].total() == 0
    as_sentences |= sum(index.total for index in left) == sum(index.total for index in right)
    if as_padding and as_sentences and blanks[0] != blanks[1]:
        first = next(index for index in left[:-1] + right[:-1] if index.total > index.content)
        raise InputError(
            f"{first.source.name}, line {first.content + 1}: blank lines at the end of this file could be padding "
            "or empty sentences, and the two readings give different pairs. "
            "Remove the padding, or concatenate each side's files."
        )
    keep = keep_blank if as_padding == as_sentences else as_sentences
    return ("total", "content") if keep else ("content", "total")


def _inner_blanks(side: list[LineIndex]) -> Counter[int]:
    """How many blank lines end a file other than the last, by the number of lines of content before them."""
    blanks: Counter[int] = Counter()
    for before, index in zip(accumulate(index.content for index in side), side[:-1], strict=False):
        blanks[before] += index.total - index.content
    return blanks


def _describe_length(side: list[LineIndex]) -> str:
    lines = sum(index.content for index in side)
    others = f" and {len(side) - 1} more files have" if len(side) > 1 else " has"
    return f"{side[0].source.name}{others} {lines} lines"
