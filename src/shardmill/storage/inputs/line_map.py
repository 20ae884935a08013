"""From a row of a shard to its file and line, by the line counts that tasks have reported."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardmill.ragged import Array, offsets_of
from shardmill.storage.inputs.shards import Piece, Shard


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
