"""Compressed inputs, known by their first bytes and not by their names."""

import bz2
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from shardmill.errors import InputError
from shardmill.storage import files
from shardmill.storage.inputs.line_limit import without_endless_line

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
MAX_LAYERS = 4
_PACKED_BLOCK = 1 << 16
# tar and dd fill their last block with zeros.
_DEVICE_BLOCK = 512
# The bytes of an empty gzip stream. One of bzip2 that holds any text is longer too.
_MOST_WITHOUT_TEXT = 20

_Unpacker = Callable[[IO[bytes]], Iterator[bytes]]


def _read_zstd(raw: IO[bytes]) -> Iterator[bytes]:
    # Dumps made with `zstd --long=31` need more than the default window.
    with zstd.open(raw, options={zstd.DecompressionParameter.window_log_max: 31}) as stream:
        while block := stream.read(files.STREAM_BLOCK):
            yield block


class _GzipDecompressor:
    """zlib's, with the interface of bz2's and lzma's."""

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


def decompress(url: str, name: str, head: bytes, target: Path, line_limit: int | None = None) -> None:
    unpacker = _unpacker(head)
    assert unpacker is not None
    with files.open_stream(url) as raw, target.open("wb") as plain:
        try:
            blocks = unpacker(raw)
            plain.writelines(without_endless_line(blocks, name, line_limit) if line_limit else blocks)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            # bz2 reports bad data as an OSError, but without the number that real I/O errors have.
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{name}: the archive is truncated or damaged ({error}). Download it again.") from None
