"""Where the frames of an xyz file begin and end.

A frame begins at a lone integer that does not follow another (which makes that other a count, and
this one its comment), and runs to the next such line. The rule never trusts a count and looks back
one line only, so a file has the same frames, sound or broken, wherever it is cut into shards. Only among the lines that
a frame has beyond its count are further frames looked for, whose own count lines are damaged.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from shardmill.atoms.reading.faults import MAX_FRAME_BYTES
from shardmill.errors import InputError
from shardmill.ragged import Array, Texts
from shardmill.storage.inputs.lines import Lines, split_lines
from shardmill.storage.inputs.shards import Piece, cut
from shardmill.storage.inputs.sources import Source

# A longer line is neither blank nor a count.
_SHORT_LINE = 1024
_FIRST_WINDOW, _LARGEST_WINDOW = 1 << 14, 1 << 22
_HUGE_COUNT = 10**12

_LEADING, _SIGN, _DIGITS, _TRAILING, _BLANK, _INTEGER, _TEXT = range(7)


def _transitions() -> Array:
    table = np.full((_BLANK, 256), _TEXT, np.uint8)
    spaces, digits = list(b" \t\r\v\f"), list(b"0123456789")
    table[_LEADING, spaces], table[_LEADING, ord("+")], table[_LEADING, ord("\n")] = _LEADING, _SIGN, _BLANK
    table[_LEADING:_TRAILING, digits] = _DIGITS
    table[_DIGITS:, spaces], table[_DIGITS:, ord("\n")] = _TRAILING, _INTEGER
    return table


_NEXT = _transitions()


def _classify(view: Array, starts: Array) -> tuple[Array, Array]:
    """The kind of each LF-ended line, and its value if it is an integer. Most are settled by their first byte."""
    kinds, values = _NEXT[_LEADING][view[starts]], np.zeros(len(starts), np.int64)
    rows = np.flatnonzero(kinds < _BLANK)
    for column in range(_SHORT_LINE):
        if not len(rows):
            break
        digits = rows[kinds[rows] == _DIGITS]
        values[digits] = np.minimum(values[digits] * 10 + view[starts[digits] + column] - ord("0"), _HUGE_COUNT)
        kinds[rows] = states = _NEXT[kinds[rows], view[starts[rows] + column + 1]]
        rows = rows[states < _BLANK]
    kinds[rows] = _TEXT
    return kinds, values


def _count_lines(kinds: Array) -> Array:
    found: Array = kinds == _INTEGER
    found[1:] &= kinds[:-1] != _INTEGER
    return found


@dataclass(frozen=True)
class Spans:
    """Frame `i` is the lines from `rows[i]` up to `stops[i]`, without the blank ones at its end."""

    rows: Array
    stops: Array
    counts: Array  # as declared, or -1 for text ahead of a file's first count
    ends_file: Array

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def body_lines(self) -> Array:
        """How many lines follow each comment."""
        found: Array = np.maximum(self.stops - self.rows - 2, 0)
        return found


def find_frames(lines: Lines) -> Spans:
    kinds, values = _classify(np.frombuffer(lines.texts.data, np.uint8), lines.texts.starts)
    edges = np.searchsorted(lines.texts.starts, lines.piece_offsets).tolist()
    parts = []
    for piece, first, last in zip(lines.shard.pieces, edges, edges[1:], strict=False):
        filled = np.flatnonzero(kinds[first:last] != _BLANK)
        begins = _count_lines(kinds[first:last])
        begins[filled[:1]] = True
        counted = np.flatnonzero(begins)
        ends, nexts = counted + 2 + values[first + counted], np.append(counted, last - first)[1:]
        is_long = (kinds[first + counted] == _INTEGER) & (
            np.searchsorted(filled, nexts) - np.searchsorted(filled, ends) > 1
        )
        for end, stop in zip(ends[is_long].tolist(), nexts[is_long].tolist(), strict=True):
            surplus = filled[np.searchsorted(filled, end) - 1 : np.searchsorted(filled, stop)]
            begins[surplus[list(_uncounted_frames(lines.texts.take(first + surplus)))]] = True
        rows = np.flatnonzero(begins)
        following = np.append(rows, last - first)[1:]
        stops = filled[np.searchsorted(filled, following) - 1] + 1
        parts.append((rows + first, stops + first, (following == last - first) & (piece.stop >= piece.source.stop)))
    rows, stops, ends_file = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Spans(rows, stops, np.where(kinds[rows] == _INTEGER, values[rows], -1), ends_file)


def _uncounted_frames(texts: Texts) -> Iterator[int]:
    """Where frames begin among these lines, of which the first is the last atom of a frame."""
    words = [texts.data[start:stop].split() or [b""] for start, stop in zip(texts.starts, texts.stops, strict=True)]
    is_atom = [len(line) >= 4 and not any(b"=" in word for word in line) for line in words]
    starts = [at for at in range(1, len(words)) if is_atom[at - 1] and not is_atom[at] and any(is_atom[at : at + 3])]
    for start, stop in pairwise([*starts, len(words)]):
        # A count that has lost the line break before it spoils the last number of that atom.
        last, usual = (words[at][-1].rpartition(b".")[2] for at in (start - 1, stop - 1))
        yield start - (is_atom[start + 1] and len(last) > len(usual) and last.endswith(b"%d" % (stop - start - 1)))


def frame_end(source: Source, offset: int) -> int:
    """The first frame start after `offset`, or the end of the content."""
    position, window = offset, _FIRST_WINDOW
    while position - offset <= MAX_FRAME_BYTES:
        # The margin holds a count and the line before it, and makes a line that it cuts too long to be an integer.
        start, stop = max(source.start, position - 3 * _SHORT_LINE), min(position + window, source.stop)
        view = np.frombuffer(source.read(start, stop) + (b"\n" if stop == source.stop else b"?\n"), np.uint8)
        starts = np.append(0, np.flatnonzero(view == ord("\n"))[:-1] + 1)
        found = start + starts[_count_lines(_classify(view, starts)[0])]
        if len(found := found[found > max(offset, position - _SHORT_LINE - 2)]):
            return int(found[0])
        if stop == source.stop:
            return stop
        position, window = stop, min(window * 4, _LARGEST_WINDOW)
    raise InputError(
        f"{source.name}, line {source.line_number(offset)}: no frame begins in the next {MAX_FRAME_BYTES >> 20} MB, "
        "which is the limit for one frame. Start each frame with its number of atoms, alone on a line."
    )


def frame_number(lines: Lines, spans: Spans, index: int) -> int:
    """A frame's place in its file, from 1. It reads all before it, so it is for error messages."""
    offsets = lines.texts.starts[spans.rows]
    number = int(np.searchsorted(lines.piece_offsets, offsets[index], side="right")) - 1
    in_piece = index - int(np.searchsorted(offsets, lines.piece_offsets[number]))
    return _frames_before(lines.shard.pieces[number]) + in_piece + 1


def _frames_before(piece: Piece) -> int:
    total = 0
    for shard in cut([replace(piece.source, stop=piece.start)], _LARGEST_WINDOW, frame_end):
        total += len(find_frames(split_lines(shard)))
        shard.release()
    return total
