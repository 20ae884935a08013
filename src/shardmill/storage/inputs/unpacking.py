"""Turning a file into UTF-8 with LF line ends, where it is compressed or encoded in another way.

Compression is known by a file's first bytes, and not by its name. The limit on a line's length counts its bytes in
UTF-8, less its line end and the file's byte-order mark.
"""

import bz2
import codecs
import json
import lzma
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from zlib_ng import zlib_ng as zlib

from shardmill.errors import InputError
from shardmill.storage import files

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

_FIRST_STEP = 4096
_PROBES_AT_ONCE = 8
# A byte-order mark and the CR of a CRLF are no part of a line.
UNCOUNTED_BYTES = 4
# The first bytes of Arrow's file format, and of its stream format.
ARROW_MAGICS = (b"ARROW1\0\0", b"\xff\xff\xff\xff")

ReadRange = Callable[[int, int], bytes]

SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
MAX_LAYERS = 4
_PACKED_BLOCK = 1 << 16
# tar and dd fill their last block with zeros.
_DEVICE_BLOCK = 512
# The bytes of an empty gzip stream. One of bzip2 that holds any text is longer too.
_MOST_WITHOUT_TEXT = 20

_DAMAGE: Any = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_Unpacker = Callable[[IO[bytes]], Iterator[bytes]]

# What `json.detect_encoding` answers for each byte-order mark. Its other answers are guesses, which we do not use.
_MARKED_ENCODINGS = {"utf-8-sig": "utf-8", "utf-16": "utf-16", "utf-32": "utf-32"}
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as text",
    rb"(?s).{257}ustar(\x00| {2}\x00)": "a tar archive. Unpack it",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}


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
            has_lines = not block.startswith((b"PAR1", b"WARC/", *ARROW_MAGICS))  # These formats are not read by line.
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


def _read_zstd(raw: IO[bytes]) -> Iterator[bytes]:
    # Dumps made with `zstd --long=31` need more than the default window.
    with zstd.open(raw, options={zstd.DecompressionParameter.window_log_max: 31}) as stream:
        while block := stream.read(files.STREAM_BLOCK):
            yield block


class _GzipDecompressor:
    """That of zlib-ng, which is quicker than zlib, with the interface of bz2's and lzma's."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, packed: bytes, most: int) -> bytes:
        block = self._zlib.decompress(self._zlib.unconsumed_tail + packed, most)
        self.needs_input, self.eof, self.unused_data = len(block) < most, self._zlib.eof, self._zlib.unused_data
        return block


def _every_stream(new_decompressor: Callable[[], Any], raw: IO[bytes], padding_unit: int = 0) -> Iterator[bytes]:
    """The standard library's `open` functions pass over a later stream that is damaged or overwritten with zeros.

    `padding_unit` is for a format that allows zeros after any stream.
    """
    packed = raw.read(_PACKED_BLOCK)
    while packed:
        decompressor = new_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (packed := packed or raw.read(_PACKED_BLOCK)):
                raise EOFError("it ends inside a stream")
            if block := decompressor.decompress(packed, files.STREAM_BLOCK):
                yield block
            packed = b""
        packed, zeros = _past_padding(decompressor.unused_data, raw)
        if padding_unit and zeros % padding_unit:
            raise EOFError("the padding after a stream is incomplete")
        if not padding_unit and (zeros if packed else not _is_filling(zeros, raw.tell())):
            raise EOFError(f"it has {zeros:,} zero bytes in place of a stream")


def _is_filling(zeros: int, size: int) -> bool:
    """Whether the zeros that end a file are too few to have been a stream, or only fill a block."""
    return zeros <= _MOST_WITHOUT_TEXT or (size % _DEVICE_BLOCK == 0 and zeros < 20 * _DEVICE_BLOCK)


def _past_padding(packed: bytes, raw: IO[bytes]) -> tuple[bytes, int]:
    """The first bytes of the next stream, if there is one, and the number of zeros before it."""
    padding = 0
    while packed := packed or raw.read(_PACKED_BLOCK):
        rest = packed.lstrip(b"\0")
        padding, packed = padding + len(packed) - len(rest), rest
        if rest:
            break
    return packed, padding


_UNPACKERS: dict[bytes, _Unpacker] = {
    rb"\x1f\x8b": partial(_every_stream, _GzipDecompressor),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": partial(_every_stream, bz2.BZ2Decompressor),
    rb"\xfd7zXZ\x00": partial(_every_stream, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), padding_unit=4),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _read_zstd,
}


def _unpacker(head: bytes) -> _Unpacker | None:
    return next((unpacker for magic, unpacker in _UNPACKERS.items() if re.match(magic, head)), None)


def is_compressed(head: bytes) -> bool:
    return _unpacker(head) is not None


def plain_name(name: str) -> str:
    """The name without its compression suffixes."""
    while name.lower().endswith(SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def suffix_of(name: str) -> str:
    """Such as `csv` for a.CSV.gz."""
    return plain_name(name).rpartition(".")[2].lower()


def peek(url: str, size: int) -> bytes:
    """The first bytes of a file once it is decompressed, without decompressing the rest. Nothing if it is damaged."""
    with files.open_stream(url, read_ahead=False) as raw:
        if not (unpacker := _unpacker(head := raw.read(size))):
            return head
        raw.seek(0)
        try:
            return next(unpacker(raw), b"")[:size]
        except _DAMAGE as error:
            if getattr(error, "errno", None):
                raise
            return b""


def decompress(url: str, name: str, head: bytes, target: Path, line_limit: int) -> None:
    unpacker = _unpacker(head)
    assert unpacker is not None
    with files.open_stream(url) as raw, target.open("wb") as plain:
        try:
            plain.writelines(without_endless_line(unpacker(raw), name, line_limit))
        except _DAMAGE as error:
            # bz2 reports bad data as an OSError, but without the number that real I/O errors have.
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{name}: the archive is truncated or damaged ({error}). Download it again.") from None


def encoding_of(url: str, size: int, name: str, head: bytes, fallback: str) -> str:
    """A byte-order mark decides. `fallback` is for the files that are not evidently UTF-8."""
    for magic, what in _NOT_TEXT.items():
        if re.match(magic, head):
            raise InputError(f"{name} is {what}.")
    if marked := _MARKED_ENCODINGS.get(json.detect_encoding(head)):
        return marked
    if codecs.lookup(fallback).name not in ("utf-8", "utf-8-sig"):
        return "utf-8" if b"\0" not in head and _is_utf8_beyond_ascii(url, size) else fallback
    _refuse_unmarked_utf16(name, head)
    return "utf-8"


def _refuse_unmarked_utf16(name: str, head: bytes) -> None:
    """ASCII text in UTF-16 is also valid UTF-8, so no decoder would object to the NUL after each letter."""
    for order, high, low in (("le", head[1::2], head[::2]), ("be", head[::2], head[1::2])):
        if len(head) >= 8 and high.count(0) > len(high) // 2 and low.count(0) <= len(low) // 10:
            raise InputError(
                f"{name}, line 1: this looks like UTF-16 without a byte-order mark. Pass --encoding utf-16-{order}."
            )


def _is_utf8_beyond_ascii(url: str, size: int) -> bool:
    try:
        is_ascii = [text.isascii() for text in codecs.iterdecode(files.read_blocks(url, 0, size), "utf-8")]
    except UnicodeDecodeError:
        return False
    return not all(is_ascii)


def ends_lines_with_cr(url: str, size: int, head: bytes, search_limit: int) -> bool:
    """True for CR throughout. One LF makes every lone CR text."""
    if b"\n" in head:
        return False
    has_cr, searched = False, 0
    for block in files.read_blocks(url, 0, size):
        has_cr, searched = has_cr or b"\r" in block, searched + len(block)
        if b"\n" in block or (searched > search_limit and not has_cr):
            return False
    return has_cr


def cr_to_lf(url: str, size: int, target: Path) -> None:
    with target.open("wb") as stream:
        for block in files.read_blocks(url, 0, size):
            stream.write(block.replace(b"\r", b"\n"))


def transcode(url: str, size: int, name: str, encoding: str, target: Path) -> None:
    lines = 0
    with target.open("wb") as stream:
        try:
            for text in codecs.iterdecode(files.read_blocks(url, 0, size), encoding):
                stream.write(text.encode())
                lines += text.count("\n")
        except UnicodeError as error:
            line = lines + _line_ends_before(error) + 1
            raise InputError(
                f"{name}, line {line}: not valid {encoding}. Name the right encoding with --encoding."
            ) from None


def _line_ends_before(error: UnicodeError) -> int:
    if not isinstance(error, UnicodeDecodeError):
        return 0
    # Only the wide encodings can hold the byte of LF inside another character.
    encoding = error.encoding if error.encoding.startswith("utf") else "latin-1"
    return error.object[: error.start].decode(encoding, "replace").count("\n")
