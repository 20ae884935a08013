"""Compressed inputs, known by their first bytes and not by their names."""

import bz2
import gzip
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from shardmill.errors import InputError
from shardmill.storage import files

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def _open_zstd(stream: IO[bytes]) -> Any:
    # Dumps made with `zstd --long=31` need more than the default window.
    return zstd.open(stream, options={zstd.DecompressionParameter.window_log_max: 31})


_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _open_zstd,
}


def _opener(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)


def is_compressed(head: bytes) -> bool:
    return _opener(head) is not None


def plain_name(name: str) -> str:
    """The name without a compression suffix."""
    return next((name[: -len(suffix)] for suffix in SUFFIXES if name.lower().endswith(suffix)), name)


def decompress(url: str, name: str, head: bytes, target: Path) -> None:
    opener = _opener(head)
    assert opener is not None
    with files.open_stream(url) as raw, opener(raw) as stream, target.open("wb") as plain:
        try:
            while block := stream.read(files.STREAM_BLOCK):
                plain.write(block)
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            # gzip and bz2 report bad data as an OSError, but without the number that real I/O errors have.
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{name}: the archive is cut short or damaged ({error}). Fetch it again.") from None
