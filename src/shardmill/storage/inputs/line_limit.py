"""The limit on a line's length: its bytes in UTF-8, less its line end and the file's byte-order mark."""

import json
from collections.abc import Callable, Iterable, Iterator

from shardmill.errors import InputError
from shardmill.storage import files

_FIRST_STEP = 4096
_PROBES_AT_ONCE = 8
# A byte-order mark and the CR of a CRLF are no part of a line.
UNCOUNTED_BYTES = 4
# The first bytes of Arrow's file format, and of its stream format.
ARROW_MAGICS = (b"ARROW1\0\0", b"\xff\xff\xff\xff")

ReadRange = Callable[[int, int], bytes]


def find_long_line(read: ReadRange, start: int, size: int, limit: int) -> int | None:
    """An offset in the first line that is too long.

    Such a line must cross a multiple of the limit, so only the lines at those offsets are measured.
    """

    def is_too_long(offset: int) -> bool:
        first = _line_start(read, offset, lowest=max(start, offset - limit - 2))
        last = line_end(read, offset, highest=min(size, first + limit + 2))
        ending = read(max(first, last - 2), last)
        line_end_bytes = len(ending) - len(ending.removesuffix(b"\n").removesuffix(b"\r"))
        return last - first - line_end_bytes > limit

    offsets = range(start + limit, size, limit)
    for at in range(0, len(offsets), _PROBES_AT_ONCE):
        some = offsets[at : at + _PROBES_AT_ONCE]
        for offset, found in zip(some, files.in_threads(is_too_long, some), strict=True):
            if found:
                return offset
    return None


def without_endless_line(blocks: Iterable[bytes], name: str, limit: int) -> Iterator[bytes]:
    """The blocks, until a line is sure to be too long. It guards the disk; `find_long_line` has the last word."""
    has_lines, end, allowed, line, length = True, b"", 0, 1, 0
    for block in blocks:
        if not allowed:
            has_lines = not block.startswith((b"PAR1", *ARROW_MAGICS))  # Parquet and Arrow have none.
            encoding = json.detect_encoding(block)
            bytes_per_letter = 4 if encoding.startswith("utf-32") else 2 if encoding.startswith("utf-16") else 1
            allowed = bytes_per_letter * (limit + UNCOUNTED_BYTES)
        # CR ends lines only until there is an LF.
        end = b"\n" if end == b"\n" or b"\n" in block else b"\r"
        if (found := block.rfind(end)) >= 0:
            line, length = line + block.count(end), len(block) - found - 1
        else:
            length += len(block)
        if has_lines and length > allowed:
            raise too_long(name, line, limit)
        yield block


def line_end(read: ReadRange, offset: int, highest: int) -> int:
    """The offset just past the line that holds `offset`, or `highest` if that comes first."""
    step = _FIRST_STEP
    while offset < highest:
        block = read(offset, min(offset + step, highest))
        if (found := block.find(b"\n")) >= 0:
            return offset + found + 1
        offset, step = offset + len(block), min(step * 4, files.STREAM_BLOCK)
    return highest


def _line_start(read: ReadRange, offset: int, lowest: int) -> int:
    step = _FIRST_STEP
    while offset > lowest:
        start = max(lowest, offset - step)
        if (found := read(start, offset).rfind(b"\n")) >= 0:
            return start + found + 1
        offset, step = start, min(step * 4, files.STREAM_BLOCK)
    return lowest


def too_long(name: str, line: int, limit: int) -> InputError:
    return InputError(
        f"{name}, line {line}: longer than the limit of {limit >> 20} MB. Give each record a line of its own."
    )
