"""Extended xyz. The kernels take the frames that they are sure of, and ASE the rest.

A frame begins at a lone integer that does not follow another (which makes that other a count, and
this one its comment), and runs to the next such line. The rule never trusts a count and looks back
one line only, so a file has the same frames, sound or broken, wherever it is cut into shards. Only among the lines that
a frame has beyond its count are further frames looked for, whose own count lines are damaged.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts, offsets_of, positions_of
from shardmill.readers.frames.base import FrameReader, Parsed, value_of
from shardmill.readers.frames.builder import (
    MAX_ATOMS,
    MAX_FRAME_BYTES,
    MAX_HEADER_BYTES,
    Fault,
    FrameBuilder,
    check_count,
    excerpt,
    store_frame,
)
from shardmill.readers.frames.keys import Keys, SeenKeys
from shardmill.readers.frames.xyz.header import (
    PLAIN_PROPERTIES,
    Pairs,
    buried_keys,
    column_names,
    layout_of,
    split_header,
    texts_by_role,
)
from shardmill.storage.cache import Cache
from shardmill.storage.inputs.lines import Lines, not_utf8, split_lines
from shardmill.storage.inputs.shards import Piece, Shard, cut
from shardmill.storage.inputs.sources import Source, as_text

# ASE reads this much in less time than numba takes to load.
TUNED_FROM_BYTES = 64 << 10
_MAX_VECTOR_LINES = 3


# A count, then a comment with extended keys, or any comment and an atom. A POSCAR's title can be a number too.
_XYZ_START = re.compile(
    r"\s*\+?\d+[ \t]*\n(?:.*\b(?:Properties|Lattice)\s*=|.*\n[ \t]*(?:[a-z]{1,2}|\d{1,3})(?:[ \t]+[-+.\d]\S*){3})",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class FrameLines:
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


class XyzReader(FrameReader):
    """Plain and extended xyz, by the name or by the first lines."""

    @classmethod
    def recognises(cls, name: str, head: Callable[[], bytes]) -> bool:
        if name.lower().endswith((".xyz", ".extxyz", ".exyz")):
            return True
        is_wide = head().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = head().decode("utf-16" if is_wide else "utf-8-sig", "replace")
        return _XYZ_START.match(re.sub(r"\r\n?", "\n", text)) is not None

    @classmethod
    def is_data_set(cls, head: Callable[[], bytes]) -> bool:
        """DFT programs write xyz too, but not the extended kind."""
        return b"properties=" in head().replace(b"\0", b"").lower()

    def opened(self, plain: Source, encoding: str, cache: Cache) -> tuple[Self, Source]:
        return self, as_text(plain, encoding, cache)

    def frame_end(self, source: Source, offset: int) -> int:
        return frame_end(source, offset)

    def read(self, shard: Shard) -> Parsed:
        lines, keys = split_lines(shard), self.keys
        spans = find_frames(lines)
        # Room goes only to a frame that has the lines, so a wild count allocates nothing.
        extra = spans.body_lines - spans.counts
        has_slot = (spans.counts > 0) & (spans.counts <= MAX_ATOMS) & (extra >= 0) & (extra <= _MAX_VECTOR_LINES)
        slots = np.cumsum(has_slot) - 1
        builder = FrameBuilder(spans.counts[has_slot], spans.rows[has_slot])
        pieces = np.searchsorted(lines.piece_offsets, lines.texts.starts[spans.rows], side="right") - 1
        done, has_new_keys = np.zeros((2, len(spans)), bool)
        if self.engine == "auto" and len(lines.texts.data) >= TUNED_FROM_BYTES:
            from shardmill.readers.frames.xyz.tuned import read_frames

            sure = _is_regular(lines, spans)[has_slot]
            has_new_keys[has_slot] = read_frames(lines.texts, builder, keys, sure, pieces[has_slot])
            done[has_slot] = sure

        piece_keys, dropped = [SeenKeys() for _ in shard.pieces], []
        for index in np.flatnonzero(~done | has_new_keys).tolist():
            row, seen = int(spans.rows[index]), piece_keys[pieces[index]]
            if done[index]:
                _pairs(_decoded(lines, row + 1, row + 2), keys, seen)
                continue
            try:
                _read_plainly(lines, spans, index, keys, seen, builder, slots[index])
                done[index] = True
            except Fault as fault:
                if not self.skip_errors:
                    raise fault.at(
                        f"{lines.where(row + fault.line)}, frame {frame_number(lines, spans, index)}"
                    ) from None
                dropped.append((row, fault.reason))
        piece_frames = np.bincount(pieces, minlength=len(shard.pieces))
        undeclared = _word_counts(lines.texts.take(spans.rows[done] + 2)) - builder.widths[done[has_slot]]
        return Parsed(builder.finish(done[has_slot]), dropped, piece_frames.tolist(), piece_keys, undeclared)

    def header_values(self, shard: Shard, lines: Array, key: str) -> Iterator[bytes]:
        """No atom is read."""
        comments = split_lines(shard).texts.take(lines + 1)
        spans, sure = np.zeros((1, len(comments), 2), np.int64), np.ones(len(comments), bool)
        if self.engine == "auto" and len(comments.data) >= TUNED_FROM_BYTES:
            from shardmill.readers.frames.xyz.header_kernels import find_values, new_key_memory

            data, wanted = (
                np.frombuffer(text, np.uint8) for text in (comments.data, key.encode(errors="surrogatepass"))
            )
            find_values(data, comments.starts, wanted, offsets_of([len(wanted)]), new_key_memory(), sure, ~sure, spans)
        sure &= spans[0, :, 1] > spans[0, :, 0]
        others = iter(comments.take(~sure).strings())
        for is_sure, (start, stop) in zip(sure.tolist(), spans[0].tolist(), strict=True):
            yield comments.data[start:stop] if is_sure else value_of(key, split_header(next(others)))


def _word_counts(lines: Texts) -> Array:
    """Of lines that are not empty. Each is taken with its line end, which parts it from the next."""
    is_word = np.frombuffer(lines.data, np.uint8)[positions_of(lines.starts, lines.lengths + 1)] > ord(" ")
    word_ends = np.flatnonzero(is_word[:-1] & ~is_word[1:])
    return np.diff(np.searchsorted(word_ends, offsets_of(lines.lengths + 1)))


def _is_regular(lines: Lines, spans: FrameLines) -> Array:
    """Which frames have just their atom lines, keep the limits and end before any byte that is not UTF-8."""
    texts = lines.texts
    ends, comments = texts.stops[spans.stops - 1], np.minimum(spans.rows + 1, len(texts) - 1)
    regular: Array = spans.body_lines == spans.counts
    if not texts.data.isascii() and (bad := lines.first_bad_byte()) is not None:
        regular &= ends < bad
    regular &= ends - texts.starts[spans.rows] <= MAX_FRAME_BYTES
    regular &= texts.take(comments).lengths <= MAX_HEADER_BYTES
    return regular


def _read_plainly(
    lines: Lines, spans: FrameLines, index: int, keys: Keys, seen: SeenKeys, builder: FrameBuilder, slot: int
) -> None:
    from shardmill.readers.frames.xyz.reference import read_frame

    row, stop, count = int(spans.rows[index]), int(spans.stops[index]), int(spans.counts[index])
    if lines.texts.stops[stop - 1] - lines.texts.starts[row] > MAX_FRAME_BYTES:
        raise Fault("over_limit", f"the frame is longer than the limit of {MAX_FRAME_BYTES >> 20} MB", 0)
    if count < 0:
        raise Fault("no_count", f"{excerpt(_decoded(lines, row, row + 1))} is not a number of atoms", 0)
    check_count(count)
    if (found := int(spans.body_lines[index])) < count:
        if spans.ends_file[index]:
            raise Fault("cut_short", f"the file ends after {found} of the frame's {count} atoms", 0)
        raise Fault("wrong_count", f"the count is {count}, but the next frame begins after {found} atom lines", 0)
    if lines.texts.stops[row + 1] - lines.texts.starts[row + 1] > MAX_HEADER_BYTES:
        raise Fault("over_limit", f"the comment line is longer than the limit of {MAX_HEADER_BYTES >> 20} MB")
    end = min(stop, row + 2 + count + _MAX_VECTOR_LINES + 1)
    comment, *body = _decoded(lines, row + 1, end).split("\n")
    for place, line in enumerate(body[count:]):
        if place == _MAX_VECTOR_LINES or not line.lstrip().startswith("VEC"):
            cause = f"the count is {count}, but the frame goes on with {excerpt(line)}"
            raise Fault("wrong_count", cause, 2 + count + place)
    pairs = _pairs(comment, keys, seen)
    store_frame(builder, slot, read_frame(pairs, body[:count], body[count:], keys), keys)
    builder.widths[slot] = layout_of(_properties(pairs), keys).width


def _pairs(comment: str, keys: Keys, seen: SeenKeys) -> Pairs:
    pairs = split_header(comment)
    seen.note((key for key, _ in pairs), column_names(_properties(pairs)))
    seen.buried.update(buried_keys(comment, pairs, keys))
    return pairs


def _properties(pairs: Pairs) -> str:
    return texts_by_role(pairs, {"Properties": "Properties"}).get("Properties", PLAIN_PROPERTIES)


def _decoded(lines: Lines, row: int, stop: int) -> str:
    start = int(lines.texts.starts[row])
    try:
        return lines.texts.data[start : lines.texts.stops[stop - 1]].decode()
    except UnicodeDecodeError as error:
        where = lines.where(row + error.object.count(b"\n", 0, error.start))
        raise InputError(f"{where}: {not_utf8(error.object[error.start])}") from None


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


def _is_count_line(kinds: Array) -> Array:
    found: Array = kinds == _INTEGER
    found[1:] &= kinds[:-1] != _INTEGER
    return found


def find_frames(lines: Lines) -> FrameLines:
    kinds, values = _classify(np.frombuffer(lines.texts.data, np.uint8), lines.texts.starts)
    edges = np.searchsorted(lines.texts.starts, lines.piece_offsets).tolist()
    parts = []
    for piece, first, last in zip(lines.shard.pieces, edges, edges[1:], strict=False):
        filled = np.flatnonzero(kinds[first:last] != _BLANK)
        begins = _is_count_line(kinds[first:last])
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
    return FrameLines(rows, stops, np.where(kinds[rows] == _INTEGER, values[rows], -1), ends_file)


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
        found = start + starts[_is_count_line(_classify(view, starts)[0])]
        if len(found := found[found > max(offset, position - _SHORT_LINE - 2)]):
            return int(found[0])
        if stop == source.stop:
            return stop
        position, window = stop, min(window * 4, _LARGEST_WINDOW)
    raise InputError(
        f"{source.name}, line {source.line_number(offset)}: no frame begins in the next {MAX_FRAME_BYTES >> 20} MB, "
        "which is the limit for one frame. Start each frame with its number of atoms, alone on a line."
    )


def frame_number(lines: Lines, spans: FrameLines, index: int) -> int:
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
