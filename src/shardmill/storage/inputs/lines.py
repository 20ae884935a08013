"""The lines of a shard, as spans of its bytes."""

import codecs
from dataclasses import dataclass
from functools import cache

import numpy as np

from shardmill.errors import InputError
from shardmill.ragged import Array, Texts, offsets_of
from shardmill.storage.inputs.shards import Shard, line_end_marks

_ASCII_SPACE = np.array([chr(byte).isspace() and byte < 128 for byte in range(256)])
_VECTOR_ROUNDS = 4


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
