"""From a row of a shard to its file and line, by the line counts that tasks have reported."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from shardmill.ragged import Array, offsets_of
from shardmill.storage.shards import Piece, Shard


class LineMap:
    def __init__(self, surveys: Mapping[Piece, tuple[str, int]]) -> None:
        self._lines = {piece: lines for piece, (_, lines) in surveys.items()}
        self._first_lines: dict[Piece, int] = {}
        passed: Counter[str] = Counter()
        for piece in sorted(surveys, key=lambda piece: piece.start):
            self._first_lines[piece] = 1 + passed[piece.source.name]
            passed[piece.source.name] += self._lines[piece]

    def locate(self, shard: Shard, rows: Array) -> tuple[Array, Array]:
        """For each row, the number of its piece in the shard and its line in that piece's file."""
        first_rows = offsets_of([self._lines[piece] for piece in shard.pieces])[:-1]
        pieces = np.searchsorted(first_rows, rows, side="right") - 1
        first_lines = np.array([self._first_lines[piece] for piece in shard.pieces])
        return pieces, first_lines[pieces] + rows - first_rows[pieces]

    def where(self, shard: Shard, row: int) -> str:
        [piece], [line] = self.locate(shard, np.array([row]))
        return f"{shard.pieces[piece].source.name}, {shard.unit} {line}"
