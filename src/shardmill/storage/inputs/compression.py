"""Compressed inputs, known by their first bytes and not by their names."""

import bz2
import gzip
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

_Unpacker = Callable[[IO[bytes]], Iterator[bytes]]


def _read_through(opener: Callable[[IO[bytes]], Any], raw: IO[bytes]) -> Iterator[bytes]:
    with opener(raw) as stream:
        while block := stream.read(files.STREAM_BLOCK):
            yield block


def _open_zstd(stream: IO[bytes]) -> Any:
    # Dumps made with `zstd --long=31` need more than the default window.
    return zstd.open(stream, options={zstd.DecompressionParameter.window_log_max: 31})


def _every_stream(new_decompressor: Callable[[], Any], padding_unit: int, raw: IO[bytes]) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` stop without an error at padding, or at a later stream whose start is damaged."""
    packed = raw.read(_PACKED_BLOCK)
    while packed:
        decompressor = new_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (packed := packed or raw.read(_PACKED_BLOCK)):
                raise EOFError("it ends inside a stream")
            if block := decompressor.decompress(packed, files.STREAM_BLOCK):
                yield block
            packed = b""
        packed, padding = _past_padding(decompressor.unused_data, raw)
        if padding % padding_unit:
            raise EOFError("the padding after a stream is incomplete")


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
    rb"\x1f\x8b": partial(_read_through, gzip.open),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": partial(_every_stream, bz2.BZ2Decompressor, 1),
    rb"\xfd7zXZ\x00": partial(_every_stream, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), 4),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(_read_through, _open_zstd),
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
            # gzip and bz2 report bad data as an OSError, but without the number that real I/O errors have.
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{name}: the archive is truncated or damaged ({error}). Download it again.") from None
