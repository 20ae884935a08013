"""A shard of xyz text into frames: the kernels take the frames that they are sure of, and ASE the rest."""

from dataclasses import replace
from typing import Literal

import numpy as np

from shardmill.atoms.reading.boundaries import Spans, find_frames, frame_number
from shardmill.atoms.reading.columns import PLAIN_PROPERTIES, column_names, layout_of
from shardmill.atoms.reading.faults import MAX_ATOMS, MAX_FRAME_BYTES, MAX_HEADER_BYTES, Fault, excerpt
from shardmill.atoms.reading.header import Pairs, buried_keys, choose, split_header
from shardmill.atoms.reading.keys import Keys, SeenKeys
from shardmill.atoms.reading.labels import check_count, store
from shardmill.atoms.reading.table import Parsed, Table
from shardmill.errors import InputError
from shardmill.ragged import Array, Texts, offsets_of, positions_of
from shardmill.storage.inputs.lines import Lines, not_utf8, split_lines
from shardmill.storage.inputs.shards import Shard

# ASE reads this much in less time than numba takes to load.
TUNED_FROM_BYTES = 64 << 10
_MAX_VECTOR_LINES = 3


def parse_xyz(shard: Shard, keys: Keys, engine: Literal["auto", "reference"], skip_errors: bool) -> Parsed:
    lines = split_lines(shard)
    spans = find_frames(lines)
    # Room goes only to a frame that has the lines, so a wild count allocates nothing.
    extra = spans.body_lines - spans.counts
    has_slot = (spans.counts > 0) & (spans.counts <= MAX_ATOMS) & (extra >= 0) & (extra <= _MAX_VECTOR_LINES)
    slots = np.cumsum(has_slot) - 1
    table = Table(spans.counts[has_slot], spans.rows[has_slot])
    pieces = np.searchsorted(lines.piece_offsets, lines.texts.starts[spans.rows], side="right") - 1
    done, has_new_keys = np.zeros((2, len(spans)), bool)
    if engine == "auto" and len(lines.texts.data) >= TUNED_FROM_BYTES:
        from shardmill.atoms.reading.tuned import read_frames

        sure = _is_regular(lines, spans)[has_slot]
        has_new_keys[has_slot] = read_frames(lines.texts, table, keys, sure, pieces[has_slot])
        done[has_slot] = sure

    piece_keys, dropped = [SeenKeys() for _ in shard.pieces], []
    for index in np.flatnonzero(~done | has_new_keys).tolist():
        row, seen = int(spans.rows[index]), piece_keys[pieces[index]]
        if done[index]:
            _pairs(_decoded(lines, row + 1, row + 2), keys, seen)
            continue
        try:
            _read_plainly(lines, spans, index, keys, seen, table, slots[index])
            done[index] = True
        except Fault as fault:
            if not skip_errors:
                raise fault.at(f"{lines.where(row + fault.line)}, frame {frame_number(lines, spans, index)}") from None
            dropped.append((row, fault.reason))
    piece_frames = np.bincount(pieces, minlength=len(shard.pieces))
    parsed = table.finish(done[has_slot], dropped, SeenKeys.merged(piece_keys), piece_frames.tolist())
    undeclared = _word_counts(lines.texts.take(spans.rows[done] + 2)) - table.widths[done[has_slot]]
    return replace(parsed, piece_keys=piece_keys, undeclared=undeclared)


def _word_counts(lines: Texts) -> Array:
    """Of lines that are not empty. Each is taken with its line end, which parts it from the next."""
    is_word = np.frombuffer(lines.data, np.uint8)[positions_of(lines.starts, lines.lengths + 1)] > ord(" ")
    word_ends = np.flatnonzero(is_word[:-1] & ~is_word[1:])
    return np.diff(np.searchsorted(word_ends, offsets_of(lines.lengths + 1)))


def _is_regular(lines: Lines, spans: Spans) -> Array:
    """Which frames have just their atom lines, keep the limits and end before any byte that is not UTF-8."""
    texts = lines.texts
    ends, comments = texts.stops[spans.stops - 1], np.minimum(spans.rows + 1, len(texts) - 1)
    regular: Array = spans.body_lines == spans.counts
    if not texts.data.isascii() and (bad := lines.first_bad_byte()) is not None:
        regular &= ends < bad
    regular &= ends - texts.starts[spans.rows] <= MAX_FRAME_BYTES
    regular &= texts.take(comments).lengths <= MAX_HEADER_BYTES
    return regular


def _read_plainly(lines: Lines, spans: Spans, index: int, keys: Keys, seen: SeenKeys, table: Table, slot: int) -> None:
    from shardmill.atoms.reading.reference import read_frame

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
    store(table, slot, read_frame(pairs, body[:count], body[count:], keys), keys)
    table.widths[slot] = layout_of(_properties(pairs), keys).width


def _pairs(comment: str, keys: Keys, seen: SeenKeys) -> Pairs:
    pairs = split_header(comment)
    seen.note((key for key, _ in pairs), column_names(_properties(pairs)))
    seen.buried.update(buried_keys(comment, pairs, keys))
    return pairs


def _properties(pairs: Pairs) -> str:
    return choose(pairs, {"Properties": "Properties"}).get("Properties", PLAIN_PROPERTIES)


def _decoded(lines: Lines, row: int, stop: int) -> str:
    start = int(lines.texts.starts[row])
    try:
        return lines.texts.data[start : lines.texts.stops[stop - 1]].decode()
    except UnicodeDecodeError as error:
        where = lines.where(row + error.object.count(b"\n", 0, error.start))
        raise InputError(f"{where}: {not_utf8(error.object[error.start])}") from None
