"""Shards: the ranges of input that one task reads, and the way from a shard's row back to its file and line.

Shards depend on the input and the shard size alone.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from shardmill.ragged import Array, offsets_of
from shardmill.storage import files
from shardmill.storage.blobs import digest_of
from shardmill.storage.cache import Cache, key_of
from shardmill.storage.inputs.sources import Source

_DIGESTS_VERSION = 1
# Each cut waits for the one before it. So a huge file is first cut into stretches, which are then cut side by side.
_SHARDS_PER_STRETCH = 64


def line_end_marks(data: bytes) -> Iterator[tuple[int, Array]]:
    """The offset of each block, and which of its bytes are LF. A block stays in the processor's cache."""
    view = np.frombuffer(data, np.uint8)
    return ((at, view[at : at + (1 << 18)] == 10) for at in range(0, len(view), 1 << 18))


def count_line_ends(data: bytes) -> int:
    return sum(int(np.count_nonzero(marks)) for _, marks in line_end_marks(data))


@dataclass(frozen=True)
class Piece:
    """Whole records of one file."""

    source: Source
    start: int
    stop: int
    # For Parquet and ASE's databases, whose records cannot be counted as lines.
    row_group: int = 0
    rows: int = 0
    # Where `source` is a copy in smaller groups: the file's own group, and its rows before this piece.
    copied_from: tuple[int, int] | None = None


@dataclass
class Shard:
    """A task reads its shard once, for both the cache key and the work, and then lets the bytes go."""

    pieces: list[Piece]
    # What a row is called in messages.
    unit: str = "line"
    _contents: list[bytes] = field(default_factory=list, repr=False, compare=False)
    _digests: list[tuple[str, int]] = field(default_factory=list, repr=False, compare=False)

    def contents(self) -> list[bytes]:
        if not self._contents:
            self._contents = files.in_threads(lambda piece: piece.source.read(piece.start, piece.stop), self.pieces)
        return self._contents

    def by_piece(self) -> list["Shard"]:
        """A shard for each piece, which need not read it again."""
        return [Shard([piece], self.unit, [data]) for piece, data in zip(self.pieces, self.contents(), strict=True)]

    @property
    def is_local(self) -> bool:
        return all(files.is_local(piece.source.url) for piece in self.pieces)

    def digests_entry(self) -> tuple[str, str]:
        """The stage and key under which the cache remembers the digests."""
        return "digests", key_of(_DIGESTS_VERSION, self.pieces)

    def piece_digests(self, cache: Cache) -> list[tuple[str, int]]:
        """The digest and line count of each piece. For a remote file they are cached under its stamp."""
        if self.is_local:
            self._digests = self._measure()
        else:
            remembered = cache.fetch(*self.digests_entry(), lambda _: {"pieces": self._measure()})
            self._digests = [(digest, lines) for digest, lines in remembered.facts["pieces"]]
        return self._digests

    @property
    def measures(self) -> list[tuple[str, int]]:
        """Within a stage, the digest and line count of each piece."""
        assert self._digests, "call piece_digests first"
        return self._digests

    def fingerprint(self) -> object:
        return self.measures

    def release(self) -> None:
        self._contents = []

    def _measure(self) -> list[tuple[str, int]]:
        return [
            (digest_of(data), piece.rows or count_line_ends(data) + (not data.endswith(b"\n")))
            for piece, data in zip(self.pieces, self.contents(), strict=True)
        ]


def cut(
    sources: Sequence[Source], shard_size: int, record_end: Callable[[Source, int], int] = Source.line_end
) -> list[Shard]:
    """Group small files and split large ones, reading only around the cuts.

    A file that does not fit the open shard starts a new one, and a split file shares none. So a
    file added to a folder, or lines added to a file, leave the other files' shards as they were.
    """
    large = [Piece(source, source.start, source.stop) for source in sources if source.stop - source.start > shard_size]
    stretches = files.in_threads(partial(_split, record_end, _SHARDS_PER_STRETCH * shard_size), large)
    in_order = iter(files.in_threads(partial(_split, record_end, shard_size), chain(*stretches), files.SMALL_REQUESTS))
    split_files = (list(chain(*islice(in_order, len(file_stretches)))) for file_stretches in stretches)
    whole = (Piece(source, source.start, source.stop) for source in sources)
    by_file = (
        next(split_files) if each.stop - each.start > shard_size else [each] for each in whole if each.start < each.stop
    )
    return grouped(by_file, shard_size)


def grouped(pieces_by_file: Iterable[list[Piece]], shard_size: int) -> list[Shard]:
    """Files of one piece share shards."""
    shards: list[Shard] = []
    room = 0
    for pieces in pieces_by_file:
        size = sum(piece.stop - piece.start for piece in pieces)
        if len(pieces) == 1 and size <= room:
            shards[-1].pieces.append(pieces[0])
            room -= size
        elif pieces:
            shards += [Shard([piece]) for piece in pieces]
            room = shard_size - size if len(pieces) == 1 else 0
    return shards


def _split(record_end: Callable[[Source, int], int], size: int, whole: Piece) -> list[Piece]:
    edges = [whole.start]
    while whole.stop - edges[-1] > size:
        edges.append(min(whole.stop, record_end(whole.source, edges[-1] + size - 1)))
    return [Piece(whole.source, start, stop) for start, stop in pairwise([*edges, whole.stop]) if start < stop]


class Span(NamedTuple):
    """Consecutive rows of one file. `unit` is what a row is called there."""

    file: str
    unit: str
    first: int
    rows: int


def locate(spans: Sequence[Span], rows: Array) -> tuple[Array, Array]:
    """For each row of the spans taken together, the number of its span and its line in that span's file."""
    first_rows = offsets_of([span.rows for span in spans])[:-1]
    numbers = np.searchsorted(first_rows, rows, side="right") - 1
    return numbers, np.array([span.first for span in spans])[numbers] + rows - first_rows[numbers]


def where(spans: Sequence[Span], row: int) -> str:
    [number], [line] = locate(spans, np.array([row]))
    return f"{spans[number].file}, {spans[number].unit} {line}"


class LineMap:
    def __init__(self, piece_digests: Mapping[Piece, tuple[str, int]]) -> None:
        self._lines = {piece: lines for piece, (_, lines) in piece_digests.items()}
        self._first_lines: dict[Piece, int] = {}
        lines_before: Counter[tuple[str, str]] = Counter()
        # A file that is a side of several sources is cut anew for each, so its pieces may overlap.
        lines_at_cut: dict[tuple[tuple[str, str], int, int], int] = {}
        for piece in sorted(piece_digests, key=lambda piece: piece.start):
            # A file has a copy in the cache for each choice of its columns, and their offsets are unrelated.
            name = piece.source.name, piece.source.url
            before = lines_at_cut.setdefault((name, piece.row_group, piece.start), lines_before[name])
            self._first_lines[piece] = 1 + piece.source.lines_before + before
            lines_before[name] = lines_at_cut[name, piece.row_group, piece.stop] = before + self._lines[piece]

    def spans(self, *shards: Shard) -> list[Span]:
        return [
            Span(piece.source.name, shard.unit, self._first_lines[piece], self._lines[piece])
            for shard in shards
            for piece in shard.pieces
        ]

    def where(self, shard: Shard, row: int) -> str:
        return where(self.spans(shard), row)


def first_rows(spans: Sequence[Sequence[Span]]) -> list[int]:
    """Each shard's first row in the whole input."""
    firsts: list[int] = offsets_of([sum(span.rows for span in lines) for lines in spans])[:-1].tolist()
    return firsts
